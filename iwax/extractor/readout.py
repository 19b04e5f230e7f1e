"""Read-outs: ways to turn the frames of a window into one vector."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Literal, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from iwax._utils import check_count, check_option
from iwax.nn.frontend import OUTPUT, Forward, Geometry, Layer

POSITIONS = (0.25, 0.5, 0.75)
"""The paper's read-outs."""

_VARIANCE_FLOOR = 1e-10  # keeps a constant channel's gradient and logarithm finite

STATISTICS: dict[str, Forward] = {
    "mean": lambda frames: frames.mean(1),
    "std": lambda frames: _variance(frames).sqrt(),
    "log_std": lambda frames: _variance(frames).log() / 2,
    "log_delta": lambda frames: _mean_square(frames[:, 1:] - frames[:, :-1]).log() / 2,
}


class Reducer(Protocol):
    """Any function of some layers' frames."""

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers to read, as :class:`~iwax.Pooling` names them."""

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        """Reduce each layer's frames, of shape (batch, n_frames, n_channels), to (batch, ...)."""


@runtime_checkable
class Readout(Reducer, Protocol):
    """A small frozen value that reduces states to shape (batch, n_columns), differentiably."""

    def columns(self, geometry: Geometry) -> pd.DataFrame:
        """Return each column's ``layer``, ``statistic`` and ``channel``."""


ReadoutLike = Readout | Literal["mean"] | float | Sequence[Readout | Literal["mean"] | float]


@dataclass(frozen=True)
class Pooling:
    """A read-out of statistics over time, for several layers from one pass of the network.

    The columns are ordered by layer, then statistic, then channel.

    Parameters
    ----------
    layers : sequence of int or str, default=(0, 1, 2)
        0 is the first transformer layer's input, and k the k-th layer's output. -1 is the
        network's output, which in XLS-R has also passed a final layer norm. "ff1", "ff2" and so on
        are the activations inside a layer's feed-forward block, which has more channels.
    statistics : sequence of {"mean", "std", "log_std", "log_delta"}, default=("mean", "std")
        Each channel's mean over the frames, its population standard deviation, the natural
        logarithm of that, or that of the root mean square of its changes from frame to frame.

    Examples
    --------
    >>> geometry = Geometry(n_layers=2, n_channels=768)
    >>> Pooling(layers=[0, 2], statistics=["mean", "std"]).columns(geometry).iloc[[0, -1]]
          layer statistic  channel
    0         0      mean        0
    3071      2       std      767
    """

    layers: tuple[Layer, ...] = (0, 1, 2)
    statistics: tuple[str, ...] = ("mean", "std")

    def __post_init__(self) -> None:
        layers = tuple(map(_check_layer, _distinct("layers", self.layers)))
        object.__setattr__(self, "layers", layers)
        object.__setattr__(self, "statistics", _distinct("statistics", self.statistics))
        for statistic in self.statistics:
            check_option("Each of statistics", statistic, STATISTICS)

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        """Reduce each layer's frames to shape (batch, n_columns)."""
        pairs = product(states, self.statistics)
        return torch.cat([STATISTICS[name](frames) for frames, name in pairs], 1)

    def columns(self, geometry: Geometry) -> pd.DataFrame:
        """Return each column's ``layer``, ``statistic`` and ``channel``."""
        return _list_columns(self.layers, self.statistics, geometry)


@dataclass(frozen=True)
class Position:
    """A read-out of the one frame at a relative position from 0 to 1."""

    position: float
    layers: tuple[Layer, ...] = (OUTPUT,)

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        """Reduce each layer's frames to shape (batch, n_columns)."""
        n_frames = states[0].shape[1]
        frame = min(int(self.position * n_frames), n_frames - 1)
        return torch.cat([frames[:, frame] for frames in states], 1)

    def columns(self, geometry: Geometry) -> pd.DataFrame:
        """Return each column's ``layer``, ``statistic`` and ``channel``."""
        return _list_columns(self.layers, [f"frame at {self.position:g}"], geometry)


@dataclass(frozen=True)
class SideBySide:
    """Several read-outs as one."""

    parts: tuple[Readout, ...]

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers that any part reads."""
        return layers_of(self.parts)

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        """Reduce each layer's frames to shape (batch, n_columns)."""
        return torch.cat(reduce_all(self.parts, self.layers, states), 1)

    def columns(self, geometry: Geometry) -> pd.DataFrame:
        """Return each column's ``layer``, ``statistic`` and ``channel``."""
        return pd.concat([part.columns(geometry) for part in self.parts], ignore_index=True)


@dataclass(frozen=True)
class OfFrames:
    """Any function of one layer's frames. By default, the frames as they are."""

    function: Forward = torch.as_tensor
    layers: tuple[Layer] = (OUTPUT,)

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        """Apply the function to frames of shape (batch, n_frames, n_channels)."""
        return self.function(states[0])


def as_readout(readout: ReadoutLike) -> Readout:
    """Return a read-out as it is, or the one that ``"mean"``, a position or a list stands for."""
    if isinstance(readout, Readout):
        return readout
    if isinstance(readout, list | tuple) and readout:
        return SideBySide(tuple(map(as_readout, readout)))
    if isinstance(readout, Real) and 0 <= float(readout) <= 1:
        return Position(float(readout))
    if readout == "mean":
        return Pooling((OUTPUT,), ("mean",))
    raise ValueError(
        "readout must be 'mean', a position from 0 to 1, a Pooling(...) or a list of them, "
        f"got {readout!r}."
    )


def name_channel(layer: Layer, channel: int) -> str:
    """Return what tables and plots call a channel."""
    return f"channel {channel}" if layer == OUTPUT else f"layer {layer} channel {channel}"


def name_columns(columns: pd.DataFrame) -> list[str]:
    """Return what tables and plots call these rows of :meth:`Readout.columns`."""
    return [f"{name_channel(c.layer, c.channel)} {c.statistic}" for c in columns.itertuples()]


def layers_of(reducers: Iterable[Reducer]) -> tuple[Layer, ...]:
    """Return the layers that any of the reducers reads."""
    return tuple(dict.fromkeys(layer for reducer in reducers for layer in reducer.layers))


def reduce_all(
    reducers: Sequence[Reducer], layers: Sequence[Layer], states: Sequence[Tensor]
) -> list[Tensor]:
    """Apply each reducer to its own layers, given the states of all ``layers``."""
    by_layer = dict(zip(layers, states, strict=True))
    return [reducer([by_layer[layer] for layer in reducer.layers]) for reducer in reducers]


def _variance(frames: Tensor) -> Tensor:
    # On a CPU, torch.var along this axis takes several times as long.
    return _mean_square(frames - frames.mean(1, keepdim=True))


def _mean_square(frames: Tensor) -> Tensor:
    return frames.square().mean(1) + _VARIANCE_FLOOR


def _check_layer(layer: Layer) -> Layer:
    if isinstance(layer, str) and re.fullmatch(r"ff[1-9]\d*", layer):
        return layer
    check_count("Each of layers that is not like 'ff1'", layer, minimum=OUTPUT)
    return int(layer)


def _distinct(name: str, values: object) -> tuple:
    listed = (
        (*values,) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)
    )
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"{name} must list one or more, each once, got {values!r}.")
    return listed


def _list_columns(
    layers: Sequence[Layer], statistics: Sequence[str], geometry: Geometry
) -> pd.DataFrame:
    blocks = [
        pd.DataFrame(
            {
                "layer": layer,
                "statistic": name,
                "channel": np.arange(geometry.count_channels(layer)),
            }
        )
        for layer, name in product(layers, statistics)
    ]
    return pd.concat(blocks, ignore_index=True)
