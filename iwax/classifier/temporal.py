"""The temporal analysis: when in the clip the most telling channels tell the classes apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from iwax._utils import progress, tenths
from iwax.classifier.holdout import Holdout, Probe, Train, rank_columns
from iwax.extractor.frames import Frames, UnavailableError
from iwax.extractor.readout import Readout, name_channel
from iwax.nn.frontend import Layer

N_CHANNELS = 3
MIN_SPLIT_GAIN = 8.0  # by chance alone, a given split gains this much about once in 200 tries
ATTRIBUTES = (
    "temporal_importance_",
    "frame_times_",
    "interval_importance_",
    "top_channels_",
    "top_layers_",
    "trajectory_importance_",
    "temporal_results_",
)


@dataclass(frozen=True)
class _Trajectories:
    """Some channels over time, each of its own layer."""

    channels: list[tuple[Layer, int]]

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(dict.fromkeys(layer for layer, _ in self.channels))

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        columns = [states[self.layers.index(layer)][:, :, c] for layer, c in self.channels]
        return torch.stack(columns, 1)


def analyze_time(
    holdout: Holdout, frames: Frames, tables: list[tuple[str, Readout, np.ndarray]], trees: Train
) -> dict[str, Any]:
    """Return the classifier's temporal attributes, by name.

    ``tables`` holds some read-outs of ``frames``, each with its name and values. Whatever head
    reads those, ``trees`` read the trajectories: only splits leave most frames at no importance.
    """
    if frames.times is None:
        raise UnavailableError("X has no time axis. Fit on FrameFeatures or a 3-D array.")
    by_readout = [holdout.probe(table) for _, _, table in progress(tables, "Read-outs")]
    columns = [readout.columns(frames.geometry) for _, readout, _ in tables]
    ballots = pd.concat(map(_vote, columns, by_readout))
    votes = ballots.groupby(["layer", "channel"], sort=False)["vote"].sum()
    channels = votes.index[rank_columns(votes.to_numpy(), N_CHANNELS)].tolist()
    if not channels:
        raise UnavailableError("the boosters made no splits. Fit on more, or more varied, clips.")

    # Subsampling would make trees settle for the frames and clips they were dealt, and splits
    # that only fit noise would spread importance over the whole window.
    min_gain = min(MIN_SPLIT_GAIN, holdout.fitted.sum() / 16)  # few clips cannot gain much
    focused = {"colsample_bytree": 1.0, "subsample": 1.0, "gamma": min_gain}
    holdout = replace(holdout, train=partial(trees, **focused))
    (trajectories,) = frames.read_many([_Trajectories(channels)])
    by_channel = [holdout.probe(table) for table in trajectories.swapaxes(0, 1)]
    rows = np.array([probe.importance for probe in by_channel])
    if not rows.any():
        raise UnavailableError("the boosters made no splits on the channels' trajectories.")

    importance = _shares(rows.sum(axis=0))
    inputs = [f"readout {name}" for name, _, _ in tables] + [name_channel(*c) for c in channels]
    return {
        "temporal_importance_": importance,
        "frame_times_": frames.times,
        "interval_importance_": np.array([interval.mean() for interval in tenths(importance)]),
        "top_channels_": np.array([channel for _, channel in channels]),
        "top_layers_": np.array([layer for layer, _ in channels], object),
        "trajectory_importance_": rows,
        "temporal_results_": pd.DataFrame(
            {"input": inputs, "eer": [probe.eer for probe in by_readout + by_channel]}
        ),
    }


def _vote(columns: pd.DataFrame, probe: Probe) -> pd.DataFrame:
    # A read-out that misses the cue has only fitted noise, so its choice barely counts.
    return columns.assign(vote=max(1 - 2 * probe.eer, 0.01) * _shares(probe.importance))


def _shares(importance: np.ndarray) -> np.ndarray:
    return importance / (importance.sum() or 1)
