"""The scores of windows, and the one way to combine them into the scores of clips."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from iwax.audio import SAMPLE_RATE

_TEMPERATURES = np.geomspace(1, 8, 13)
_N_RECORDINGS, _LENGTHS = 2000, np.array([3, 10, 30, 100])  # in windows


@dataclass(frozen=True, eq=False)
class Assessment:
    """What a detector made of some clips, window by window.

    Attributes
    ----------
    scores : ndarray of shape (n_clips,)
        Each clip's log-odds, or 0 if none of its windows counts.
    shift_scores : ndarray of shape (n_clips,) or None
        How unlike the training clips the windows that made each score are. Above 1 is unlike.
    places : structured ndarray of shape (n_windows,)
        Each window's clip, as its ``row``, and its ``start`` and ``end`` in samples, in order.
    window_scores : ndarray of shape (n_windows,)
        Each window's log-odds.
    window_shift_scores : ndarray of shape (n_windows,) or None
        Each window's distance from the training clips.
    votes : ndarray of shape (n_windows,)
        Whether each window counts. One without speech does not, if the model was fitted on speech.
    frame_evidence : ndarray of shape (n_windows, n_frames) or None
        Each frame's log-likelihood ratio of spoof, if a frame head was asked for it.
    """

    scores: np.ndarray
    shift_scores: np.ndarray | None
    places: np.ndarray
    window_scores: np.ndarray
    window_shift_scores: np.ndarray | None
    votes: np.ndarray
    frame_evidence: np.ndarray | None = None

    @classmethod
    def combine(
        cls,
        places: np.ndarray,
        log_odds: np.ndarray,
        distances: np.ndarray | None,
        sign: int,
        votes: np.ndarray | None = None,
        temperature: float = 1.0,
    ) -> Self:
        r"""Give each clip a soft maximum of its voters' spoof log-odds, ``s = sign * log_odds``.

        It is :math:`T \log \operatorname{mean} \exp(s / T)`, for the temperature :math:`T`. A mean
        would hide a spoofed passage, and a maximum would accuse every long recording.
        """
        rows, firsts = places["row"], np.unique(places["row"], return_index=True)[1]
        votes = np.ones(len(rows), bool) if votes is None else votes
        has_speech = np.logical_or.reduceat(votes, firsts)
        counted = votes | ~has_speech[rows]  # a clip without voters still has a shift score
        evidence = np.where(counted, sign * log_odds / temperature, -np.inf)
        totals = np.logaddexp.reduceat(evidence, firsts)
        scores = sign * temperature * (totals - np.log(np.bincount(rows, counted)))
        shares = np.exp(evidence - totals[rows])
        shift = None if distances is None else np.bincount(rows, shares * distances)
        return cls(np.where(has_speech, scores, 0), shift, places, log_odds, distances, votes)

    @property
    def has_speech(self) -> np.ndarray:
        """Whether any window of each clip counts, of shape (n_clips,)."""
        return np.bincount(self.places["row"], self.votes) > 0

    @property
    def times(self) -> np.ndarray:
        """The centre of each window, in seconds from its clip's start."""
        return (self.places["start"] + self.places["end"]) / 2 / SAMPLE_RATE

    def of_clip(self, row: int) -> Self:
        """Return the assessment of one of the clips."""
        is_own = self.places["row"] == row
        rows = {"scores": [row], "shift_scores": [row]}
        parts = {
            name: values[rows.get(name, is_own)]
            for name, values in vars(self).items()
            if values is not None
        }
        parts["places"]["row"] = 0
        return replace(self, **parts)

    def rescaled(self, slope: float, offset: float) -> Self:
        """Return the same on another scale of log-odds."""
        scores, window_scores = (slope * s + offset for s in (self.scores, self.window_scores))
        return replace(
            self, scores=np.where(self.has_speech, scores, 0), window_scores=window_scores
        )


def fit_temperatures(log_odds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the temperature for ``classes_[0]`` as the spoof class, and then for ``classes_[1]``.

    The arguments are of held-out clips. Each is the lowest temperature at which long recordings,
    put together from the genuine ones at random, are accused no more often than single windows.
    """
    return np.array(
        [_lowest_safe_temperature(-log_odds[targets]), _lowest_safe_temperature(log_odds[~targets])]
    )


def _lowest_safe_temperature(genuine: np.ndarray) -> float:
    if not (genuine > 0).any():
        return 1.0
    draws = np.random.default_rng(0).choice(genuine, (_N_RECORDINGS, _LENGTHS[-1]))
    for temperature in _TEMPERATURES:
        totals = np.logaddexp.accumulate(draws / temperature, axis=1)[:, _LENGTHS - 1]
        if (totals > np.log(_LENGTHS)).mean(axis=0).max() <= np.mean(genuine > 0):
            break
    return float(temperature)
