"""Find and read the speaker checkpoints that WeSpeaker and UniSpeech publish."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError
from torch import Tensor

from iwax.nn import backbone
from iwax.nn.ecapa import BLOCK_PARTS
from iwax.nn.weights import read_tensors, take

_FILE_NAMES = ("avg_model.pt", "avg_model")
_CLASSIFIERS = ("projection.", "loss_calculator.")
_WAVLM_LARGE = {
    "model_type": "wavlm",
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
}


def read_checkpoint(source: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Return the tensors of a file, a WeSpeaker folder or a hub repository, less its classifier."""
    file = _locate(source)
    saved = read_tensors(file, "Give a file of a plain state dict.")
    if isinstance(saved, dict):
        saved = saved.get("state_dict", saved.get("model", saved))
    if not isinstance(saved, dict) or not all(isinstance(t, Tensor) for t in saved.values()):
        raise ValueError(f"{file} is not a state dict. Give a file that is.")
    named = {name.removeprefix("module."): tensor for name, tensor in saved.items()}
    return {name: tensor for name, tensor in named.items() if not name.startswith(_CLASSIFIERS)}


def resnet_settings(weights: dict[str, Tensor]) -> dict[str, Any]:
    """Tell the architecture and the pooling from a ResNet's tensors."""
    is_deep = any(".conv3." in name for name in weights)
    pooling = "attentive" if any(name.startswith("pool.") for name in weights) else "statistics"
    attention = weights.get("pool.linear1.weight")
    if attention is not None and attention.shape[1:2] == ((30720 if is_deep else 7680),):
        pooling = "attentive_global"
    return {"architecture": "resnet293" if is_deep else "resnet34", "pooling": pooling}


def rename_wavlm(
    weights: dict[str, Tensor], source: str | None
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the settings and the tensors of a ``WavLMECAPA``. ``source`` shapes its backbone."""
    is_wespeaker = any(".se_res2block." in name for name in weights)
    prefix = "frontend.upstream.upstream.model." if is_wespeaker else "feature_extract.model."
    front = backbone.rename_published(take(weights, prefix))
    renamed = {f"network.{name}": tensor for name, tensor in front.items()}
    for name, tensor in weights.items():
        name = re.sub(r"se_res2block\.([0-3])", lambda found: BLOCK_PARTS[int(found[1])], name)
        name = re.sub(r"^pool\.", "pooling.", name)
        renamed["head." + re.sub(r"^frontend\.featurizer\.\w+$", "feature_weight", name)] = tensor
    fields = (
        _WAVLM_LARGE if source is None else backbone.describe_config(backbone.load_config(source))
    )
    return {"variant": "wespeaker" if is_wespeaker else "unispeech", "config": fields}, renamed


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    for file in [path, *(path / name for name in _FILE_NAMES)]:
        if file.is_file():
            return file
    remedy = f"Give a file, or a folder or hub repository that holds {' or '.join(_FILE_NAMES)}."
    is_repository = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
    if is_repository and not path.exists() and path.suffix not in {".pt", ".pth"}:
        for name in _FILE_NAMES:
            try:
                with suppress(EntryNotFoundError):
                    return Path(huggingface_hub.hf_hub_download(str(source), name))
            except OSError as error:
                raise OSError(f"Cannot fetch {source}. {remedy} {error}") from error
    raise FileNotFoundError(f"No checkpoint was found at {source}. {remedy}")
