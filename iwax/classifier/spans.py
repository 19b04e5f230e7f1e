"""Find the spans of frames over which a channel's trajectory differs between the classes."""

from typing import NamedTuple

import numpy as np

_MAX_STEPS = 256  # longer trajectories are cut no finer, since every pair of cuts is tried
_MIN_SCORE = 4.0  # which random labels very seldom reach
_MIN_SHARE_OF_BEST = 0.4  # a front-end spreads a faint echo of any cue over the whole window
_GAP_RATIO, _GAP_MARGIN = 1.1, 20  # by how much cutting a gap must raise the square of t


class Span(NamedTuple):
    """The numbers of some frames, how far they stand out, and each clip's mean over them."""

    score: float
    frames: np.ndarray
    means: np.ndarray


class _Contrast:
    """Student's t between the classes, for a series summed over any of its steps."""

    def __init__(self, running_sums: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        classes = targets.astype(int)
        means = np.array(
            [np.average(running_sums[classes == c], 0, weights[classes == c]) for c in (0, 1)]
        )
        self.differences = means[1] - means[0]
        within = np.cov(running_sums - means[classes], rowvar=False, aweights=weights)
        self.errors = within * (1 / np.bincount(classes)).sum()
        self.rounding = 1e-12 * (self.errors.max() + self.differences.var()) or 1

    def without(self, steps: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return the size of t for a mask of steps less each range. With no steps, the range's."""
        signs = -np.diff(steps.astype(float), prepend=0, append=0)
        errors, shared = self.errors, self.errors @ signs
        difference = signs @ self.differences - self.differences[stops] + self.differences[starts]
        own = errors[stops, stops] + errors[starts, starts] - 2 * errors[starts, stops]
        variance = signs @ shared - 2 * (shared[stops] - shared[starts]) + own
        return np.abs(difference) / np.sqrt(np.fmax(variance, self.rounding))


def find_spans(
    trajectory: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, fitted: np.ndarray
) -> list[Span]:
    """Return spans that do not overlap, best first, or the whole window if none stands out.

    ``trajectory`` has shape (n_clips, n_frames), and only the ``fitted`` clips choose. A span is
    scored by the t statistic of its mean level or mean deviation, less what the best of so many
    spans of its length reaches by chance, as in a multiscale scan.
    """
    n_frames, n_steps = trajectory.shape[1], min(trajectory.shape[1], _MAX_STEPS)
    cuts = np.linspace(0, n_frames, n_steps + 1).round().astype(int)
    starts, stops = np.triu_indices(len(cuts), 1)
    weights = np.ones(len(targets)) if weights is None else weights
    series = trajectory, np.abs(trajectory - np.median(trajectory[fitted]))
    sums = (np.pad(values[fitted], [(0, 0), (1, 0)]).cumsum(1, float)[:, cuts] for values in series)
    contrasts = [_Contrast(running, targets[fitted], weights[fitted]) for running in sums]
    scores = np.array([c.without(np.zeros(n_steps, bool), starts, stops) for c in contrasts])
    scores -= np.sqrt(2 * np.log(n_steps / (stops - starts)))

    def span(kind: int, number: int, steps: np.ndarray) -> Span:
        frames = np.flatnonzero(steps.repeat(np.diff(cuts)))
        return Span(scores[kind, number], frames, series[kind][:, frames].mean(axis=1))

    spans, least = [], max(_MIN_SCORE, _MIN_SHARE_OF_BEST * scores.max())
    while scores.max() >= least:
        kind, best = divmod(int(scores.argmax()), len(starts))
        steps = np.isin(np.arange(n_steps), np.arange(starts[best], stops[best]))
        spans.append(span(kind, best, _cut_gaps(contrasts[kind], steps)))
        scores[:, (starts < stops[best]) & (starts[best] < stops)] = -np.inf
    whole = n_steps - 1
    return spans or [span(int(scores[:, whole].argmax()), whole, np.ones(n_steps, bool))]


def _cut_gaps(contrast: _Contrast, steps: np.ndarray) -> np.ndarray:
    """Drop the stretches that only dilute a span, as between two separate cues."""
    while True:
        starts, stops = np.triu_indices(len(steps) + 1)  # the first range is empty
        counts = np.append(0, steps.cumsum())
        is_inside = counts[stops] - counts[starts] == stops - starts
        starts, stops = starts[is_inside], stops[is_inside]
        t = contrast.without(steps, starts, stops)
        if t.max() ** 2 <= _GAP_RATIO * t[0] ** 2 + _GAP_MARGIN:
            return steps
        steps[starts[t.argmax()] : stops[t.argmax()]] = False
