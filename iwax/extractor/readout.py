"""Read-outs: ways to turn the frames of a window into one vector."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Literal, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from iwax._utils import check_count, check_option
from iwax.nn.frontend import OUTPUT, Forward

POSITIONS = (0.25, 0.5, 0.75)
"""The paper's read-outs."""

_VARIANCE_FLOOR = 1e-10  # keeps a constant channel's gradient and logarithm finite

STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda states: states.mean(-2),
    "std": lambda states: _variance(states).sqrt(),
    "log_std": lambda states: _variance(states).log() / 2,
}


class Reducer(Protocol):
    """Any function of some layers' frames."""

    @property
    def layers(self) -> tuple[int, ...]:
        """The layers to read: 0 is the first one's input, and -1 the network's output."""

    def __call__(self, states: Tensor) -> Tensor:
        """Reduce (batch, len(layers), n_frames, n_channels) to (batch, ...)."""


@runtime_checkable
class Readout(Reducer, Protocol):
    """A small frozen value that reduces states to shape (batch, n_columns), differentiably."""

    def columns(self, n_channels: int) -> pd.DataFrame:
        """Return each column's ``layer``, ``statistic`` and ``channel``."""


ReadoutLike = Readout | Literal["mean"] | float


@dataclass(frozen=True)
class Pooling:
    """A read-out of statistics over time, for several layers from one pass of the network.

    The columns are ordered by layer, then statistic, then channel.

    Parameters
    ----------
    layers : sequence of int, default=(0, 1, 2)
        0 is the first transformer layer's input, and k the k-th layer's output. -1 is the
        network's output, which in XLS-R has also passed a final layer norm.
    statistics : sequence of {"mean", "std", "log_std"}, default=("mean", "std")
        Each channel's mean over the frames, its population standard deviation, or the natural
        logarithm of that.

    Examples
    --------
    >>> Pooling(layers=[0, 2], statistics=["mean", "std"]).columns(n_channels=768).iloc[[0, -1]]
          layer statistic  channel
    0         0      mean        0
    3071      2       std      767
    """

    layers: tuple[int, ...] = (0, 1, 2)
    statistics: tuple[str, ...] = ("mean", "std")

    def __post_init__(self) -> None:
        layers, statistics = (
            _distinct("layers", self.layers),
            _distinct("statistics", self.statistics),
        )
        for layer in layers:
            check_count("Each of layers", layer, minimum=OUTPUT)
        for statistic in statistics:
            check_option("Each of statistics", statistic, STATISTICS)
        object.__setattr__(self, "layers", tuple(map(int, layers)))
        object.__setattr__(self, "statistics", statistics)

    def __call__(self, states: Tensor) -> Tensor:
        """Reduce (batch, len(layers), n_frames, n_channels) to (batch, n_columns)."""
        return torch.stack([STATISTICS[name](states) for name in self.statistics], 2).flatten(1)

    def columns(self, n_channels: int) -> pd.DataFrame:
        """Return each column's ``layer``, ``statistic`` and ``channel``."""
        return _list_columns(self.layers, self.statistics, n_channels)


@dataclass(frozen=True)
class Position:
    """A read-out of the one frame at a relative position from 0 to 1."""

    position: float
    layers: tuple[int, ...] = (OUTPUT,)

    def __call__(self, states: Tensor) -> Tensor:
        """Reduce (batch, len(layers), n_frames, n_channels) to (batch, n_columns)."""
        n_frames = states.shape[2]
        return states[:, :, min(int(self.position * n_frames), n_frames - 1)].flatten(1)

    def columns(self, n_channels: int) -> pd.DataFrame:
        """Return each column's ``layer``, ``statistic`` and ``channel``."""
        return _list_columns(self.layers, [f"frame at {self.position:g}"], n_channels)


@dataclass(frozen=True)
class OfFrames:
    """Any function of one layer's frames, of shape (batch, n_frames, n_channels)."""

    function: Forward
    layers: tuple[int] = (OUTPUT,)

    def __call__(self, states: Tensor) -> Tensor:
        """Apply the function."""
        return self.function(states[:, 0])


@dataclass(frozen=True)
class Unreduced:
    """Some layers' frames, as they are."""

    layers: tuple[int, ...]

    def __call__(self, states: Tensor) -> Tensor:
        """Return the states."""
        return states


def as_readout(readout: ReadoutLike) -> Readout:
    """Return a read-out as it is, or the one that ``"mean"`` or a position stands for."""
    if isinstance(readout, Readout):
        return readout
    if isinstance(readout, Real) and 0 <= float(readout) <= 1:
        return Position(float(readout))
    if readout == "mean":
        return Pooling((OUTPUT,), ("mean",))
    raise ValueError(
        f"readout must be 'mean', a position from 0 to 1 or a Pooling(...), got {readout!r}."
    )


def name_channel(layer: int, channel: int) -> str:
    """Return what tables and plots call a channel."""
    return f"channel {channel}" if layer == OUTPUT else f"layer {layer} channel {channel}"


def name_columns(columns: pd.DataFrame) -> list[str]:
    """Return what tables and plots call these rows of :meth:`Readout.columns`."""
    return [f"{name_channel(c.layer, c.channel)} {c.statistic}" for c in columns.itertuples()]


def select_layers(states: Tensor, held: Sequence[int], wanted: Sequence[int]) -> Tensor:
    """Return the states of the ``wanted`` layers, out of those ``held``."""
    if list(held) == list(wanted):
        return states
    return torch.stack([states[:, held.index(layer)] for layer in wanted], 1)


def layers_of(reducers: Iterable[Reducer]) -> tuple[int, ...]:
    """Return the layers that any of the reducers reads."""
    return tuple(dict.fromkeys(layer for reducer in reducers for layer in reducer.layers))


def reduce_all(reducers: Sequence[Reducer], held: Sequence[int], states: Tensor) -> list[Tensor]:
    """Apply each reducer to its own layers, out of those ``held``."""
    return [reducer(select_layers(states, held, reducer.layers)) for reducer in reducers]


def _variance(states: Tensor) -> Tensor:
    # On a CPU, torch.var along this axis takes several times as long.
    return (states - states.mean(-2, keepdim=True)).square().mean(-2) + _VARIANCE_FLOOR


def _distinct(name: str, values: object) -> tuple:
    is_lone = isinstance(values, str) or not isinstance(values, Iterable)
    listed = (values,) if is_lone else tuple(values)  # type: ignore[arg-type]
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"{name} must list one or more, each once, got {values!r}.")
    return listed


def _list_columns(
    layers: Sequence[int], statistics: Sequence[str], n_channels: int
) -> pd.DataFrame:
    rows = product(layers, statistics, np.arange(n_channels))
    return pd.DataFrame(rows, columns=["layer", "statistic", "channel"])
