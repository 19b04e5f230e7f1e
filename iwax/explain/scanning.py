"""``scan``: where in a long recording the speech is suspect."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from iwax._scoring import sign_of, spoof_scores
from iwax._utils import progress
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, Audio
from iwax.audio.view import as_one_clip
from iwax.classifier import ShiftWarning
from iwax.plots import TimelineDisplay

_BATCH_SIZE = 128


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """Spoof scores along a recording, as :func:`scan` returns them.

    Attributes
    ----------
    times : ndarray of shape (n_windows,)
        The centre of each 4 s window, in seconds.
    spoof_scores : ndarray of shape (n_windows,)
        Each window's log-odds of spoof.
    threshold : float
        The score above which a window is suspect.
    """

    times: np.ndarray
    spoof_scores: np.ndarray
    threshold: float

    @property
    def spans(self) -> np.ndarray:
        """The starts and ends of the suspect stretches in seconds, of shape (n_spans, 2).

        A window stands for the time that is nearer to its centre than to any other's.
        """
        duration = self.times[0] + self.times[-1]
        edges = np.concatenate([[0], (self.times[:-1] + self.times[1:]) / 2, [duration]])
        changes = np.diff(self.spoof_scores > self.threshold, prepend=False, append=False)
        return edges[changes].reshape(-1, 2)

    def plot(self, ax: Axes | None = None) -> TimelineDisplay:
        """Draw the scores and the spans, on ``ax`` or else on a new figure."""
        return TimelineDisplay(**vars(self), spans=self.spans).plot(ax)

    def __repr__(self) -> str:
        spans = ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in self.spans)
        return f"Timeline({len(self.times):,} windows; suspect: {spans or 'none'})"


def scan(model: Any, recording: Any, *, hop: float = 1.0, threshold: float = 0.0) -> Timeline:
    """Score overlapping 4 s windows of a recording. A file is read in pieces, never whole.

    Parameters
    ----------
    model : fitted estimator
        Any that scores audio.
    recording : path or waveform
        Of up to 6 hours.
    hop : float, default=1.0
        Seconds from one window to the next, from 0.01 to 4. The last aligns to the end.
    threshold : float, default=0.0
        The log-odds of spoof above which a window is suspect.

    Returns
    -------
    timeline : Timeline
    """
    if not 0.01 <= hop <= WINDOW_SAMPLES / SAMPLE_RATE:
        raise ValueError(f"hop must be from 0.01 to 4 seconds, got {hop!r}.")
    sign_of(model)  # refuses an unfitted model before any decoding
    audio = as_one_clip(recording)
    windows = iter(progress(_slide(audio.stream(0), round(hop * SAMPLE_RATE)), "Scanning"))
    times, scores = [], []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ShiftWarning)
        while batch := list(islice(windows, _BATCH_SIZE)):
            times += [(first + len(window) / 2) / SAMPLE_RATE for first, window in batch]
            clips = Audio([window for _, window in batch]).with_filters(*audio.filters)
            scores.append(spoof_scores(model, clips))
    for warning in {one.category: one.message for one in caught}.values():  # each kind once
        warnings.warn(warning, stacklevel=2)
    return Timeline(np.array(times), np.concatenate(scores), threshold)


def _slide(pieces: Iterator[np.ndarray], hop: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each window with its first sample's number, keeping only what later ones need."""
    held, n_dropped, first = np.empty(0, np.float32), 0, 0
    for piece in pieces:
        n_dropped += max(0, len(held) - WINDOW_SAMPLES)
        held = np.concatenate([held[-WINDOW_SAMPLES:], piece])
        while first + WINDOW_SAMPLES <= n_dropped + len(held):
            yield first, held[first - n_dropped :][:WINDOW_SAMPLES].copy()  # frees the rest
            first += hop
    last = max(0, n_dropped + len(held) - WINDOW_SAMPLES)
    if last > first - hop:
        yield last, held[-WINDOW_SAMPLES:]
