"""Find and read the speaker checkpoints that WeSpeaker and UniSpeech publish."""

import os
import re
from pathlib import Path
from typing import Any

from iwax.nn.backbone import complete_config
from iwax.nn.ecapa import BLOCK_PARTS
from iwax.nn.published.backbones import load_config
from iwax.nn.published.files import Weights, pop_prefixed, read_state_dict
from iwax.nn.published.hub import Repository
from iwax.nn.published.names import rename_published

_FILE_NAMES = ("avg_model.pt", "avg_model")
_CLASSIFIERS = ("projection.", "loss_calculator.")
_FRAME_WIDTHS = {False: 256 * 10, True: 1024 * 10}  # by depth: channels times remaining mel bands
_WAVLM_LARGE = {
    "model_type": "wavlm",
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "feat_extract_norm": "layer",
    "do_stable_layer_norm": True,
}


def read_checkpoint(source: str | os.PathLike[str]) -> Weights:
    """Return the tensors of a file, a WeSpeaker folder or a hub repository, less its classifier."""
    file = Path(source).expanduser()
    if not file.is_file():
        if file.suffix in {".pt", ".pth"}:
            raise FileNotFoundError(f"{source} is not a file. Give the path of a checkpoint.")
        file = Repository(source).require(*_FILE_NAMES)
    weights = read_state_dict(file)
    return {name: tensor for name, tensor in weights.items() if not name.startswith(_CLASSIFIERS)}


def resnet_settings(weights: Weights) -> dict[str, Any]:
    """Tell the architecture and the pooling from a ResNet's tensors."""
    is_deep = any(".conv3." in name for name in weights)
    pooling = "attentive" if any(name.startswith("pool.") for name in weights) else "statistics"
    attention = weights.get("pool.linear1.weight")
    # With global context, it reads each frame beside the clip's mean and deviation.
    if attention is not None and attention.shape[1:2] == (3 * _FRAME_WIDTHS[is_deep],):
        pooling = "attentive_global"
    return {"architecture": "resnet293" if is_deep else "resnet34", "pooling": pooling}


def rename_wavlm(weights: Weights, source: str | None) -> tuple[dict[str, Any], Weights]:
    """Return the settings and the tensors of a ``WavLMECAPA``. ``source`` shapes its backbone."""
    is_wespeaker = any(".se_res2block." in name for name in weights)
    prefix = "frontend.upstream.upstream.model." if is_wespeaker else "feature_extract.model."
    front = rename_published(pop_prefixed(weights, prefix))
    renamed = {f"network.{name}": tensor for name, tensor in front.items()}
    for name, tensor in weights.items():
        name = re.sub(r"se_res2block\.([0-3])", lambda found: BLOCK_PARTS[int(found[1])], name)
        name = re.sub(r"^pool\.", "pooling.", name)
        renamed["head." + re.sub(r"^frontend\.featurizer\.\w+$", "feature_weight", name)] = tensor
    fields = _WAVLM_LARGE if source is None else complete_config(load_config(source))
    return {"variant": "wespeaker" if is_wespeaker else "unispeech", "config": fields}, renamed
