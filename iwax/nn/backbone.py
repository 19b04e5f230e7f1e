"""The architecture that the wav2vec 2.0 family shares, as ``transformers`` builds it."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel

from iwax.nn.frontend import OUTPUT, Config, Forward, Geometry, Layer, depth_of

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
_OWN_FIELDS = ("variance_floor",)  # of the standardisation, where a checkpoint has its own


def complete_config(fields: Config) -> Config:
    """Return every setting of an architecture, so that a later default cannot change it."""
    complete = _architecture_fields(json.loads(_make_config(fields).to_json_string(use_diff=False)))
    return complete | {name: fields[name] for name in _OWN_FIELDS if name in fields}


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
    n_layers = len(network.encoder.layers)
    return Geometry(n_layers, config.hidden_size, width, hop, config.intermediate_size)


def is_pre_norm(network: PreTrainedModel) -> bool:
    """Tell whether the encoder's own layer norm follows its layers, as in XLS-R, or leads them."""
    return getattr(network.config, "do_stable_layer_norm", False)


def run_layers(
    hidden: Tensor,
    steps: Sequence[Forward],
    final_norm: Forward | None,
    layers: Sequence[Layer],
    prompts: Tensor | None = None,
    snapshot: Callable[[int, Tensor], Tensor] = lambda number, hidden: hidden,
) -> dict[Layer, Tensor]:
    """Run transformer layers as far as ``layers`` need, and return the numbered ones' states.

    ``hidden`` is the first step's input. ``prompts`` are tokens to put before each step's frames.
    Steps that work in place pass ``snapshot``, to keep the state after a given number of them.
    """
    n_frames, depths = hidden.shape[1], [*map(depth_of, layers)]
    depth = len(steps) if min(depths) < 0 else max(depths)
    states: dict[Layer, Tensor] = {}
    for number in range(depth + 1):
        if number and prompts is not None:
            hidden = torch.cat([prompts[number - 1].to(hidden.dtype), hidden[:, -n_frames:]], 1)
        if number:
            hidden = steps[number - 1](hidden)
        if number in layers or number == len(steps):
            states[WITH_PROMPTS] = snapshot(number, hidden)
            states[number] = states[WITH_PROMPTS][:, -n_frames:]
    if OUTPUT in layers:
        states[OUTPUT] = states[depth] if final_norm is None else final_norm(states[depth])
    return states


@contextmanager
def recording_feed_forward(network: Any, layers: Sequence[Layer]) -> Iterator[dict[Layer, Tensor]]:
    """Yield a dict that this thread's forward pass fills with the "ff<k>" among ``layers``."""
    activations: dict[Layer, Tensor] = {}
    thread = threading.get_ident()

    def record(layer: str, module: nn.Module, inputs: tuple[Tensor]) -> None:
        if threading.get_ident() == thread:
            activations[layer] = inputs[0]

    with ExitStack() as hooks:
        for layer in (layer for layer in layers if isinstance(layer, str)):
            block = network.encoder.layers[depth_of(layer) - 1].feed_forward
            hook = wraps(record)(partial(record, layer))  # known by its module as no edit
            hooks.enter_context(block.output_dense.register_forward_pre_hook(hook))
        yield activations


def _make_config(fields: Config) -> PreTrainedConfig:
    return AutoConfig.for_model(**_architecture_fields(fields) | _PLAIN)


def _architecture_fields(fields: Config) -> Config:
    """Keep the numbers and drop the rest: some settings make ``transformers`` fetch code."""
    if (model_type := fields.get("model_type")) not in FAMILY:
        raise ValueError(f"The checkpoint is a {model_type!r} model. Use one of {FAMILY}.")
    known = set(AutoConfig.for_model(model_type).to_dict())
    known -= set(transformers.PreTrainedConfig().to_dict()) - {"model_type"}
    return {name: value for name, value in fields.items() if name in known}
