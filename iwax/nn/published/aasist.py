"""Read the checkpoints that the authors of AASIST, iWAX and wavelet prompt tuning write."""

import os
from pathlib import Path
from typing import NamedTuple

from iwax.nn.aasist import restore_aasist
from iwax.nn.frontend import FrontEnd
from iwax.nn.published.backbones import load_config
from iwax.nn.published.files import Weights, naming, pop_prefixed, read_state_dict
from iwax.nn.published.names import count_layers, rename_published
from iwax.nn.wav2vec2 import Wav2Vec2FrontEnd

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
    weights: Weights
    """Those of the AASIST network or back-end."""
    front_end: FrontEnd | None


def is_aasist(weights: Weights) -> bool:
    """Tell whether these tensors include a graph back-end's."""
    return any(name.endswith("pos_S") for name in weights)


def read_aasist(path: str | os.PathLike[str], checkpoint: str | None) -> Published:
    """Load a file strictly. ``checkpoint`` gives the shape of a backbone that is not XLS-R."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Give the path of a .pth checkpoint.")
    weights = read_state_dict(path)
    if not is_aasist(weights):
        raise ValueError(f"{path} is not the state dict of an AASIST network. Give one that is.")
    try:
        with naming(path):
            return _split(weights, checkpoint)
    except KeyError as error:
        raise ValueError(f"{path} lacks the tensor {error}. Download or export it again.") from None


def _split(weights: Weights, checkpoint: str | None) -> Published:
    if front := pop_prefixed(weights, "w2v2.wav2vec2."):
        architecture = "w2v2_aasist"
    elif prompted := pop_prefixed(weights, "wav2vec2_with_prompt."):
        architecture, front = "wpt_aasist", pop_prefixed(prompted, "model.")
        front["prompts.plain"] = prompted.pop("prompt_embedding")
        front["prompts.wavelet"] = prompted.pop("fprompt_embedding")
        pop_prefixed(prompted, "wavelet_block.")  # constant filter taps
        weights |= pop_prefixed(weights, "w2vaasist.") | prompted
        for name in ("out_layer.weight", "out_layer.bias"):  # they put bona fide first
            weights[name] = weights[name].flip(0)
    else:
        light = restore_aasist(weights).pos_S.shape[-1] < 64  # full AASIST's width
        return Published("aasist_l" if light else "aasist", weights, None)
    front_end = _build_front_end(front, checkpoint)
    restore_aasist(weights, front_end.geometry.n_channels)
    return Published(architecture, weights, front_end)


def _build_front_end(weights: Weights, checkpoint: str | None) -> FrontEnd:
    weights = rename_published(weights)
    width = len(weights["encoder.layer_norm.weight"])
    if checkpoint is not None:
        fields = load_config(checkpoint)
    elif width in _XLS_R_WIDTHS and "feature_extractor.conv_layers.0.conv.bias" in weights:
        fields = _XLS_R | {"hidden_size": width, "intermediate_size": 4 * width}
    else:
        raise ValueError(
            "its backbone is not XLS-R. Pass checkpoint=, the backbone's name or folder, to "
            "AASISTDetector.from_checkpoint."
        )
    return Wav2Vec2FrontEnd.from_config(
        fields | {"num_hidden_layers": count_layers(weights)}, weights
    )
