"""Metrics of speaker verification under attack: targets, nontargets and spoofs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from iwax._utils import check_scores, check_shares
from iwax.metrics.costs import Costs, as_costs
from iwax.metrics.countermeasure import summarize
from iwax.metrics.curve import Curve, Ties
from iwax.metrics.inputs import three_classes, trial_masks, two_classes

# The miss, nontarget and spoof rates of the verifier that ASVspoof 5 fixes for its t-DCF.
_ASVSPOOF5_VERIFIER = (0.01880141010575793, 0.01881016557566423, 0.4607082907604729)


def min_adcf(y_true: ArrayLike, y_score: ArrayLike, *, costs: str | Costs = "asvspoof5") -> float:
    """Return the normalised architecture-agnostic detection cost at the best threshold.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        "target", "nontarget" or "spoof".
    y_score : array-like of shape (n_trials,)
        Finite scores, higher for targets.
    costs : str or Costs, default="asvspoof5"
        A name in :data:`COSTS`, or your own. Name it when you report the result.

    Returns
    -------
    cost : float
        0 is perfect, and 1 is no better than a constant answer.

    Examples
    --------
    >>> round(min_adcf(["target", "nontarget", "spoof"], [1.0, 0.0, 2.0]), 3)
    0.84
    """
    classes = three_classes(trial_masks(y_true), y_score, "y_score")
    return _min_adcf(Curve(classes), as_costs(costs))


def macro_adcf(
    min_adcfs: Sequence[float] | Mapping[str, float],
    weights: Sequence[float] | Mapping[str, float] | None = None,
) -> float:
    """Return the weighted mean of several subsets' :func:`min_adcf`, each at its own threshold.

    Parameters
    ----------
    min_adcfs : sequence or mapping of n_subsets
        The cost on each subset.
    weights : sequence or mapping of n_subsets, default=None
        Relative weights, equal by default. WildSpoof's leaderboard is reproduced by 2 each for
        WildSpoof-TTS and SpoofCeleb, and 1 each for ASVspoof 5 and SASV 2022.

    Returns
    -------
    cost : float

    Examples
    --------
    >>> round(macro_adcf([0.1924, 0.0457, 0.4088, 0.3252], weights=[2, 2, 1, 1]), 4)
    0.2017
    """
    if isinstance(weights, Mapping):
        if not isinstance(min_adcfs, Mapping) or set(weights) != set(min_adcfs):
            raise ValueError(f"min_adcfs must name the same subsets as weights: {list(weights)}.")
        weights = [weights[name] for name in min_adcfs]
    values = list(min_adcfs.values() if isinstance(min_adcfs, Mapping) else min_adcfs)
    shares = check_shares(weights, len(values))
    return float(np.average(check_scores(values, len(values), "min_adcfs"), weights=shares))


def sasv_metrics(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    cm_score: ArrayLike | None = None,
    asv_score: ArrayLike | None = None,
    costs: str | Costs = "asvspoof5",
    ties: Ties = "correct",
) -> dict[str, float]:
    """Return all the metrics of ASVspoof 5 track 2 and of SASV 2022.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        "target", "nontarget" or "spoof".
    y_score : array-like of shape (n_trials,)
        Finite scores, higher for targets.
    cm_score, asv_score : array-like of shape (n_trials,), default=None
        The scores of the system's two parts, higher for bona fide and for target.
    costs : str or Costs, default="asvspoof5"
        A name in :data:`COSTS`, or your own.
    ties : {"correct", "official"}, default="correct"
        Whether a threshold may part equal scores, as it does in the official scorers.

    Returns
    -------
    metrics : dict
        ``min_adcf``, and the EERs of targets against nontargets (``sv_eer``), spoofs
        (``spf_eer``) and both (``sasv_eer``). With ``_interp`` appended, each follows SASV
        2022's rule. Given both parts' scores, also all of :func:`tandem_metrics`.
    """
    if (cm_score is None) != (asv_score is None):
        raise ValueError("cm_score and asv_score go together. Pass both or neither.")
    masks, costs = trial_masks(y_true), as_costs(costs)
    target, nontarget, spoof = classes = three_classes(masks, y_score, "y_score")
    curves = {
        "sasv": Curve(classes, ties),
        "sv": Curve([target, nontarget], ties),
        "spf": Curve([target, spoof], ties),
    }
    metrics = {"min_adcf": _min_adcf(curves["sasv"], costs)}
    for name, curve in curves.items():
        point = curve.equal_error()
        metrics |= {f"{name}_eer": point.rate, f"{name}_eer_interp": point.interpolated}
    if cm_score is not None and asv_score is not None:
        *bonafide, spoofed = three_classes(masks, cm_score, "cm_score")
        countermeasure = Curve([np.concatenate(bonafide), spoofed], ties)
        metrics |= _tandem(countermeasure, three_classes(masks, asv_score, "asv_score"), costs)
    return metrics


def tandem_metrics(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    pos_label: Any,
    asv_true: ArrayLike,
    asv_score: ArrayLike,
    spoof_label: Any = None,
    costs: str | Costs = "asvspoof5",
    ties: Ties = "correct",
) -> dict[str, float]:
    """Return the min t-DCF and the t-EER of a countermeasure in front of a verifier.

    Parameters
    ----------
    y_true, y_score : array-like of shape (n_trials,)
        The countermeasure's trials: two labels of any kind, and finite scores.
    pos_label : label
        The class that high scores mean.
    asv_true, asv_score : array-like of shape (n_asv_trials,)
        The verifier's trials, which may be others: "target", "nontarget" or "spoof", and scores
        that are higher for targets.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.
    costs : str or Costs, default="asvspoof5"
        A name in :data:`COSTS`, or your own.
    ties : {"correct", "official"}, default="correct"
        Whether a threshold may part equal scores, as it does in the official scorers.

    Returns
    -------
    metrics : dict
        All of :func:`countermeasure_metrics`, ``teer``, and three t-DCFs that cannot be
        compared with each other: ``min_tdcf_2019``, ``min_tdcf_2021`` and
        ``min_tdcf_asvspoof5``, which assumes that challenge's fixed verifier. The verifier's
        operating point is ``asv_threshold``, ``asv_p_miss``, ``asv_p_fa`` and ``asv_p_fa_spoof``.
    """
    countermeasure = Curve(two_classes(y_true, y_score, pos_label, spoof_label), ties)
    verifier = three_classes(trial_masks(asv_true, "asv_true"), asv_score, "asv_score")
    return _tandem(countermeasure, verifier, as_costs(costs))


def _min_adcf(curve: Curve, costs: Costs) -> float:
    miss, nontarget, spoof = costs.trial_weights
    cost = miss * curve.miss + nontarget * curve.accepted(1) + spoof * curve.accepted(2)
    return float(cost.min()) / min(miss, nontarget + spoof)


def _tandem(countermeasure: Curve, verifier: list[np.ndarray], costs: Costs) -> dict[str, float]:
    target, nontarget, spoof = verifier
    # Every edition takes the threshold from the official curve, then accepts the trial on it.
    official = Curve([target, nontarget], "official")
    threshold = float(official.thresholds[official.closest_point])
    errors = [target < threshold, nontarget >= threshold, spoof >= threshold]
    rates = [float(wrong.mean()) for wrong in errors]
    return summarize(countermeasure, costs) | {
        "asv_threshold": threshold,
        **dict(zip(["asv_p_miss", "asv_p_fa", "asv_p_fa_spoof"], rates, strict=True)),
        "min_tdcf_2019": _min_tdcf(countermeasure, rates, costs, counts_verifier=False),
        "min_tdcf_2021": _min_tdcf(countermeasure, rates, costs),
        "min_tdcf_asvspoof5": _min_tdcf(countermeasure, _ASVSPOOF5_VERIFIER, costs),
        "teer": _tandem_eer(countermeasure, Curve(verifier, countermeasure.ties)),
    }


def _min_tdcf(
    curve: Curve, verifier_rates: Sequence[float], costs: Costs, *, counts_verifier: bool = True
) -> float:
    miss, nontarget, spoof = np.multiply(costs.trial_weights, verifier_rates)
    per_miss = costs.trial_weights[0] - miss - nontarget
    floor = miss + nontarget if counts_verifier else 0
    default = floor + min(per_miss, spoof)
    if per_miss < 0 or default <= 0:
        raise ValueError(
            f"The t-DCF is undefined for a verifier that misses {verifier_rates[0]:.1%} of the "
            f"targets and accepts {verifier_rates[2]:.1%} of the spoofs. Check that its scores "
            "are higher for targets, or leave them out."
        )
    return float((floor + (per_miss * curve.miss + spoof * curve.false_accept).min()) / default)


def _tandem_eer(countermeasure: Curve, verifier: Curve) -> float:
    """Search every verifier threshold for the one where all three tandem error rates meet."""
    rates = np.array([verifier.miss, verifier.accepted(1), verifier.accepted(2)])
    miss, nontarget, spoof = rates.compress(rates[0] < 0.5 * rates[1] + 0.5 * rates[2], axis=1)

    def excess_miss(points: np.ndarray) -> np.ndarray:
        rejected, accepted = countermeasure.miss[points], countermeasure.false_accept[points]
        false_accept = 0.5 * (1 - rejected) * nontarget + 0.5 * accepted * spoof
        return rejected + (1 - rejected) * miss - false_accept

    # The excess rises with the countermeasure's threshold, so all can be bisected at once.
    last = len(countermeasure.miss) - 1
    below = np.zeros(len(miss), np.intp)
    for power in reversed(range(last.bit_length())):
        below += (excess_miss(np.minimum(below + 2**power, last)) < 0) * 2**power
    points = below + (np.abs(excess_miss(below + 1)) < np.abs(excess_miss(below)))

    rejected, accepted = countermeasure.miss[points], countermeasure.false_accept[points]
    with np.errstate(divide="ignore", invalid="ignore"):
        mismatch = np.abs(nontarget / spoof - accepted / (1 - rejected))
    if not np.isfinite(mismatch).any():
        raise ValueError("The t-EER is undefined: the scores have too few distinct values.")
    best = np.nanargmin(mismatch)
    return float(spoof[best] * accepted[best])
