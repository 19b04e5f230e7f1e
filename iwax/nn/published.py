"""Read the checkpoints that the authors of AASIST, iWAX and wavelet prompt tuning write."""

import os
import pickle
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from iwax.nn import backbone
from iwax.nn.aasist import restore_aasist

_XLS_R = {
    "model_type": "wav2vec2",
    "num_attention_heads": 16,
    "conv_bias": True,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
}
_XLS_R_WIDTHS = (1024, 1280)


class Published(NamedTuple):
    """A checked system, with the logits in AASIST's order."""

    architecture: str
    weights: dict[str, Tensor]
    """Those of the AASIST network or back-end."""
    network: Any
    """The backbone, or None."""


def read_published(path: str | os.PathLike[str], checkpoint: str | None) -> Published:
    """Load a file strictly. ``checkpoint`` gives the shape of a backbone that is not XLS-R."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Give the path of a .pth checkpoint.")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise ValueError(
            f"{path} is damaged, or holds more than tensors. Give a file of a plain state dict."
        ) from error
    if not isinstance(saved, dict) or not any(str(name).endswith("pos_S") for name in saved):
        raise ValueError(f"{path} is not the state dict of an AASIST network. Give one that is.")
    try:
        return _split({name.removeprefix("module."): t for name, t in saved.items()}, checkpoint)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    except KeyError as error:
        raise ValueError(f"{path} lacks the tensor {error}. Download or export it again.") from None


def _split(weights: dict[str, Tensor], checkpoint: str | None) -> Published:
    if front := _take(weights, "w2v2.wav2vec2."):
        architecture = "w2v2_aasist"
    elif prompted := _take(weights, "wav2vec2_with_prompt."):
        architecture, front = "wpt_aasist", _take(prompted, "model.")
        front["prompts.plain"] = prompted.pop("prompt_embedding")
        front["prompts.wavelet"] = prompted.pop("fprompt_embedding")
        _take(prompted, "wavelet_block.")  # constant filter taps
        weights |= _take(weights, "w2vaasist.") | prompted
        for name in ("out_layer.weight", "out_layer.bias"):  # they put bona fide first
            weights[name] = weights[name].flip(0)
    else:
        light = restore_aasist(weights).pos_S.shape[-1] < 64
        return Published("aasist_l" if light else "aasist", weights, None)
    network = _build_backbone(front, checkpoint)
    restore_aasist(weights, network.config.hidden_size)
    return Published(architecture, weights, network)


def _build_backbone(weights: dict[str, Tensor], checkpoint: str | None) -> Any:
    weights.pop("masked_spec_embed", None)  # only masking reads it
    conv = "encoder.pos_conv_embed.conv."
    for place, old_name in enumerate(["weight_g", "weight_v"]):
        if conv + old_name in weights:
            weights[f"{conv}parametrizations.weight.original{place}"] = weights.pop(conv + old_name)
    width = len(weights["encoder.layer_norm.weight"])
    if checkpoint is not None:
        fields = backbone.describe_config(backbone.load_config(checkpoint))
    elif width in _XLS_R_WIDTHS and "feature_extractor.conv_layers.0.conv.bias" in weights:
        fields = _XLS_R | {"hidden_size": width, "intermediate_size": 4 * width}
    else:
        raise ValueError(
            "its backbone is not XLS-R. Pass checkpoint=, the backbone's name or folder."
        )
    layers = {name.split(".")[2] for name in weights if name.startswith("encoder.layers.")}
    return backbone.build_backbone(fields | {"num_hidden_layers": len(layers)}, weights)


def _take(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Remove the tensors under a prefix, and return them without it."""
    names = [name for name in weights if name.startswith(prefix)]
    return {name.removeprefix(prefix): weights.pop(name) for name in names}
