"""``FrontEnd``: a network that turns windows of audio into frames."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES
from iwax.nn.structure import Structure, describe_structure
from iwax.nn.weights import rebuild

Layer = int | str
"""0 is the first layer's input, k the k-th layer's output, and "ff<k>" the activations inside its
feed-forward block."""

OUTPUT = -1
"""The number that stands for a network's output, after any final layer norm."""

VARIANCE_FLOOR = 1e-7

Config = dict[str, Any]
"""An architecture as JSON values. Its ``model_type`` names the class in ``FRONT_ENDS``."""

Forward = Callable[[Tensor], Tensor]
StatesForward = Callable[[Tensor, Sequence[Layer]], list[Tensor]]


class Geometry(NamedTuple):
    """The sizes of a front-end. The frame's width and hop are in samples."""

    n_layers: int
    n_channels: int
    frame_width: int = 400
    frame_hop: int = 320
    n_feed_forward_channels: int = 0

    def count_channels(self, layer: Layer) -> int:
        """Return the number of channels in one layer's frames."""
        return self.n_feed_forward_channels if isinstance(layer, str) else self.n_channels

    @property
    def n_frames(self) -> int:
        """How many frames one window gives."""
        return (WINDOW_SAMPLES - self.frame_width) // self.frame_hop + 1

    def times(self, n_frames: int) -> np.ndarray:
        """Return the centres of the first frames, in seconds."""
        return (np.arange(n_frames) * self.frame_hop + self.frame_width / 2) / SAMPLE_RATE


class TuningSettings(Protocol):
    """What a front-end reads of :class:`~iwax.FineTune`."""

    method: str
    n_trained_layers: int
    lora_rank: int
    n_plain_prompts: int
    n_wavelet_prompts: int
    gradient_checkpointing: bool


class FrontEnd(nn.Module):
    """A network that turns windows of audio into frames, with all that iwax needs to run it.

    A new kind defines :meth:`build`, :attr:`geometry` and :meth:`forward`, and is listed in
    ``iwax.nn.FRONT_ENDS`` under its ``model_type``.

    Parameters
    ----------
    network : torch.nn.Module
        It holds every weight and buffer.
    settings : dict
        The architecture, as JSON values.
    """

    backend_layer = OUTPUT
    """The layer that a back-end reads in fine-tuning."""

    def __init__(self, network: nn.Module, settings: Config) -> None:
        super().__init__()
        self.network: Any = network
        self.settings = settings

    @classmethod
    def build(cls, config: Config) -> nn.Module:
        """Return the network that ``config`` describes, with weights yet to be loaded."""
        raise NotImplementedError

    @property
    def geometry(self) -> Geometry:
        """The numbers of layers and channels, and the frames' width and hop."""
        raise NotImplementedError

    def forward(self, windows: Tensor, layers: Sequence[Layer] = (OUTPUT,)) -> list[Tensor]:
        """Return the frames of some layers, differentiably.

        Parameters
        ----------
        windows : Tensor of shape (batch, n_samples)
            Audio at 16 kHz.
        layers : sequence of int or str, default=(-1,)
            0 is the first layer's input, k the k-th layer's output, and -1 the network's output.
            "ff<k>" is the activations inside the k-th layer's feed-forward block.

        Returns
        -------
        states : list of Tensors of shape (batch, n_frames, n_channels)
            One for each of ``layers``.
        """
        raise NotImplementedError

    @classmethod
    def from_config(cls, config: Config, weights: Mapping[str, Tensor]) -> Self:
        """Build one on the CPU, in eval mode, around its own copy of ``weights``."""
        return cls(rebuild(lambda: cls.build(config), weights), config)

    @classmethod
    def from_checkpoint(cls, config: Config, weights: Mapping[str, Tensor], n_layers: int) -> Self:
        """Build the first ``n_layers`` of a published model. By default, all of it is kept."""
        return cls.from_config(config, weights)

    def config(self) -> Config:
        """Return what :meth:`from_config` needs, or raise if that would build another network."""
        if edits := self.edits():
            raise ValueError(
                f"This network was edited at {edits[0]!r} (a replaced part, a changed setting or a "
                "hook). Only weights are saved or pickled, so the edit would be lost. Undo it, or "
                "keep extractor.state_dict() and repeat the edit in your own code."
            )
        return self.settings

    def edits(self) -> list[str]:
        """Return the names of the modules that are not as :meth:`build` makes them."""
        stock = _stock_structure(self.build, json.dumps(self.settings))
        return sorted({name for name, _ in set(stock) ^ set(describe_structure(self.network))})

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.network.parameters()).device

    def for_inference(self, dtype: torch.dtype) -> StatesForward:
        """Return the fastest form of :meth:`forward` without dropout, for float32 windows.

        Where ``dtype`` is ``torch.int8``, whatever has no integer form runs in float32.
        """
        dtype = float_type(dtype)
        frozen = copy.deepcopy(self).to(dtype).eval()
        return lambda windows, layers: frozen(windows.to(dtype), layers)

    def check_tuning(self, settings: TuningSettings) -> None:
        """Raise if this front-end cannot be tuned in this way."""

    def for_tuning(self, settings: TuningSettings) -> "Tunable":
        """Prepare this front-end, in place, for training. By default every weight learns."""
        return Tunable(self)


class Tunable(nn.Module):
    """A front-end in training: from windows to the frames that a back-end reads."""

    def __init__(self, front_end: FrontEnd) -> None:
        super().__init__()
        self.front_end = front_end

    def forward(self, windows: Tensor) -> Tensor:
        """Return frames of shape (batch, n_frames, n_channels)."""
        return self.front_end(windows, [self.front_end.backend_layer])[0]

    def finish(self) -> FrontEnd:
        """Return the tuned front-end, in eval mode."""
        return self.front_end.requires_grad_().eval()


def float_type(dtype: torch.dtype) -> torch.dtype:
    """Return the type of all that is not a large matrix product."""
    return dtype if dtype.is_floating_point else torch.float32


def standardize(waveforms: Tensor) -> Tensor:
    """Give each waveform zero mean and unit variance, as the checkpoints' preprocessor does."""
    return nn.functional.layer_norm(waveforms, waveforms.shape[-1:], eps=VARIANCE_FLOOR)


def depth_of(layer: Layer) -> int:
    """Return the number in a layer's name."""
    return int(layer.removeprefix("ff")) if isinstance(layer, str) else layer


@lru_cache(maxsize=16)
def _stock_structure(build: Callable[[Config], nn.Module], config: str) -> Structure:
    with torch.inference_mode(False), torch.device("meta"):
        return describe_structure(build(json.loads(config)))
