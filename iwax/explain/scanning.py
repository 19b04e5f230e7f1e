"""``scan``: where in a long recording the speech is suspect."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES
from iwax.audio.view import as_one_clip
from iwax.detection import shift, unwrap
from iwax.plots import TimelineDisplay


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """Spoof scores along a recording, as :func:`scan` returns them.

    Attributes
    ----------
    times : ndarray of shape (n_windows,)
        The centre of each 4 s window, in seconds.
    spoof_scores : ndarray of shape (n_windows,)
        Each window's log-odds of spoof, or 0 where it has too little speech to count.
    threshold : float
        The score above which a window is suspect.
    has_speech : ndarray of shape (n_windows,)
        Whether each window counts. Only those that do can be suspect.
    """

    times: np.ndarray
    spoof_scores: np.ndarray
    threshold: float
    has_speech: np.ndarray | bool = True

    @property
    def spans(self) -> np.ndarray:
        """The starts and ends of the suspect stretches in seconds, of shape (n_spans, 2).

        A window stands for the time that is nearer to its centre than to any other's.
        """
        duration = self.times[0] + self.times[-1]
        edges = np.concatenate([[0], (self.times[:-1] + self.times[1:]) / 2, [duration]])
        is_suspect = (self.spoof_scores > self.threshold) & self.has_speech
        changes = np.diff(is_suspect, prepend=False, append=False)
        return edges[changes].reshape(-1, 2)

    def plot(self, ax: Axes | None = None) -> TimelineDisplay:
        """Draw the scores and the spans, on ``ax`` or else on a new figure."""
        scores = np.where(self.has_speech, self.spoof_scores, np.nan)  # a gap in the line
        return TimelineDisplay(
            times=self.times, spoof_scores=scores, spans=self.spans, threshold=self.threshold
        ).plot(ax)

    def __repr__(self) -> str:
        spans = ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in self.spans)
        return f"Timeline({len(self.times):,} windows; suspect: {spans or 'none'})"


def scan(
    model: Any, recording: Any, *, hop: float = 1.0, threshold: float | None = None
) -> Timeline:
    """Score overlapping 4 s windows of a recording. A file is read in pieces, never whole.

    Parameters
    ----------
    model : fitted estimator
        Any that scores audio.
    recording : path or waveform
        Of up to 6 hours.
    hop : float, default=1.0
        Seconds from one window to the next, from 0.01 to 4. The last aligns to the end.
    threshold : float, default=None
        The log-odds of spoof above which a window is suspect. By default where ``predict``
        changes its answer: 0, or a calibrator's threshold.

    Returns
    -------
    timeline : Timeline
    """
    if not 0.01 <= hop <= WINDOW_SAMPLES / SAMPLE_RATE:
        raise ValueError(f"hop must be from 0.01 to 4 seconds, got {hop!r}.")
    parts, audio = unwrap(model), as_one_clip(recording)
    windows = parts.assess(audio, hop=round(hop * SAMPLE_RATE))
    shift.warn_of_windows(windows.window_shift_scores, audio.name(0))
    threshold = parts.threshold if threshold is None else threshold
    scores = np.where(windows.votes, windows.window_scores, 0)
    return Timeline(windows.times, scores, threshold, windows.votes)
