"""Metrics of a countermeasure: bona fide against spoof."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iwax.metrics.costs import Costs, as_costs
from iwax.metrics.curve import Curve, Ties
from iwax.metrics.inputs import encode, orient, two_classes


class DETCurve(NamedTuple):
    """Error rates when the scores above each threshold are accepted as bona fide."""

    thresholds: np.ndarray
    miss: np.ndarray
    false_accept: np.ndarray


def equal_error_rate(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any,
    interpolate: bool = False,
    ties: Ties = "correct",
) -> float:
    """Return the mean of the two error rates at the threshold where they are closest.

    It warns when tied scores keep the two rates far apart.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        Two labels of any kind.
    y_score : array-like of shape (n_trials,)
        Finite scores.
    pos_label : label
        The class that high scores mean. For ``decision_function`` it is ``classes_[1]``.
    interpolate : bool, default=False
        Join the curve's points by straight lines, as SASV 2022 does. ASVspoof does not.
    ties : {"correct", "official"}, default="correct"
        "official" lets a threshold part equal scores, as the ASVspoof scorers do. Constant
        scores then give 1, not 0.5. Without ties the two agree.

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
    curve = Curve(two_classes(y_true, y_score, pos_label, symmetric=True), ties)
    point = curve.equal_error(warn=not interpolate)
    return point.interpolated if interpolate else point.rate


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
    return -equal_error_rate(y_true, scores_of(estimator, X), pos_label=estimator.classes_[1])


def scores_of(estimator: Any, X: Any) -> np.ndarray:
    """Return a classifier's scores, which are higher for its ``classes_[1]``."""
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(X)
    return estimator.predict_proba(X)[:, 1]


def det_curve(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any,
    spoof_label: Any = None,
    ties: Ties = "correct",
) -> DETCurve:
    """Return the detection error trade-off, from accepting everything to rejecting everything.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        Two labels of any kind.
    y_score : array-like of shape (n_trials,)
        Finite scores.
    pos_label : label
        The class that high scores mean.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.
    ties : {"correct", "official"}, default="correct"
        Whether a threshold may part equal scores, as it does in the official scorers.

    Returns
    -------
    curve : DETCurve
        Arrays of shape (n_points,). If ``pos_label`` is the spoof class, the thresholds apply
        to minus the scores.
    """
    curve = Curve(two_classes(y_true, y_score, pos_label, spoof_label), ties)
    return DETCurve(curve.thresholds, curve.miss, curve.false_accept)


def min_dcf(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any,
    spoof_label: Any = None,
    costs: str | Costs = "asvspoof5",
) -> float:
    """Return the normalised detection cost at the best threshold.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        Two labels of any kind.
    y_score : array-like of shape (n_trials,)
        Finite scores.
    pos_label : label
        The class that high scores mean.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.
    costs : str or Costs, default="asvspoof5"
        A name in :data:`COSTS`, or your own.

    Returns
    -------
    cost : float
        0 is perfect, and 1 is no better than a constant answer.
    """
    curve = Curve(two_classes(y_true, y_score, pos_label, spoof_label))
    return _least_cost(curve.miss, curve.false_accept, as_costs(costs))


def act_dcf(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any,
    spoof_label: Any = None,
    costs: str | Costs = "asvspoof5",
) -> float:
    """Return the normalised detection cost of trusting the scores as log-likelihood ratios.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        Two labels of any kind.
    y_score : array-like of shape (n_trials,)
        Log-likelihood ratios, in natural logarithms.
    pos_label : label
        The class that high scores mean.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.
    costs : str or Costs, default="asvspoof5"
        A name in :data:`COSTS`, or your own.

    Returns
    -------
    cost : float
        At least :func:`min_dcf`. The gap is the price of poor calibration, and has no bound.
    """
    return _actual_cost(*two_classes(y_true, y_score, pos_label, spoof_label), as_costs(costs))


def cllr(y_true: ArrayLike, y_score: ArrayLike, *, pos_label: Any) -> float:
    """Return the cross-entropy of log-likelihood ratios, with both classes weighted alike.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        Two labels of any kind.
    y_score : array-like of shape (n_trials,)
        Log-likelihood ratios, in natural logarithms.
    pos_label : label
        The class that high scores mean.

    Returns
    -------
    cllr : float
        In bits. 0 is perfect, and 1 is what scores of 0 give.
    """
    return _cllr(*two_classes(y_true, y_score, pos_label, symmetric=True))


def countermeasure_metrics(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any,
    spoof_label: Any = None,
    costs: str | Costs = "asvspoof5",
    ties: Ties = "correct",
) -> dict[str, float]:
    """Return all the metrics of ASVspoof 5 track 1 from one curve.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        Two labels of any kind.
    y_score : array-like of shape (n_trials,)
        Finite scores. ``act_dcf`` and ``cllr`` take them for natural-log likelihood ratios.
    pos_label : label
        The class that high scores mean.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.
    costs : str or Costs, default="asvspoof5"
        A name in :data:`COSTS`, or your own.
    ties : {"correct", "official"}, default="correct"
        Whether a threshold may part equal scores, as it does in the official scorers.

    Returns
    -------
    metrics : dict
        ``eer``, ``eer_interp``, ``min_dcf``, ``act_dcf`` and ``cllr``. Also the EER's point:
        ``eer_miss``, ``eer_false_accept`` and ``eer_threshold``, as in :func:`det_curve`.
    """
    curve = Curve(two_classes(y_true, y_score, pos_label, spoof_label), ties)
    return summarize(curve, as_costs(costs))


def eer_by_attack(
    y_true: ArrayLike,
    y_score: ArrayLike,
    attacks: ArrayLike,
    *,
    pos_label: Any,
    spoof_label: Any = None,
    ties: Ties = "correct",
) -> pd.DataFrame:
    """Return the EER of each attack's spoofs against all bona fide trials.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        Two labels of any kind.
    y_score : array-like of shape (n_trials,)
        Finite scores.
    attacks : array-like of shape (n_trials,)
        Any property of the spoofs. It is ignored for bona fide trials.
    pos_label : label
        The class that high scores mean.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.
    ties : {"correct", "official"}, default="correct"
        Whether a threshold may part equal scores, as it does in the official scorers.

    Returns
    -------
    table : DataFrame
        ``eer``, ``n_bonafide`` and ``n_spoof``, by attack.
    """
    is_bonafide, scores = orient(y_true, y_score, pos_label, spoof_label)
    bonafide = np.sort(scores[is_bonafide])
    groups = _group(attacks, ~is_bonafide, "attacks")
    return _eer_table({name: (bonafide, scores[rows]) for name, rows in groups.items()}, ties)


def eer_by_condition(
    y_true: ArrayLike,
    y_score: ArrayLike,
    conditions: ArrayLike,
    *,
    pos_label: Any,
    spoof_label: Any = None,
    ties: Ties = "correct",
) -> pd.DataFrame:
    """Return the EER within each condition, such as a codec or a speaker.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        Two labels of any kind.
    y_score : array-like of shape (n_trials,)
        Finite scores.
    conditions : array-like of shape (n_trials,)
        A property that both classes have.
    pos_label : label
        The class that high scores mean.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.
    ties : {"correct", "official"}, default="correct"
        Whether a threshold may part equal scores, as it does in the official scorers.

    Returns
    -------
    table : DataFrame
        ``eer``, ``n_bonafide`` and ``n_spoof``, by condition. One that lacks a class has NaN.
    """
    is_bonafide, scores = orient(y_true, y_score, pos_label, spoof_label)
    classes = {
        name: (scores[rows][is_bonafide[rows]], scores[rows][~is_bonafide[rows]])
        for name, rows in _group(conditions, np.ones(len(scores), bool), "conditions").items()
    }
    table = _eer_table(classes, ties)
    if table["eer"].isna().all():
        raise ValueError("No condition has both classes. If they are attacks, use eer_by_attack.")
    return table


def summarize(curve: Curve, costs: Costs) -> dict[str, float]:
    """Return the track 1 metrics of a two-class curve."""
    point, (bonafide, spoof) = curve.equal_error(), curve.classes
    return {
        "eer": point.rate,
        "eer_interp": point.interpolated,
        "eer_threshold": point.threshold,
        "eer_miss": point.miss,
        "eer_false_accept": point.false_accept,
        "min_dcf": _least_cost(curve.miss, curve.false_accept, costs),
        "act_dcf": _actual_cost(bonafide, spoof, costs),
        "cllr": _cllr(bonafide, spoof),
    }


def _least_cost(miss: Any, false_accept: Any, costs: Costs) -> float:
    weights = costs.clip_weights
    return float(np.min(weights[0] * miss + weights[1] * false_accept)) / min(weights)


def _actual_cost(bonafide: np.ndarray, spoof: np.ndarray, costs: Costs) -> float:
    return _least_cost(
        np.mean(bonafide < costs.threshold), np.mean(spoof >= costs.threshold), costs
    )


def _cllr(bonafide: np.ndarray, spoof: np.ndarray) -> float:
    # Sorted, so that not even the last digit depends on the order of the rows.
    losses = [np.logaddexp(0, np.sort(signed)).mean() for signed in (-bonafide, spoof)]
    return float(sum(losses) / (2 * np.log(2)))


def _group(values: ArrayLike, among: np.ndarray, name: str) -> dict[Any, np.ndarray]:
    """Return the rows of each distinct value, of those in the mask ``among``."""
    column = np.asarray(values, object)
    if column.shape != among.shape:
        raise ValueError(f"{name} must have shape {among.shape} like y_true, got {column.shape}.")
    codes, distinct = encode(column[among], name)
    rows = np.flatnonzero(among)[codes.argsort(kind="stable")]
    return dict(zip(distinct, np.split(rows, np.bincount(codes).cumsum()[:-1]), strict=True))


def _eer_table(groups: dict[Any, tuple[np.ndarray, np.ndarray]], ties: Ties) -> pd.DataFrame:
    rows = [
        (Curve(pair, ties).equal_error().rate if all(map(len, pair)) else np.nan, *map(len, pair))
        for pair in groups.values()
    ]
    return pd.DataFrame(rows, list(groups), ["eer", "n_bonafide", "n_spoof"]).sort_index()
