"""Error rates."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def equal_error_rate(y_true: ArrayLike, y_score: ArrayLike, *, pos_label: Any) -> float:
    """Return the error rate at the threshold where misses and false accepts are closest.

    This is ASVspoof's rule: the mean of the two rates, without interpolation. A threshold
    never separates equal scores.

    Parameters
    ----------
    y_true : array-like of shape (n_clips,)
        Two labels of any kind.
    y_score : array-like of shape (n_clips,)
        Finite scores.
    pos_label : label
        The class that high scores mean. For ``decision_function`` it is ``classes_[1]``.

    Returns
    -------
    eer : float
        A fraction: 0 is perfect, 0.5 is chance and 1 is perfectly inverted.

    Examples
    --------
    >>> labels = ["bonafide", "bonafide", "spoof", "spoof"]
    >>> equal_error_rate(labels, [-2.0, 0.5, 0.1, 3.0], pos_label="spoof")
    0.5
    """
    labels, scores = np.asarray(y_true), np.asarray(y_score, np.float64)
    if labels.ndim != 1 or labels.shape != scores.shape:
        raise ValueError(
            f"y_true and y_score must both have shape (n_clips,), got {labels.shape} and "
            f"{scores.shape}. Of probabilities, pass the column of pos_label."
        )
    if not np.isfinite(scores).all():
        raise ValueError("y_score holds NaN or infinite scores. Score those clips again.")
    classes = np.unique(labels).tolist()
    if len(classes) != 2 or pos_label not in classes:
        raise ValueError(
            f"y_true must hold two classes, with pos_label={pos_label!r} as one. "
            f"It holds {classes[:5]}."
        )
    positive, negative = np.sort(scores[labels == pos_label]), np.sort(scores[labels != pos_label])
    thresholds = np.append(-np.inf, np.unique(scores))
    miss = positive.searchsorted(thresholds, "right") / len(positive)
    false_accept = (len(negative) - negative.searchsorted(thresholds, "right")) / len(negative)
    closest = np.abs(miss - false_accept).argmin()
    return float(miss[closest] + false_accept[closest]) / 2


def eer_scorer(estimator: Any, X: Any, y_true: ArrayLike) -> float:
    """Score a fitted classifier by minus its EER, for ``scoring=`` in scikit-learn.

    The estimator says which class its scores mean, so labels of any kind are safe.

    Parameters
    ----------
    estimator : fitted classifier
        With ``decision_function`` or ``predict_proba``.
    X : input of n_clips
        Whatever the estimator takes.
    y_true : array-like of shape (n_clips,)
        The labels.

    Returns
    -------
    score : float
        Minus the EER, since scikit-learn takes greater as better.
    """
    if hasattr(estimator, "decision_function"):
        scores = estimator.decision_function(X)
    else:
        scores = estimator.predict_proba(X)[:, 1]
    return -equal_error_rate(y_true, scores, pos_label=estimator.classes_[1])
