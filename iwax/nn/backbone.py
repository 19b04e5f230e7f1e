"""Load, rebuild and run a ``transformers`` network of the wav2vec 2.0 family."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModel, Wav2Vec2FeatureExtractor

from iwax.audio import WINDOW_SAMPLES
from iwax.nn.prompts import WaveletPrompts, run_prompted
from iwax.nn.weights import load_strictly

FAMILY = ("wav2vec2", "wavlm", "hubert", "unispeech-sat", "data2vec-audio")
VARIANCE_FLOOR = 1e-7

# Masking and LayerDrop belong to pre-training, and an adapter would change the frame rate.
_PLAIN: dict[str, Any] = {
    "mask_time_prob": 0.0,
    "mask_feature_prob": 0.0,
    "layerdrop": 0.0,
    "add_adapter": False,
}

# From the names of fairseq and of older releases of transformers.
_RENAMES = {
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2(\.1)?\.": r"\1.layer_norm.",
    r"^layer_norm\.": "feature_projection.layer_norm.",
    r"^post_extract_proj\.": "feature_projection.projection.",
    r"\.pos_conv\.0\.": ".pos_conv_embed.conv.",
    r"\.weight_g$": ".parametrizations.weight.original0",
    r"\.weight_v$": ".parametrizations.weight.original1",
    r"\.self_attn_layer_norm\.": ".layer_norm.",
    r"\.self_attn\.": ".attention.",
    r"\.fc1\.": ".feed_forward.intermediate_dense.",
    r"\.fc2\.": ".feed_forward.output_dense.",
    r"\.grep_linear\.": ".gru_rel_pos_linear.",
    r"\.grep_a$": ".gru_rel_pos_const",
    r"\.relative_attention_bias\.": ".rel_attn_embed.",
}
_PRETRAINING_ONLY = ("mask_emb", "masked_spec_embed", "quantizer.", "project_q.", "final_proj.")


def load_config(checkpoint: str) -> Any:
    """Read a checkpoint's architecture."""
    try:
        config = AutoConfig.from_pretrained(checkpoint, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"Cannot read checkpoint={checkpoint!r}. Give a model's name on the Hugging Face hub, "
            f"or a folder written by save_pretrained. {error}"
        ) from error
    _check_family(config.model_type)
    return config


def load_backbone(checkpoint: str, n_layers: int) -> torch.nn.Module:
    """Load the first ``n_layers`` of a checkpoint, with the encoder's own layer norm."""
    config = load_config(checkpoint)
    if n_layers > config.num_hidden_layers:
        raise ValueError(
            f"n_layers={n_layers}, but {checkpoint} has {config.num_hidden_layers} layers. "
            "Lower n_layers."
        )
    fields = describe_config(config) | {"num_hidden_layers": n_layers}
    with _quiet_transformers():  # it would list every tensor of the layers left out
        network, report = AutoModel.from_pretrained(
            checkpoint,
            config=_make_config(fields),
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    faulty = sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])])
    if faulty:
        raise ValueError(
            f"{checkpoint} has {len(faulty)} missing or misshapen tensors, such as {faulty[0]}. "
            "Download or export it again."
        )
    return build_backbone(fields, network.state_dict())


def build_backbone(fields: dict[str, Any], weights: dict[str, torch.Tensor]) -> torch.nn.Module:
    """Build a network on the CPU, in eval mode, around its own copy of ``weights``."""
    with torch.inference_mode(False), torch.device("meta"):
        network = empty_backbone(fields)
        config = network.config
        if "prompts.plain" in weights:
            sizes = (weights[f"prompts.{kind}"].shape[1] for kind in ("plain", "wavelet"))
            network.prompts = WaveletPrompts(config.num_hidden_layers, config.hidden_size, *sizes)
    load_strictly(network, weights)
    return network


def empty_backbone(fields: dict[str, Any]) -> Any:
    """Build a network whose weights are yet to be loaded."""
    network = AutoModel.from_config(_make_config(fields), trust_remote_code=False)
    # Otherwise training marks the waveform as needing a gradient, which fails if it has one
    # and else runs the backward pass through every frozen layer.
    network.feature_extractor._requires_grad = False
    return network.eval()


def rename_published(weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return a backbone's tensors under today's ``transformers`` names."""
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(_PRETRAINING_ONLY):
            renamed[name] = tensor
    return renamed


def standardize(waveforms: torch.Tensor) -> torch.Tensor:
    """Give each waveform zero mean and unit variance, as the checkpoints' preprocessor does."""
    return torch.nn.functional.layer_norm(waveforms, waveforms.shape[-1:], eps=VARIANCE_FLOOR)


def stock_frames(
    network: Any, waveforms: torch.Tensor, *, for_backend: bool = False
) -> torch.Tensor:
    """Run the ``transformers`` modules, with the network's prompts if it has any.

    A back-end reads the prompts' positions too, and without the final layer norm.
    """
    if not hasattr(network, "prompts"):
        return network(waveforms).last_hidden_state
    encoder, pre_norm = network.encoder, is_pre_norm(network)
    hidden = network.feature_projection(network.feature_extractor(waveforms).mT)[0]
    hidden = hidden + encoder.pos_conv_embed(hidden)
    hidden = hidden if pre_norm else encoder.layer_norm(hidden)
    sequence = run_prompted(encoder.layers, network.prompts(len(hidden)), hidden)
    if for_backend:
        return sequence
    frames = sequence[:, -hidden.shape[1] :]
    return encoder.layer_norm(frames) if pre_norm else frames


def is_pre_norm(network: Any) -> bool:
    """Tell whether the encoder's own layer norm follows its layers, as in XLS-R, or leads them."""
    return getattr(network.config, "do_stable_layer_norm", False)


def describe_config(config: Any) -> dict[str, Any]:
    """Return the architecture as plain JSON values."""
    return _architecture_fields(json.loads(config.to_json_string(use_diff=False)))


def expects_standardized_input(checkpoint: str) -> bool | None:
    """Return what the checkpoint's preprocessor does, or None if the hub does not say."""
    try:
        return bool(Wav2Vec2FeatureExtractor.from_pretrained(checkpoint).do_normalize)
    except OSError:
        return True if Path(checkpoint).is_dir() else None


def frame_geometry(config: Any) -> tuple[int, int]:
    """Return the samples that the convolutions see for one frame, and the hop between frames."""
    width = hop = 1
    for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
        width, hop = width + (kernel - 1) * hop, hop * stride
    return width, hop


def count_frames(network: Any) -> int:
    """Return how many frames one window gives."""
    width, hop = frame_geometry(network.config)
    return (WINDOW_SAMPLES - width) // hop + 1


def _make_config(fields: dict[str, Any]) -> Any:
    return AutoConfig.for_model(**_architecture_fields(fields) | _PLAIN)


def _architecture_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Keep the numbers and drop the rest: some settings make ``transformers`` fetch code."""
    _check_family(fields["model_type"])
    known = set(AutoConfig.for_model(fields["model_type"]).to_dict())
    known -= set(transformers.PreTrainedConfig().to_dict()) - {"model_type"}
    return {name: value for name, value in fields.items() if name in known}


def _check_family(model_type: str) -> None:
    if model_type not in FAMILY:
        raise ValueError(f"The checkpoint is a {model_type!r} model. Use one of {FAMILY}.")


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    logging = transformers.utils.logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
