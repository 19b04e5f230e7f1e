"""From a detector's scores to log-likelihood ratios, and from those to decisions."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit
from sklearn.base import ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from iwax._labels import spoof_sign
from iwax._migrations import Migrating
from iwax._steps import Calibrator, final_estimator, log_odds_of, sign_of, spoof_label_of
from iwax._utils import check_scores, restoring_on_failure
from iwax.metrics.costs import Costs, as_costs
from iwax.metrics.countermeasure import scores_of
from iwax.metrics.inputs import orient

__all__ = ["LLRCalibrator"]


class LLRCalibrator(Migrating, ClassifierMixin, Calibrator):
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
        The spoof class, where neither the labels nor the detector say.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    slope_, offset_ : float
        :meth:`decision_function` is ``slope_ * score + offset_``.
    reads_log_odds_ : bool
        Whether an estimator with only ``predict_proba`` is read as log-odds. It is False only for
        a calibrator that iwax 0.2 or earlier fitted, whose line is over probabilities.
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
            self._check_same_spoof_class()
        with restoring_on_failure(self):
            self.__dict__.pop("thresholds_", None)  # those for screening were on the old scale
            self.reads_log_odds_ = True
            scores = self._scores(X)
            check_consistent_length(scores, y)
            has_speech = ~self._lack_speech(scores)
            scores, y = scores[has_speech], np.asarray(y)[has_speech]
            is_bonafide, oriented = orient(y, scores, pos_label, spoof_label_of(self))
            if oriented[is_bonafide].mean() <= oriented[~is_bonafide].mean():
                raise ValueError(
                    f"On these clips the scores are no higher for {str(pos_label)!r}, so they "
                    "cannot be calibrated. Check the labels and the scores' direction, or use more "
                    "clips."
                )
            self.classes_ = np.unique(y)
            self.slope_, self.offset_ = _fit_line(scores, y == self.classes_[1])
        return self

    @property
    def threshold_(self) -> float:
        """The value of :meth:`decision_function` at which both decisions cost the same."""
        return -sign_of(self) * as_costs(self.costs).threshold

    def decision_function(self, X: Any) -> np.ndarray:
        """Return natural-log likelihood ratios for ``classes_[1]``, of shape (n_clips,).

        A clip in which the detector finds no speech gets 0.
        """
        check_is_fitted(self)
        scores = self._scores(X)
        return np.where(self._lack_speech(scores), 0, self.slope_ * scores + self.offset_)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return posteriors under the prior in ``costs``, of shape (n_clips, 2)."""
        prior_odds = sign_of(self) * logit(as_costs(self.costs).p_spoof)
        log_odds = self.decision_function(X) + prior_odds
        return expit(np.column_stack([-log_odds, log_odds]))

    def predict(self, X: Any) -> np.ndarray:
        """Return the decision of least expected cost for each clip, of shape (n_clips,)."""
        ratios, sign = self.decision_function(X), sign_of(self)
        is_spoof = (sign * ratios > sign * self.threshold_) & ~self._lack_speech(ratios)
        return self.classes_[(is_spoof == (sign > 0)).astype(int)]

    def _lack_speech(self, scores: np.ndarray) -> np.ndarray:
        return (scores == 0) & getattr(final_estimator(self), "speech_only_", False)

    def _scores(self, X: Any) -> np.ndarray:
        if self.estimator is None:
            return check_scores(X, len(X), "X")
        scores = (log_odds_of if self.reads_log_odds_ else scores_of)(self.estimator, X)
        return check_scores(scores, len(scores), "the scores")

    def _check_same_spoof_class(self) -> None:
        if self.spoof_label is None:
            return
        own_sign = spoof_sign(self.estimator.classes_.tolist(), self.spoof_label)
        try:
            detectors_sign = sign_of(self.estimator)
        except ValueError:  # it does not know
            return
        if own_sign != detectors_sign:
            raise ValueError(
                f"spoof_label={self.spoof_label!r}, but the detector takes the other class for "
                "spoof. Leave it out here, or correct the detector's."
            )


def _fit_line(scores: np.ndarray, is_positive: np.ndarray) -> tuple[float, float]:
    centre, scale = scores.mean(), scores.std()
    model = LogisticRegression(C=10, class_weight="balanced", tol=1e-10)
    model.fit((scores[:, None] - centre) / scale, is_positive)
    slope = float(model.coef_[0, 0] / scale)
    return slope, float(model.intercept_[0] - slope * centre)
