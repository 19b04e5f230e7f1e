"""The architecture that the wav2vec 2.0 family shares, as ``transformers`` builds it."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel

from iwax.nn.frontend import OUTPUT, Config, Forward, Geometry, stack_layers

FAMILY = ("wav2vec2", "wavlm", "hubert", "unispeech-sat", "data2vec-audio")

WITH_PROMPTS = -2
"""The number that stands for the last layer's whole sequence: its prompts, then its frames."""

# Masking and LayerDrop belong to pre-training, and an adapter would change the frame rate.
_PLAIN: Config = {
    "mask_time_prob": 0.0,
    "mask_feature_prob": 0.0,
    "layerdrop": 0.0,
    "add_adapter": False,
}


def complete_config(fields: Config) -> Config:
    """Return every setting of an architecture, so that a later default cannot change it."""
    return _architecture_fields(json.loads(_make_config(fields).to_json_string(use_diff=False)))


def empty_backbone(fields: Config) -> PreTrainedModel:
    """Build a network whose weights are yet to be loaded."""
    network = AutoModel.from_config(_make_config(fields), trust_remote_code=False)
    # Otherwise training marks the waveform as needing a gradient, which fails if it has one
    # and else runs the backward pass through every frozen layer.
    network.feature_extractor._requires_grad = False
    return network.eval()


def measure(network: Any) -> Geometry:
    """Return a network's sizes."""
    config, width, hop = network.config, 1, 1
    for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
        width, hop = width + (kernel - 1) * hop, hop * stride
    return Geometry(len(network.encoder.layers), config.hidden_size, width, hop)


def is_pre_norm(network: PreTrainedModel) -> bool:
    """Tell whether the encoder's own layer norm follows its layers, as in XLS-R, or leads them."""
    return getattr(network.config, "do_stable_layer_norm", False)


def run_layers(
    hidden: Tensor,
    steps: Sequence[Forward],
    final_norm: Forward | None,
    layers: Sequence[int],
    prompts: Tensor | None = None,
    snapshot: Callable[[int, Tensor], Tensor] = lambda number, hidden: hidden,
) -> Tensor:
    """Run transformer layers as far as needed, and return what :meth:`FrontEnd.forward` does.

    ``hidden`` is the first step's input. ``prompts`` are tokens to put before each step's frames.
    Steps that work in place pass ``snapshot``, to keep the state after a given number of them.
    """
    n_frames, depth = hidden.shape[1], len(steps) if min(layers) < 0 else max(layers)
    states = {}
    for number in range(depth + 1):
        if number and prompts is not None:
            hidden = torch.cat([prompts[number - 1].to(hidden.dtype), hidden[:, -n_frames:]], 1)
        if number:
            hidden = steps[number - 1](hidden)
        if number in layers or number == depth:
            states[WITH_PROMPTS] = snapshot(number, hidden)
            states[number] = states[WITH_PROMPTS][:, -n_frames:]
    if OUTPUT in layers:
        states[OUTPUT] = states[depth] if final_norm is None else final_norm(states[depth])
    return stack_layers([states[layer] for layer in layers])


def _make_config(fields: Config) -> PreTrainedConfig:
    return AutoConfig.for_model(**_architecture_fields(fields) | _PLAIN)


def _architecture_fields(fields: Config) -> Config:
    """Keep the numbers and drop the rest: some settings make ``transformers`` fetch code."""
    if (model_type := fields.get("model_type")) not in FAMILY:
        raise ValueError(f"The checkpoint is a {model_type!r} model. Use one of {FAMILY}.")
    known = set(AutoConfig.for_model(model_type).to_dict())
    known -= set(transformers.PreTrainedConfig().to_dict()) - {"model_type"}
    return {name: value for name, value in fields.items() if name in known}
