"""Read-outs: ways to turn a clip's frames into one vector."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal

import torch
from torch import Tensor

Readout = Literal["mean"] | float
POSITIONS = (0.25, 0.5, 0.75)
"""The paper's read-outs."""


def check_readout(readout: object) -> None:
    """Raise unless ``readout`` is ``"mean"`` or a relative position."""
    is_position = isinstance(readout, Real) and 0 <= float(readout) <= 1
    if not is_position and readout != "mean":
        raise ValueError(f"readout must be 'mean' or a position from 0 to 1, got {readout!r}.")


def read_out(frames: Tensor, readout: Readout) -> Tensor:
    """Reduce (n_clips, n_frames, n_channels) to (n_clips, n_channels)."""
    if readout == "mean":
        return frames.mean(1)
    n_frames = frames.shape[1]
    return frames[:, min(int(readout * n_frames), n_frames - 1)]


@dataclass(frozen=True)
class ReadOuts:
    """A reduction to (n_clips, n_readouts, n_channels) that the cache can recognise."""

    readouts: tuple[Readout, ...]

    def __call__(self, frames: Tensor) -> Tensor:
        """Stack the read-outs."""
        return torch.stack([read_out(frames, readout) for readout in self.readouts], 1)
