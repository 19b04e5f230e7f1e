"""Load, rebuild and fingerprint a ``transformers`` network of the wav2vec 2.0 family."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModel, Wav2Vec2FeatureExtractor

FAMILY = ("wav2vec2", "wavlm", "hubert", "unispeech-sat", "data2vec-audio")

# Masking and LayerDrop belong to pre-training, and an adapter would change the frame rate.
_PLAIN = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0, "add_adapter": False}


def load_backbone(checkpoint: str, n_layers: int) -> torch.nn.Module:
    """Load the first ``n_layers`` of a checkpoint, with the encoder's own layer norm."""
    try:
        config = AutoConfig.from_pretrained(checkpoint, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise OSError(
            f"Cannot read checkpoint={checkpoint!r}. Give a model's name on the Hugging Face hub, "
            f"or a folder written by save_pretrained. {error}"
        ) from error
    _check_family(config.model_type)
    if n_layers > config.num_hidden_layers:
        raise ValueError(
            f"n_layers={n_layers}, but {checkpoint} has {config.num_hidden_layers} layers. "
            "Lower n_layers."
        )
    fields = describe_config(config) | _PLAIN | {"num_hidden_layers": n_layers}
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
    with torch.inference_mode(False):  # tensors made under it could never be trained
        with torch.device("meta"):
            network = AutoModel.from_config(_make_config(fields), trust_remote_code=False)
        copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in weights.items()}
        network.load_state_dict(copies, assign=True)
    # Otherwise training marks the waveform as needing a gradient, which fails if it has one
    # and else runs the backward pass through every frozen layer.
    network.feature_extractor._requires_grad = False
    return network.eval()


def describe_config(config: Any) -> dict[str, Any]:
    """Return the architecture as plain JSON values."""
    return _architecture_fields(json.loads(config.to_json_string(use_diff=False)))


def expects_standardized_input(checkpoint: str) -> bool | None:
    """Return what the checkpoint's preprocessor does, or None if the hub does not say."""
    try:
        return bool(Wav2Vec2FeatureExtractor.from_pretrained(checkpoint).do_normalize)
    except OSError:
        return True if Path(checkpoint).is_dir() else None


def fingerprint(network: torch.nn.Module) -> bytes:
    """Digest the weights, the same on any device and about as fast as reading them.

    Version counters would miss a change made through ``.data``. The sum of a tensor's bits
    notices a single value changing, and a sample of them notices a reordering.
    """
    digests = []
    for parameter in network.parameters():
        bits = parameter.detach().float().reshape(-1).view(torch.int32)
        digests += [bits.sum(0, keepdim=True, dtype=torch.int32), bits[:: len(bits) // 61 + 1]]
    return hashlib.sha256(torch.cat(digests).cpu().numpy().tobytes()).digest()


def frame_geometry(config: Any) -> tuple[int, int]:
    """Return the samples that the convolutions see for one frame, and the hop between frames."""
    width = hop = 1
    for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
        width, hop = width + (kernel - 1) * hop, hop * stride
    return width, hop


def _make_config(fields: dict[str, Any]) -> Any:
    return AutoConfig.for_model(**_architecture_fields(fields))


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
