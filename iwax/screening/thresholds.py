"""Two thresholds for stated error rates, and the rule that turns scores into verdicts."""

import math
import warnings
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from iwax._labels import BONAFIDE, SPOOF
from iwax._utils import check_scores
from iwax.audio.speech import MIN_SPEECH_SECONDS
from iwax.metrics.inputs import orient

INCONCLUSIVE, NO_SPEECH, UNREADABLE = "inconclusive", "no_speech", "unreadable"
VERDICTS = (SPOOF, INCONCLUSIVE, BONAFIDE, NO_SPEECH, UNREADABLE)
FALSE_ACCUSATIONS, MISSES = 0.03, 0.06
ENOUGH_SPEECH_SECONDS = 0.5

_LEAST_EVIDENCE = math.log(2)  # odds of two to one
_SHIFT_QUANTILE, _SHIFT_MARGIN = 0.95, 1.1


class Thresholds(TypedDict):
    """Where verdicts change, and how that did on held-out clips. It is a plain dict.

    Attributes
    ----------
    spoof_above, bonafide_below : float
        In log-odds of spoof. A score between them is inconclusive.
    unfamiliar_above : float
        The shift score past which no verdict is given.
    stated_false_accusations, stated_misses : float
        The shares of genuine clips that may be called spoof, and of spoofs called bona fide.
    false_accusations, misses : float
        The same shares, as measured on the held-out clips.
    decided : float
        The share of those clips that got either verdict.
    n_bonafide, n_spoof : int
        How many there were of each class.
    has_enough_clips : bool
        Whether that many can support the stated rates.
    """

    spoof_above: float
    bonafide_below: float
    unfamiliar_above: float
    stated_false_accusations: float
    stated_misses: float
    false_accusations: float
    misses: float
    decided: float
    n_bonafide: int
    n_spoof: int
    has_enough_clips: bool


def choose_thresholds(
    y_true: ArrayLike,
    spoof_scores: ArrayLike,
    shift_scores: ArrayLike | None = None,
    *,
    false_accusations: float = FALSE_ACCUSATIONS,
    misses: float = MISSES,
) -> Thresholds:
    """Choose thresholds from the scores of held-out clips.

    For a rate r and n clips of a class, the threshold is the k-th worst score, with
    k = floor(r (n + 1)). A new clip of the same kind then passes it with a probability of at most
    r. If k is 0, it is the worst score or a likelihood ratio of 1 / r, whichever is stricter.
    Each verdict also needs odds of two to one, so the thresholds never cross.

    Parameters
    ----------
    y_true : array-like of shape (n_clips,)
        "bonafide" or "spoof" for each clip.
    spoof_scores : array-like of shape (n_clips,)
        Calibrated log-odds of spoof, from models that were not fitted on these clips.
    shift_scores : array-like of shape (n_clips,), default=None
        Audio is unfamiliar once it lies a tenth beyond both 1 and their 95th percentile.
    false_accusations : float, default=0.03
        The share of genuine clips that may be called spoof.
    misses : float, default=0.06
        The share of spoofs that may be called bona fide.

    Returns
    -------
    thresholds : Thresholds
        :func:`~iwax.screen` reads them from a calibrator's ``thresholds_``.

    Warns
    -----
    UserWarning
        If the clips are too few to support a rate.

    Examples
    --------
    >>> labels = np.repeat(["bonafide", "spoof"], 100)
    >>> scores = np.append(np.linspace(-8, 2, 100), np.linspace(-2, 8, 100))
    >>> thresholds = choose_thresholds(labels, scores)
    >>> round(thresholds["bonafide_below"], 1), round(thresholds["spoof_above"], 1)
    (-1.5, 1.8)
    """
    check_rates(false_accusations, misses)
    is_bonafide, negated = orient(y_true, spoof_scores, SPOOF)
    scores = -negated
    genuine, spoofed = scores[is_bonafide], scores[~is_bonafide]
    thresholds = default_thresholds(false_accusations, misses)
    thresholds["spoof_above"] = _upper_limit(genuine, false_accusations)
    thresholds["bonafide_below"] = -_upper_limit(-spoofed, misses)
    if shift_scores is not None:
        shifts = check_scores(shift_scores, len(scores), "shift_scores")
        thresholds["unfamiliar_above"] *= max(1.0, float(np.quantile(shifts, _SHIFT_QUANTILE)))

    needed = _clips_needed(false_accusations), _clips_needed(misses)
    thresholds["has_enough_clips"] = len(genuine) >= needed[0] and len(spoofed) >= needed[1]
    if not thresholds["has_enough_clips"]:
        warnings.warn(
            f"{len(genuine)} genuine and {len(spoofed)} spoofed clips are too few to support these "
            f"error rates, which need {needed[0]} and {needed[1]}. The thresholds ask for strong "
            "evidence instead, so more verdicts will be inconclusive.",
            stacklevel=3,  # the caller of fit_thresholds
        )

    verdicts = decide(scores, shift_scores, None, thresholds)
    thresholds["false_accusations"] = float(np.mean(verdicts[is_bonafide] == SPOOF))
    thresholds["misses"] = float(np.mean(verdicts[~is_bonafide] == BONAFIDE))
    thresholds["decided"] = float(np.mean(verdicts != INCONCLUSIVE))
    thresholds["n_bonafide"], thresholds["n_spoof"] = len(genuine), len(spoofed)
    return thresholds


def default_thresholds(
    false_accusations: float = FALSE_ACCUSATIONS, misses: float = MISSES
) -> Thresholds:
    """Return thresholds that rest on no clips. They keep the rates if the scores are calibrated."""
    return Thresholds(
        spoof_above=-math.log(false_accusations),
        bonafide_below=math.log(misses),
        unfamiliar_above=_SHIFT_MARGIN,
        stated_false_accusations=float(false_accusations),
        stated_misses=float(misses),
        false_accusations=math.nan,
        misses=math.nan,
        decided=math.nan,
        n_bonafide=0,
        n_spoof=0,
        has_enough_clips=False,
    )


def decide(
    spoof_scores: ArrayLike,
    shift_scores: ArrayLike | None,
    speech_seconds: ArrayLike | None,
    thresholds: Thresholds,
) -> np.ndarray:
    """Return the verdict that :func:`~iwax.screen` gives a clip with these numbers.

    Parameters
    ----------
    spoof_scores : array-like of shape (n_clips,)
        Calibrated log-odds of spoof.
    shift_scores : array-like of shape (n_clips,) or None
        How unlike the training clips each is. With None, all are familiar.
    speech_seconds : array-like of shape (n_clips,) or None
        Under 0.25 s is no speech, and under 0.5 s is too little. With None, all have enough.
    thresholds : Thresholds
        As :func:`choose_thresholds` returns them.

    Returns
    -------
    verdicts : ndarray of shape (n_clips,)
        "bonafide", "spoof", "inconclusive" or "no_speech".
    """
    scores = check_scores(spoof_scores, np.size(spoof_scores), "spoof_scores")
    verdicts = np.full(len(scores), INCONCLUSIVE)
    verdicts[scores < thresholds["bonafide_below"]] = BONAFIDE
    verdicts[scores > thresholds["spoof_above"]] = SPOOF
    if shift_scores is not None:
        shifts = check_scores(shift_scores, len(scores), "shift_scores")
        verdicts[shifts > thresholds["unfamiliar_above"]] = INCONCLUSIVE
    if speech_seconds is not None:
        seconds = check_scores(speech_seconds, len(scores), "speech_seconds")
        verdicts[seconds < ENOUGH_SPEECH_SECONDS] = INCONCLUSIVE
        verdicts[seconds < MIN_SPEECH_SECONDS] = NO_SPEECH
    return verdicts


def check_rates(false_accusations: float, misses: float) -> None:
    """Raise unless both are shares that a threshold can keep."""
    for name, rate in {"false_accusations": false_accusations, "misses": misses}.items():
        if not 0 < rate < 0.5:
            raise ValueError(f"{name} must be a share above 0 and below 0.5, got {rate!r}.")


def _clips_needed(rate: float) -> int:
    return math.ceil(1 / rate) - 1


def _upper_limit(scores: np.ndarray, rate: float) -> float:
    """Return a score that a new clip of this class exceeds with a probability of at most rate."""
    if len(scores) < _clips_needed(rate):
        # By Markov's inequality, a true likelihood ratio exceeds 1 / rate no more often than that.
        return max(float(scores.max()), -math.log(rate))
    rank = max(1, math.floor(rate * (len(scores) + 1)))
    return max(float(np.sort(scores)[-rank]), _LEAST_EVIDENCE)
