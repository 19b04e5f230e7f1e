"""``fit_thresholds``: calibrate a model on held-out clips, and give it thresholds."""

import copy

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_consistent_length

from iwax._labels import BONAFIDE, SPOOF, label_meaning
from iwax._steps import sign_of, spoof_label_of
from iwax.audio import as_audio
from iwax.calibration import LLRCalibrator
from iwax.detection import unwrap
from iwax.metrics.inputs import encode
from iwax.screening.thresholds import FALSE_ACCUSATIONS, MISSES, check_rates, choose_thresholds


def fit_thresholds(
    model: BaseEstimator,
    X: object,
    y: ArrayLike,
    *,
    false_accusations: float = FALSE_ACCUSATIONS,
    misses: float = MISSES,
) -> LLRCalibrator:
    """Give a model the two thresholds that :func:`~iwax.screen` needs, from labelled clips.

    Parameters
    ----------
    model : fitted estimator
        Any that scores audio. It is not changed. Unless it is a calibrator already, it is
        calibrated on the same clips.
    X : audio of n_clips
        Clips that the model was not fitted on, like those that you will screen. The default rates
        need 33 genuine clips and 16 spoofs. Those without speech are left out.
    y : array-like of shape (n_clips,)
        The model's own labels, or words such as "bonafide" and "spoof".
    false_accusations : float, default=0.03
        The share of genuine clips that may be called spoof.
    misses : float, default=0.06
        The share of spoofs that may be called bona fide.

    Returns
    -------
    calibrated : LLRCalibrator
        Its ``thresholds_`` are what :func:`choose_thresholds` gives. ``iwax.save`` keeps them.

    Warns
    -----
    UserWarning
        If the clips are too few to support a rate.

    Examples
    --------
    >>> model = fit_thresholds(model, dev.paths, dev.labels)  # doctest: +SKIP
    """
    check_rates(false_accusations, misses)
    audio, labels, sign = as_audio(X), _as_words(model, y), sign_of(model)
    check_consistent_length(audio, labels)
    found = unwrap(model).assess(audio)
    kept = found.has_speech
    scores, labels = found.scores[kept], labels[kept]
    shifts = None if found.shift_scores is None else found.shift_scores[kept]
    if missing := {BONAFIDE, SPOOF} - set(labels):
        raise ValueError(f"No {min(missing)} clip holds speech. Give clips of both classes.")

    if isinstance(model, LLRCalibrator):
        calibrated = copy.copy(model)
    else:
        # Fitting on the scores, and adding the model afterwards, saves a second pass.
        classes = model.classes_
        own_labels = classes[((labels == SPOOF) == (sign > 0)).astype(int)]
        calibrated = LLRCalibrator(pos_label=classes[1], spoof_label=spoof_label_of(model))
        calibrated.fit(sign * scores, own_labels)
        scores = sign * calibrated.decision_function(sign * scores)
        calibrated.set_params(estimator=model, pos_label=None, spoof_label=None)
    calibrated.thresholds_ = choose_thresholds(
        labels, scores, shifts, false_accusations=false_accusations, misses=misses
    )
    return calibrated


def _as_words(model: BaseEstimator, y: ArrayLike) -> np.ndarray:
    """Return "bonafide" or "spoof" for each label."""
    meanings = [BONAFIDE, SPOOF][:: sign_of(model)]
    own = dict(zip(model.classes_.tolist(), meanings, strict=True))
    codes, labels = encode(y, "y")
    words = [own.get(label) or label_meaning(label) for label in labels]
    if None in words:
        raise ValueError(
            f"y holds the label {labels[words.index(None)]!r}. Use the model's classes, "
            f"{list(own)}, or 'bonafide' and 'spoof'."
        )
    return np.array(words)[codes]
