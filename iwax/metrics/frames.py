"""How well spoofed passages are located in time."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from iwax._utils import check_scores, check_spans, edges_around, is_inside
from iwax.metrics.curve import Curve

_STEP_SECONDS = 0.01


class ScoresOverTime(Protocol):
    """What is read of a :class:`~iwax.explain.Timeline`."""

    @property
    def times(self) -> np.ndarray:
        """The centre of each frame, in seconds."""

    @property
    def spoof_scores(self) -> np.ndarray:
        """Each frame's score."""

    @property
    def has_speech(self) -> np.ndarray | bool:
        """Whether each frame was scored."""


def frame_eer(
    spans: Sequence[ArrayLike], timelines: Sequence[ScoresOverTime], *, resolution: float = 0.16
) -> float:
    """Return the equal error rate over the frames of some recordings, pooled.

    As in PartialSpoof, a frame is spoofed if any part of it is, it gets the highest score of its
    parts, and an incomplete last frame is dropped. Parts without speech have no score, and are
    left out.

    Parameters
    ----------
    spans : sequence of n_recordings array-likes of shape (n_spans, 2)
        The true starts and ends of the spoofed passages, in seconds.
    timelines : sequence of n_recordings Timelines
        What :func:`~iwax.explain.scan` gave, or a :class:`~iwax.explain.Timeline` of other scores.
    resolution : float, default=0.16
        The length of a frame in seconds, a multiple of 0.01.

    Returns
    -------
    eer : float
        A fraction: 0 is perfect and 0.5 is chance.

    Examples
    --------
    >>> from iwax.explain import Timeline
    >>> timeline = Timeline(np.arange(4) + 0.5, np.array([-2, 3, -1, 1]), threshold=0)
    >>> frame_eer([[(1, 3)]], [timeline], resolution=1)
    0.5
    """
    n_steps = np.rint(resolution / _STEP_SECONDS)
    if not (n_steps >= 1 and np.isclose(n_steps * _STEP_SECONDS, resolution)):
        raise ValueError(f"resolution must be a multiple of 0.01 seconds, got {resolution!r}.")
    if len(spans) != len(timelines) or not len(spans):
        raise ValueError(
            f"spans is of {len(spans)} recordings and timelines of {len(timelines)}. Give a list "
            "of spans for each timeline, empty for a genuine recording."
        )
    frames = [
        _coarsen(check_spans(own, f"spans[{row}]"), timeline, int(n_steps))
        for row, (own, timeline) in enumerate(zip(spans, timelines, strict=True))
    ]
    is_spoof, scores = map(np.concatenate, zip(*frames, strict=True))
    if is_spoof.all() or not is_spoof.any():
        raise ValueError("An EER needs both spoofed and genuine frames with speech. Check spans.")
    return Curve([scores[is_spoof], scores[~is_spoof]]).equal_error().rate


def _coarsen(
    spans: np.ndarray, timeline: ScoresOverTime, n_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the label and score of each frame that has speech."""
    times = np.asarray(timeline.times)
    scores = check_scores(timeline.spoof_scores, len(times), "spoof_scores")
    edges = edges_around(times, times[0] + times[-1])
    n_frames = round(edges[-1] / _STEP_SECONDS) // n_steps
    steps = (np.arange(n_frames * n_steps).reshape(-1, n_steps) + 0.5) * _STEP_SECONDS
    nearest = np.searchsorted(edges[1:-1], steps)
    has_speech = np.broadcast_to(timeline.has_speech, times.shape)[nearest]
    is_spoof = (is_inside(steps, spans) & has_speech).any(axis=1)
    highest = np.where(has_speech, scores[nearest], -np.inf).max(axis=1)
    is_scored = has_speech.any(axis=1)
    return is_spoof[is_scored], highest[is_scored]
