"""``SASVGate``: one decision and one score from a countermeasure's and a verifier's."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted

from iwax._labels import BONAFIDE, NONTARGET, SPOOF, TARGET, label_meaning
from iwax._utils import check_option
from iwax.metrics import Costs
from iwax.metrics.costs import as_costs
from iwax.metrics.curve import Curve
from iwax.metrics.inputs import trial_masks

FLOOR = -1e9  # the score of a rejected clip: finite, since score files and metrics need that
_N_CANDIDATES = 200


class SASVGate(BaseEstimator):
    """Accept a trial only if it passes the countermeasure and then the verifier.

    It reads scores alone, so the two systems can be anyone's. ``X`` has two columns: the
    countermeasure's scores, then the verifier's, which are higher for targets.

    Parameters
    ----------
    cm_pos_label : {"bonafide", "spoof"}
        What high countermeasure scores mean. In score files it is "bonafide".
    thresholds : {"eer", "min_adcf"}, default="eer"
        Each system's equal error point on the development trials, or the pair of least a-DCF.
    costs : str or Costs, default="asvspoof5"
        For "min_adcf".

    Attributes
    ----------
    cm_threshold_ : float
        The least score that passes, on a scale where higher means bona fide.
    asv_threshold_ : float
        The verifier's least score that passes.

    Examples
    --------
    >>> scores = [[3, 0.9], [2, 0.1], [-4, 0.8]]
    >>> gate = SASVGate(cm_pos_label="bonafide").fit(scores, ["target", "nontarget", "spoof"])
    >>> gate.predict([[1, 0.7], [-3, 0.7]]).tolist()
    ['target', 'spoof']
    """

    def __init__(
        self,
        *,
        cm_pos_label: str,
        thresholds: Literal["eer", "min_adcf"] = "eer",
        costs: str | Costs = "asvspoof5",
    ) -> None:
        self.cm_pos_label = cm_pos_label
        self.thresholds = thresholds
        self.costs = costs

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit both thresholds.

        Parameters
        ----------
        X : array-like of shape (n_trials, 2)
            The two systems' scores on development trials.
        y : array-like of shape (n_trials,)
            "target", "nontarget" or "spoof", with some of each.

        Returns
        -------
        self : SASVGate
        """
        cm, asv = self._read(X)
        target, nontarget, spoof = masks = self.check_training(y, len(cm))
        if self.thresholds == "min_adcf":
            self.cm_threshold_, self.asv_threshold_ = _least_cost(
                cm, asv, masks, as_costs(self.costs)
            )
        else:
            self.cm_threshold_ = equal_error_threshold(cm[~spoof], cm[spoof])
            self.asv_threshold_ = equal_error_threshold(asv[target], asv[nontarget])
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return the verifier's score, or -1e9 where the countermeasure rejects the clip.

        Parameters
        ----------
        X : array-like of shape (n_trials, 2)
            The two systems' scores.

        Returns
        -------
        scores : ndarray of shape (n_trials,)
            Higher for targets, for :func:`~iwax.metrics.sasv_metrics`.
        """
        check_is_fitted(self)
        cm, asv = self._read(X)
        return np.where(cm >= self.cm_threshold_, np.fmax(asv, FLOOR + 1), FLOOR)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return "target" for an accepted trial, and else why not: "spoof" or "nontarget"."""
        scores = self.decision_function(X)
        return np.select(
            [scores == FLOOR, scores < self.asv_threshold_], [SPOOF, NONTARGET], TARGET
        )

    def check_training(self, y: Any, n_trials: int) -> list[np.ndarray]:
        """Check the settings and labels, and return masks of the targets, nontargets and spoofs."""
        check_option("thresholds", self.thresholds, ["eer", "min_adcf"])
        as_costs(self.costs)
        masks = read_trial_labels(y, n_trials)
        if not masks[2].any():
            raise ValueError(
                "y has no spoof trials to set the countermeasure's threshold. Add some."
            )
        return masks

    def _read(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        meaning = label_meaning(self.cm_pos_label) or self.cm_pos_label
        check_option("cm_pos_label", meaning, [BONAFIDE, SPOOF])
        scores = check_array(X, dtype=float, input_name="X")
        if scores.shape[1] != 2:
            raise ValueError(
                "X must have two columns, the countermeasure's scores and then the verifier's. "
                f"It has {scores.shape[1]}."
            )
        return scores[:, 0] * (1 if meaning == BONAFIDE else -1), scores[:, 1]


def read_trial_labels(y: Any, n_trials: int) -> list[np.ndarray]:
    """Return masks of the targets, the nontargets and the spoofs, of which there may be none."""
    masks = trial_masks([] if y is None else y, "y", needs_spoofs=False)
    if len(masks[0]) != n_trials:
        raise ValueError(f"y must label each of the {n_trials:,} trials, got {len(masks[0]):,}.")
    return masks


def equal_error_threshold(accept: np.ndarray, reject: np.ndarray) -> float:
    """Return the threshold where the two kinds of error are closest to equal."""
    curve = Curve([accept, reject])
    # The middle of the gap between two scores is the safest place for new trials.
    edges = np.append(curve.thresholds, curve.thresholds[-1] + 1)
    return float(edges[curve.closest_point : curve.closest_point + 2].mean())


def _least_cost(
    cm: np.ndarray, asv: np.ndarray, masks: list[np.ndarray], costs: Costs
) -> tuple[float, float]:
    # A best threshold lies just under a target's score, most likely one of the lowest.
    targets, spoofs = np.sort(cm[masks[0]]), np.sort(cm[masks[2]])
    ranks = np.unique(np.geomspace(1, len(targets), _N_CANDIDATES).astype(int)) - 1
    below = np.searchsorted(spoofs, targets[ranks]) - 1
    lower = np.fmax(spoofs[below], np.where(ranks > 0, targets[ranks - 1], -np.inf))
    candidates = (np.fmin(lower, targets[ranks]) + targets[ranks]) / 2

    # Accepting a target saves its cost, and accepting another trial adds its own.
    miss, nontarget, spoof = np.divide(costs.trial_weights, [mask.sum() for mask in masks])
    order = np.argsort(-asv, kind="stable")
    cm, asv, change = cm[order], asv[order], np.select(masks, [-miss, nontarget, spoof])[order]
    following = np.append(asv[1:], asv[-1] - 1)
    reachable = np.flatnonzero(asv > following)
    best = []
    for candidate in candidates:
        totals = np.cumsum(change * (cm >= candidate))[reachable]
        last = reachable[totals.argmin()]
        best.append((totals.min(), float(candidate), float(asv[last] + following[last]) / 2))
    return min(best)[1:]
