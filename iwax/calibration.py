"""From a detector's scores to log-likelihood ratios, and from those to decisions."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from iwax._labels import spoof_sign
from iwax._utils import check_scores
from iwax.metrics.costs import Costs, as_costs
from iwax.metrics.countermeasure import scores_of
from iwax.metrics.inputs import orient

__all__ = ["LLRCalibrator"]


class LLRCalibrator(ClassifierMixin, BaseEstimator):
    """Turn a fitted detector's scores into log-likelihood ratios, and decide by stated costs.

    It learns a slope and an offset by logistic regression. Both classes weigh the same, so
    their shares among the calibration clips do not matter. A weak penalty keeps the
    ratios modest when a few clips separate perfectly.

    Parameters
    ----------
    estimator : fitted classifier or None, default=None
        The detector, which is never refitted. Wrap it in ``FrozenEstimator`` if this calibrator
        will be cloned. With None, ``X`` is scores of shape (n_clips,).
    costs : str or Costs, default="asvspoof5"
        The prior and costs that :meth:`predict` minimises. They can change without refitting.
    pos_label : label, default=None
        The class that high scores mean. Needed only without an ``estimator``.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    slope_, offset_ : float
        :meth:`decision_function` is ``slope_ * score + offset_``.
    threshold_ : float
        :meth:`predict` gives ``classes_[1]`` where :meth:`decision_function` is above it.

    Examples
    --------
    >>> labels = ["bonafide"] * 3 + ["spoof"] * 3
    >>> calibrator = LLRCalibrator(pos_label="spoof").fit([10, 20, 32, 28, 40, 50], labels)
    >>> calibrator.predict([15, 45]).tolist()
    ['bonafide', 'spoof']
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        costs: str | Costs = "asvspoof5",
        pos_label: Any = None,
        spoof_label: Any = None,
    ) -> None:
        self.estimator = estimator
        self.costs = costs
        self.pos_label = pos_label
        self.spoof_label = spoof_label

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Learn the calibration from labelled clips that the detector was not fitted on.

        Parameters
        ----------
        X : input of n_clips
            Whatever the detector takes.
        y : array-like of shape (n_clips,)
            The labels, as the detector knows them.

        Returns
        -------
        self : LLRCalibrator
        """
        as_costs(self.costs)
        y, pos_label = column_or_1d(y), self.pos_label
        if self.estimator is not None:
            unfitted = "Fit the detector first. To keep it through clone, use FrozenEstimator."
            check_is_fitted(self.estimator, msg=unfitted)
            pos_label = self.estimator.classes_[1]
        scores = self._scores(X)
        is_bonafide, oriented = orient(y, scores, pos_label, self.spoof_label)
        if oriented[is_bonafide].mean() <= oriented[~is_bonafide].mean():
            raise ValueError(
                f"On these clips the scores are no higher for {str(pos_label)!r}, so they cannot "
                "be calibrated. Check the labels and the scores' direction, or use more clips."
            )
        self.classes_ = np.unique(y)
        self.slope_, self.offset_ = _fit_line(scores, y == self.classes_[1])
        return self

    @property
    def threshold_(self) -> float:
        """The value of :meth:`decision_function` at which both decisions cost the same."""
        return -self._spoof_sign() * as_costs(self.costs).threshold

    def decision_function(self, X: Any) -> np.ndarray:
        """Return natural-log likelihood ratios for ``classes_[1]``, of shape (n_clips,)."""
        check_is_fitted(self)
        return self.slope_ * self._scores(X) + self.offset_

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return posteriors under the prior in ``costs``, of shape (n_clips, 2)."""
        prior_odds = self._spoof_sign() * logit(as_costs(self.costs).p_spoof)
        log_odds = self.decision_function(X) + prior_odds
        return expit(np.column_stack([-log_odds, log_odds]))

    def predict(self, X: Any) -> np.ndarray:
        """Return the decision of least expected cost for each clip, of shape (n_clips,)."""
        is_second = self.decision_function(X) > self.threshold_
        return self.classes_[is_second.astype(int)]

    def _scores(self, X: Any) -> np.ndarray:
        scores = X if self.estimator is None else scores_of(self.estimator, X)
        return check_scores(scores, len(scores), "X" if self.estimator is None else "the scores")

    def _spoof_sign(self) -> int:
        check_is_fitted(self)
        return spoof_sign(self.classes_.tolist(), self.spoof_label)


def _fit_line(scores: np.ndarray, is_positive: np.ndarray) -> tuple[float, float]:
    centre, scale = scores.mean(), scores.std()
    design = np.where(is_positive, 1, -1) * np.stack(
        [(scores - centre) / scale, np.ones(len(scores))]
    )
    weights = 0.5 / np.where(is_positive, is_positive.sum(), (~is_positive).sum())
    # On real and Gaussian scores of 5 to 1,000 clips a class, this beat Platt's soft targets.
    penalty = np.array([0.1 / len(scores), 0])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        margins = line @ design
        value = weights @ np.logaddexp(0, -margins) + penalty @ line**2 / 2
        return value, penalty * line - design @ (weights * expit(-margins))

    slope, offset = minimize(loss, [0, 0], jac=True, tol=1e-9).x
    return float(slope / scale), float(offset - slope / scale * centre)
