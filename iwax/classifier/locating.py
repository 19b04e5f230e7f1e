"""Fit a frame head: ridge regression on frames, in one pass and in memory that does not grow."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch.nn.functional as F
from scipy import linalg
from torch import Tensor

from iwax._utils import check_spans, is_inside, progress
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, Audio
from iwax.audio.alteration import Augmenter
from iwax.audio.speech import speech_mask
from iwax.audio.splicing import Splice, make_splices
from iwax.detection.frames import FrameHead, describe_frames, frame_centres, smooth
from iwax.extractor.features import FrameFeatures
from iwax.extractor.frames import UnavailableError
from iwax.extractor.readout import Reducer
from iwax.metrics.curve import Curve

_FRAMES_PER_ROW = 4  # averaging takes out noise that the smoothing would take out anyway
_PENALTY = 1.0  # on columns of unit variance, for each row
_INDEPENDENT_SHARE = 0.5  # neighbouring frames repeat each other's evidence
_CHANCE_EER = 0.45
_BATCH_SIZE = 128


@dataclass(frozen=True)
class _Rows:
    """What the head reads of each frame, averaged in short runs."""

    layers: tuple[int, ...]

    def __call__(self, states: Sequence[Tensor]) -> Tensor:
        return F.avg_pool1d(describe_frames(states).mT, _FRAMES_PER_ROW).mT


class _Moments:
    """All that least squares needs to know of rows whose last column is the target."""

    def __init__(self, n_columns: int) -> None:
        self.count, self.sums = 0, np.zeros(n_columns + 1)
        self.products = np.zeros((n_columns + 1, n_columns + 1))

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        self.sums += rows.sum(0)
        self.products += rows.T @ rows

    def solve(self) -> tuple[np.ndarray, float]:
        mean = self.sums / max(1, self.count)
        covariance = self.products / max(1, self.count) - np.outer(mean, mean)
        penalty = np.diag(_PENALTY * covariance.diagonal()[:-1] + 1e-10)
        weights = linalg.cho_solve(
            linalg.cho_factor(covariance[:-1, :-1] + penalty), covariance[:-1, -1]
        )
        return weights, float(mean[-1] - weights @ mean[:-1])


def _label_windows(audio: Audio, spans: Sequence[np.ndarray]) -> Iterator[Splice]:
    """Yield every window of clips whose spoofed spans are known."""
    for window in audio.windows():
        samples = window.start + np.arange(WINDOW_SAMPLES) % window.n_samples
        yield Splice(window.samples, is_inside(samples / SAMPLE_RATE, spans[window.row]))


def check_time_labels(spans: Any, is_spoof: Any) -> list[np.ndarray]:
    """Return each clip's spoofed spans, which must agree with its label."""
    checked = [check_spans(own, f"spans[{row}]") for row, own in enumerate(spans)]
    if len(checked) != len(is_spoof):
        raise ValueError(f"spans must have an entry for each of {len(is_spoof):,} clips.")
    if len(rows := np.flatnonzero(np.array([len(own) > 0 for own in checked]) != is_spoof)):
        raise ValueError(
            f"{len(rows):,} clips are spoofs without spans, or genuine with some, such as row "
            f"{rows[0]}. Give a wholly spoofed clip the span (0, inf), and a genuine one none."
        )
    return checked


def fit_frame_head(
    view: FrameFeatures,
    is_spoof: np.ndarray,
    spans: list[np.ndarray] | None,
    *,
    groups: np.ndarray,
    held_out: np.ndarray,
    augment: Sequence[Augmenter],
    speech_only: bool,
    rng: np.random.Generator,
) -> FrameHead:
    """Fit on the clips' own windows if their ``spans`` are known, and else on splices of them."""

    def windows(rows: np.ndarray) -> Iterator[Splice]:
        if spans is None:
            return make_splices(view.audio[rows], is_spoof[rows], groups[rows], augment, rng)
        return _label_windows(view.audio[rows], [spans[row] for row in rows])

    sides = np.flatnonzero(~held_out), np.flatnonzero(held_out)
    if any(len(set(is_spoof[rows])) < 2 for rows in sides):
        raise UnavailableError("it needs held-out clips of each class. Give more clips or groups.")
    return _fit(view, windows(sides[0]), windows(sides[1]), speech_only)


def _fit(
    view: FrameFeatures, fitted: Iterable[Splice], held_out: Iterable[Splice], speech_only: bool
) -> FrameHead:
    """Return a head that has learnt from both sets of windows.

    Before it learns from the held-out ones, they set its scale.
    """
    n_layers, n_channels, _, frame_hop, _ = view.geometry
    layers = n_layers // 2, n_layers
    moments = _Moments(2 * len(layers) * n_channels)
    centres = frame_centres(view.geometry.n_frames, frame_hop)

    def solve() -> FrameHead:
        weights, intercept = moments.solve()
        return FrameHead(layers, weights, intercept, frame_hop)

    def learn(windows: Iterable[Splice], *heads: Reducer) -> list[list[np.ndarray]]:
        """Add windows to the moments. Return their labels, their speech and the heads' values."""
        batches, windows = [], iter(progress(windows, "Frames", unit="window"))
        while batch := list(islice(windows, _BATCH_SIZE)):
            is_spoof = np.array([window.is_spoof[centres] for window in batch])
            has_speech = np.ones_like(is_spoof)
            if speech_only:
                has_speech = np.array([speech_mask(window.samples)[centres] for window in batch])
            frames = view.with_audio([window.samples for window in batch]).without_cache()
            rows, *values = frames.read_many([_Rows(layers), *heads])
            is_kept = _average(has_speech) >= 0.5
            moments.add(np.column_stack([rows[is_kept], _average(is_spoof)[is_kept]]))
            batches += [[is_spoof, has_speech, *values]] if heads else []
        return batches

    learn(fitted)
    is_spoof, has_speech, scores = map(np.concatenate, zip(*learn(held_out, solve()), strict=True))
    return _calibrate(solve(), scores, is_spoof, has_speech)


def _average(frames: np.ndarray) -> np.ndarray:
    n_rows = frames.shape[1] // _FRAMES_PER_ROW
    return frames[:, : n_rows * _FRAMES_PER_ROW].reshape(len(frames), n_rows, -1).mean(2)


def _calibrate(
    head: FrameHead, scores: np.ndarray, is_spoof: np.ndarray, has_speech: np.ndarray
) -> FrameHead:
    """Scale a head by held-out frames, each of whose arrays has shape (n_windows, n_frames)."""
    classes = [is_spoof & has_speech, ~is_spoof & has_speech]
    if not all(mask.any() for mask in classes):
        raise UnavailableError("the held-out clips lack genuine or spoofed speech.")
    # The log-likelihood ratio of two normal distributions with one variance.
    means, variances = np.array([(scores[mask].mean(), scores[mask].var()) for mask in classes]).T
    slope = _INDEPENDENT_SHARE * max(0, means[0] - means[1]) / (variances.mean() + 1e-12)
    smoothed = np.array([*map(smooth, slope * (scores - means.mean()) * has_speech)])
    eer = Curve([smoothed[mask] for mask in classes]).equal_error(warn=False).rate
    if eer > _CHANCE_EER:
        raise UnavailableError(f"it does no better than chance on held-out frames (EER {eer:.0%}).")
    return replace(
        head,
        weights=(slope * head.weights).astype(np.float32),
        intercept=float(slope * (head.intercept - means.mean())),
        held_out_eer=eer,
    )
