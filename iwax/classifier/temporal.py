"""The temporal analysis: when in the clip the most telling channels tell the classes apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from iwax._utils import progress, tenths
from iwax.classifier.chance import LEVEL
from iwax.classifier.holdout import Holdout, Probe, Train, rank_columns
from iwax.classifier.spans import Span, find_spans
from iwax.extractor.frames import Frames, UnavailableError
from iwax.extractor.readout import Readout, name_channel
from iwax.nn.frontend import Layer

N_CHANNELS, N_CANDIDATES = 3, 32
MAX_TRAJECTORIES = 2**17  # about 100 MB. Many clips get fewer candidates, and their vote is surer.
MIN_SPLIT_GAIN = 8.0  # by chance alone, a given split gains this much about once in 200 tries
NO_SIGN_OF_SKILL = 0.5  # a p-value. A stricter one would let one lucky channel speak for all.
ATTRIBUTES = (
    "temporal_importance_",
    "frame_times_",
    "interval_importance_",
    "top_channels_",
    "top_layers_",
    "trajectory_importance_",
    "temporal_results_",
)

Channel = tuple[Layer, int]
NamedTable = tuple[str, Readout, np.ndarray]
"""A read-out's name, the read-out, and its values of shape (n_clips, n_columns)."""


@dataclass(frozen=True)
class _Trajectories:
    """Some channels over time, each of its own layer."""

    channels: list[Channel]

    @property
    def layers(self) -> tuple[Layer, ...]:
        return tuple(dict.fromkeys(layer for layer, _ in self.channels))

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        columns = [states[self.layers.index(layer)][:, :, c] for layer, c in self.channels]
        return torch.stack(columns, 1)


def analyze_time(
    holdout: Holdout, frames: Frames, tables: list[NamedTable], trees: Train
) -> Iterator[dict[str, Any]]:
    """Yield the classifier's temporal attributes by name, as far as the clips support them.

    ``tables`` holds some read-outs of ``frames``, the model's own first. Whatever head reads those,
    ``trees`` read the trajectories.
    """
    if frames.times is None:
        raise UnavailableError("X has no time axis. Fit on FrameFeatures or a 3-D array.")
    by_readout = [holdout.probe(table) for _, _, table in progress(tables, "Read-outs")]
    readout_p_values = _p_values(holdout, by_readout)
    columns = [readout.columns(frames.geometry) for _, readout, _ in tables]
    ranking = _rank_channels(columns, by_readout, readout_p_values)
    if not ranking:
        raise UnavailableError("the boosters made no splits. Fit on more, or more varied, clips.")

    as_in_paper = holdout.importance_type == "weight"
    if as_in_paper:
        spans = _single_frames(frames, ranking)
    else:
        spans = _best_spans(holdout, frames, ranking)
    # Subsampling would make trees settle for the frames and clips that they drew, and splits
    # that only fit noise would spread importance over the whole window.
    min_gain = min(MIN_SPLIT_GAIN, holdout.fitted.sum() / 16)  # few clips cannot gain much
    focused = {"colsample_bytree": 1.0, "subsample": 1.0, "gamma": min_gain}
    holdout = replace(holdout, train=partial(trees, **focused))
    by_channel = [holdout.probe(np.column_stack([s.means for s in own])) for own in spans.values()]
    channel_p_values = _p_values(holdout, by_channel)

    inputs = [f"readout {name}" for name, _, _ in tables] + [name_channel(*c) for c in spans]
    eers = [probe.eer for probe in by_readout + by_channel]
    results = pd.DataFrame(
        {"input": inputs, "eer": eers, "p_value": np.append(readout_p_values, channel_p_values)}
    )
    yield {"frame_times_": frames.times, "temporal_results_": results}
    if results["p_value"].min() > LEVEL:
        raise UnavailableError(
            f"no booster beats chance on the {holdout.held_out.sum():,} held-out clips (see "
            "temporal_results_). There is no cue, or too few clips or groups to show one."
        )

    rows = np.zeros((len(spans), len(frames.times)))
    for row, own, probe in zip(rows, spans.values(), by_channel, strict=True):
        for span, gain in zip(own, probe.importance, strict=True):
            row[span.frames] = gain / len(span.frames)
    is_noise = channel_p_values > NO_SIGN_OF_SKILL
    if not as_in_paper and not is_noise.all():
        rows[is_noise] = 0
    if not rows.any():
        raise UnavailableError("the boosters made no splits on the channels' trajectories.")
    importance = _shares(rows.sum(axis=0))
    yield {
        "temporal_importance_": importance,
        "interval_importance_": np.array([interval.mean() for interval in tenths(importance)]),
        "top_channels_": np.array([channel for _, channel in spans]),
        "top_layers_": np.array([layer for layer, _ in spans], object),
        "trajectory_importance_": rows,
    }


def _p_values(holdout: Holdout, probes: list[Probe]) -> np.ndarray:
    """Return p-values, doubled since the read-outs and the channels each get a test."""
    return np.fmin(1, 2 * holdout.p_values(probes))


def _rank_channels(
    columns: list[pd.DataFrame], probes: list[Probe], p_values: np.ndarray
) -> list[Channel]:
    """Return the channels that the read-outs' boosters used, best first."""
    # A read-out that does not beat chance barely counts, whatever its EER. So without a cue the
    # held-out clips do not affect the ranking, and can still test the channels fairly.
    weights = np.where(p_values <= LEVEL, [1 - 2 * probe.eer for probe in probes], 0).clip(0.01)
    weights[0] = max(weights[0], 0.03)  # the model's own weighs as much as the three single frames
    by_column = pd.concat(
        names.assign(vote=weight * _shares(probe.importance))
        for names, probe, weight in zip(columns, probes, weights, strict=True)
    )
    votes = by_column.groupby(["layer", "channel"], sort=False)["vote"].sum()
    return votes.index[rank_columns(votes.to_numpy(), N_CANDIDATES)].tolist()


def _best_spans(
    holdout: Holdout, frames: Frames, ranking: list[Channel]
) -> dict[Channel, list[Span]]:
    """Return the candidates with the clearest spans, best first."""
    candidates = ranking[: max(N_CHANNELS, MAX_TRAJECTORIES // len(frames))]
    spans = {
        channel: find_spans(trajectory, holdout.targets, holdout.weights, holdout.fitted)
        for channel, trajectory in _read(frames, candidates).items()
    }
    return dict(sorted(spans.items(), key=lambda item: -item[1][0].score)[:N_CHANNELS])


def _single_frames(frames: Frames, ranking: list[Channel]) -> dict[Channel, list[Span]]:
    """Return the first candidates with a span for each frame, as in the paper."""
    return {
        channel: [Span(0, np.array([t]), values) for t, values in enumerate(trajectory.T)]
        for channel, trajectory in _read(frames, ranking[:N_CHANNELS]).items()
    }


def _read(frames: Frames, channels: list[Channel]) -> dict[Channel, np.ndarray]:
    (trajectories,) = frames.read_many([_Trajectories(channels)])
    return dict(zip(channels, trajectories.swapaxes(0, 1), strict=True))


def _shares(importance: np.ndarray) -> np.ndarray:
    return importance / (importance.sum() or 1)
