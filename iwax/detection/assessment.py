"""The scores of windows, and the one way to combine them into the scores of clips."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from iwax.audio import SAMPLE_RATE


@dataclass(frozen=True, eq=False)
class Assessment:
    """What a detector made of some clips, window by window.

    Attributes
    ----------
    scores : ndarray of shape (n_clips,)
        Each clip's log-odds.
    shift_scores : ndarray of shape (n_clips,) or None
        How unlike the training clips the windows that made each score are. Above 1 is unlike.
    places : structured ndarray of shape (n_windows,)
        Each window's clip, as its ``row``, and its ``start`` and ``end`` in samples, in order.
    window_scores : ndarray of shape (n_windows,)
        Each window's log-odds.
    window_shift_scores : ndarray of shape (n_windows,) or None
        Each window's distance from the training clips.
    """

    scores: np.ndarray
    shift_scores: np.ndarray | None
    places: np.ndarray
    window_scores: np.ndarray
    window_shift_scores: np.ndarray | None

    @classmethod
    def combine(
        cls, places: np.ndarray, log_odds: np.ndarray, distances: np.ndarray | None, sign: int
    ) -> Self:
        """Give each clip the log-mean-exp of its windows' spoof log-odds, ``sign * log_odds``.

        A mean would hide a splice, and a maximum would flag every long recording.
        """
        rows, evidence = places["row"], sign * log_odds
        _, firsts, counts = np.unique(rows, return_index=True, return_counts=True)
        totals = np.logaddexp.reduceat(evidence, firsts)
        shares = np.exp(evidence - totals[rows])
        shift = None if distances is None else np.bincount(rows, shares * distances)
        return cls(sign * (totals - np.log(counts)), shift, places, log_odds, distances)

    @property
    def times(self) -> np.ndarray:
        """The centre of each window, in seconds from its clip's start."""
        return (self.places["start"] + self.places["end"]) / 2 / SAMPLE_RATE

    def rescaled(self, slope: float, offset: float) -> Self:
        """Return the same on another scale of log-odds."""
        scores, window_scores = (slope * s + offset for s in (self.scores, self.window_scores))
        return replace(self, scores=scores, window_scores=window_scores)
