"""The temporal analysis: when in the clip the most telling channels tell the classes apart."""

from typing import Any

import numpy as np
import pandas as pd

from iwax._utils import progress, tenths
from iwax.classifier.holdout import Holdout, UnavailableError
from iwax.classifier.inputs import Features, read
from iwax.extractor.readout import Readout

N_CHANNELS = 3
MIN_SPLIT_GAIN = 8.0  # by chance alone, a given split gains this much about once in 200 tries
ATTRIBUTES = (
    "temporal_importance_",
    "frame_times_",
    "interval_importance_",
    "top_channels_",
    "trajectory_importance_",
    "temporal_results_",
)


def analyze_time(
    holdout: Holdout,
    frames: list[Features],
    tables: dict[Readout, np.ndarray],
    frame_times: np.ndarray,
) -> dict[str, Any]:
    """Return the classifier's temporal attributes, by name.

    ``tables`` holds each read-out of ``frames``, of shape (n_clips, n_channels).
    """
    by_readout = [holdout.probe(table) for table in progress(tables.values(), "Read-outs")]
    # A read-out that misses the cue has only fitted noise, so its choice barely counts.
    votes = np.sum([max(1 - 2 * p.eer, 0.01) * _shares(p.importance) for p in by_readout], axis=0)
    channels = [int(c) for c in np.argsort(-votes, kind="stable")[:N_CHANNELS] if votes[c] > 0]
    if not channels:
        raise UnavailableError("the boosters made no splits. Fit on more, or more varied, clips.")

    # Subsampling would make trees settle for the frames and clips they were dealt, and splits
    # that only fit noise would spread importance over the whole window.
    min_gain = min(MIN_SPLIT_GAIN, holdout.fitted.sum() / 16)  # few clips cannot gain much
    focused = {"colsample_bytree": 1.0, "subsample": 1.0, "gamma": min_gain}
    trajectories = np.moveaxis(read(frames, lambda batch: batch[:, :, channels]), 2, 0)
    by_channel = [holdout.probe(table, **focused) for table in trajectories]
    rows = np.array([probe.importance for probe in by_channel])
    if not rows.any():
        raise UnavailableError("the boosters made no splits on the channels' trajectories.")

    importance = _shares(rows.sum(axis=0))
    inputs = [f"readout {readout}" for readout in tables] + [f"channel {c}" for c in channels]
    return {
        "temporal_importance_": importance,
        "frame_times_": frame_times,
        "interval_importance_": np.array([interval.mean() for interval in tenths(importance)]),
        "top_channels_": np.array(channels),
        "trajectory_importance_": rows,
        "temporal_results_": pd.DataFrame(
            {"input": inputs, "eer": [probe.eer for probe in by_readout + by_channel]}
        ),
    }


def _shares(importance: np.ndarray) -> np.ndarray:
    return importance / (importance.sum() or 1)
