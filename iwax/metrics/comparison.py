"""How sure a result is, and whether two systems differ."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from iwax._utils import check_count, check_scores, progress
from iwax.metrics.countermeasure import equal_error_rate
from iwax.metrics.inputs import encode

_MAX_EXACT_SPLITS = 20_000


class Interval(NamedTuple):
    """A metric on the trials as they are, and its confidence interval."""

    value: float
    low: float
    high: float


class Difference(NamedTuple):
    """The first system's metric minus the second's, with its interval and two-sided p-value."""

    value: float
    low: float
    high: float
    p_value: float


def bootstrap_interval(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    groups: ArrayLike,
    metric: Callable[..., float] = equal_error_rate,
    confidence: float = 0.95,
    n_resamples: int = 1000,
    random_state: int | None = 0,
    **metric_params: Any,
) -> Interval:
    """Return a confidence interval for a metric, by resampling whole speakers or attacks.

    One speaker's clips err together, so resampling clips would give far too narrow an interval.
    Plain percentiles are too narrow as well, when groups are few or a few of them make most
    errors. So they are widened by Student's t, and to at least the t-interval on the logit scale.

    Parameters
    ----------
    y_true, y_score : array-like of shape (n_trials,)
        The labels and the scores, in the form that ``metric`` takes.
    groups : array-like of shape (n_trials,)
        Speakers or attacks. A group is drawn from among those that hold the same classes. The
        only one of its kind, like the bona fide "attack", is resampled trial by trial.
    metric : callable, default=equal_error_rate
        Called as ``metric(y_true, y_score, **metric_params)``.
    confidence : float, default=0.95
        The share of such intervals that should hold the true value.
    n_resamples : int, default=1000
        How many resamples to draw.
    random_state : int or None, default=0
        Seeds them.
    **metric_params
        For the metric, such as ``pos_label``.

    Returns
    -------
    interval : Interval
    """
    resampler = _Resampler(y_true, groups, {"y_score": y_score}, confidence)
    values, draws = resampler.run(metric, metric_params, n_resamples, random_state)
    value, (low, high) = float(values[0]), resampler.interval(draws[:, 0])
    if 0 < value < 1:
        margin = resampler.critical_value * min(1, draws.std() / (value * (1 - value)))
        low = min(low, float(special.expit(special.logit(value) - margin)))
        high = max(high, float(special.expit(special.logit(value) + margin)))
    return Interval(value, low, high)


def paired_test(
    y_true: ArrayLike,
    first_score: ArrayLike,
    second_score: ArrayLike,
    *,
    groups: ArrayLike,
    metric: Callable[..., float] = equal_error_rate,
    confidence: float = 0.95,
    n_resamples: int = 1000,
    random_state: int | None = 0,
    **metric_params: Any,
) -> Difference:
    """Test whether two systems differ on the same trials, by resampling both alike.

    Parameters
    ----------
    y_true : array-like of shape (n_trials,)
        The labels.
    first_score, second_score : array-like of shape (n_trials,)
        The two systems' scores, which must point the same way.
    groups : array-like of shape (n_trials,)
        Speakers or attacks, which are resampled whole.
    metric : callable, default=equal_error_rate
        Called as ``metric(y_true, y_score, **metric_params)``.
    confidence : float, default=0.95
        The share of such intervals that should hold the true difference.
    n_resamples : int, default=1000
        How many resamples to draw.
    random_state : int or None, default=0
        Seeds them.
    **metric_params
        For the metric, such as ``pos_label``.

    Returns
    -------
    difference : Difference
        Negative if the first system has the lower metric.
    """
    systems = {"first_score": first_score, "second_score": second_score}
    resampler = _Resampler(y_true, groups, systems, confidence)
    values, draws = resampler.run(metric, metric_params, n_resamples, random_state)
    gaps = draws[:, 0] - draws[:, 1]
    return Difference(
        float(values[0] - values[1]), *resampler.interval(gaps), resampler.p_value(gaps)
    )


def rank_sum_tests(runs: Mapping[str, ArrayLike], *, baseline: str | None = None) -> pd.DataFrame:
    """Compare systems' repeated runs by Wilcoxon's rank-sum test, with Bonferroni's correction.

    The tests are two-sided, and exact up to 8 runs of each system. Repeats on one test set
    measure the noise of fitting, not that of the speakers: see :func:`paired_test` for that.

    Parameters
    ----------
    runs : mapping of str to array-like of shape (n_runs,)
        Each system's results, such as EERs.
    baseline : str, default=None
        The system to compare every other with. By default all pairs are compared.

    Returns
    -------
    table : DataFrame
        For each pair ``first`` and ``second``: the ``difference`` of their means, ``p_value``,
        ``p_corrected``, and ``p_attainable``, the least corrected value that so few runs can give.

    Examples
    --------
    >>> runs = {"ours": [0.31, 0.32, 0.30, 0.33, 0.29], "theirs": [0.40, 0.38, 0.41, 0.39, 0.42]}
    >>> rank_sum_tests(runs)["p_corrected"].round(4).tolist()
    [0.0079]
    """
    from scipy import stats  # slow to import, and needed only here

    results = {name: check_scores(r, np.size(r), f"runs[{name!r}]") for name, r in runs.items()}
    if len(results) < 2 or min(map(len, results.values())) < 2 or baseline not in [None, *results]:
        raise ValueError(
            f"runs needs two systems or more, of two runs or more, with baseline={baseline!r} "
            f"among them if given. It has { {name: len(r) for name, r in results.items()} }."
        )
    pairs = list(combinations(results, 2))
    if baseline is not None:
        pairs = [(name, baseline) for name in results if name != baseline]
    rows = []
    for names in pairs:
        first, second = (results[name] for name in names)
        n_splits = math.comb(len(first) + len(second), len(first))
        # Permutations stay exact with tied results, which are common among EERs.
        exact = n_splits <= _MAX_EXACT_SPLITS
        method = stats.PermutationMethod(n_resamples=_MAX_EXACT_SPLITS) if exact else "asymptotic"
        p_value = stats.mannwhitneyu(first, second, method=method).pvalue
        corrected = np.minimum(1, len(pairs) * np.array([p_value, 2 / n_splits]))
        rows.append((*names, first.mean() - second.mean(), p_value, *corrected))
    columns = ["first", "second", "difference", "p_value", "p_corrected", "p_attainable"]
    return pd.DataFrame(rows, columns=columns)


class _Resampler:
    """Draws groups with replacement, among those that hold the same classes."""

    def __init__(
        self, y_true: ArrayLike, groups: ArrayLike, systems: dict[str, ArrayLike], confidence: float
    ) -> None:
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must be between 0 and 1, like 0.95, got {confidence}.")
        self.confidence = confidence
        labels, self.classes = _encode_in_order(y_true, "y_true")
        members, names = _encode_in_order(groups, "groups")
        if len(members) != len(labels):
            raise ValueError(f"groups has {len(members):,} values but y_true has {len(labels):,}.")
        scores = [check_scores(values, len(labels), name) for name, values in systems.items()]
        order = np.lexsort([members, *scores, labels])  # the draws must not depend on row order
        self.labels, members = labels[order], members[order]
        self.scores = [values[order] for values in scores]

        holds = np.zeros((len(names), len(self.classes)), bool)
        holds[members, self.labels] = True
        _, kinds, kind_sizes = np.unique(holds, axis=0, return_inverse=True, return_counts=True)
        alone = kind_sizes[kinds] == 1
        self.n_groups = int((~alone).sum())
        if not self.n_groups:
            raise ValueError(
                f"groups needs several speakers or attacks that hold the same classes, got "
                f"{names[:5]}. If every trial is independent, pass groups=range(len(y_true))."
            )
        units = np.where(alone[members], len(names) + np.arange(len(members)), members)
        strata = np.where(alone[members], -1 - self.labels, kinds[members])
        _, first_rows, self.units = np.unique(units, return_index=True, return_inverse=True)
        self.strata = [np.flatnonzero(strata[first_rows] == kind) for kind in np.unique(strata)]

    def run(
        self,
        metric: Callable[..., float],
        params: dict[str, Any],
        n_resamples: int,
        seed: int | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each system's metric, and its values of shape (n_resamples, n_systems)."""
        check_count("n_resamples", n_resamples, minimum=20)

        def measure(counts: Any) -> list[float]:
            labels = pd.Categorical.from_codes(self.labels.repeat(counts), self.classes)
            return [metric(labels, scores.repeat(counts), **params) for scores in self.scores]

        values = measure(1)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Tied scores")  # resampling makes ties of its own
            draws = [measure(counts) for counts in self._draw(n_resamples, seed)]
        return np.array(values), np.array(draws)

    def interval(self, draws: np.ndarray) -> tuple[float, float]:
        """Return the expanded percentile interval."""
        tail = special.ndtr(-self.critical_value)
        low, high = np.quantile(draws, [tail, 1 - tail]).tolist()
        return low, high

    def p_value(self, draws: np.ndarray) -> float:
        """Return one minus the highest confidence at which the interval leaves out 0."""
        tail = (min(np.sum(draws <= 0), np.sum(draws >= 0)) + 1) / (len(draws) + 1)
        t = special.ndtri(min(tail, 0.5)) / self._widening
        return float(2 * special.stdtr(self.n_groups - 1, t))

    @property
    def critical_value(self) -> float:
        """The half-width of the interval, in standard deviations of the resampled values."""
        return special.stdtrit(self.n_groups - 1, (1 + self.confidence) / 2) * self._widening

    @property
    def _widening(self) -> float:
        return math.sqrt(self.n_groups / (self.n_groups - 1))

    def _draw(self, n_resamples: int, seed: int | None) -> Iterator[np.ndarray]:
        """Yield how often each trial is drawn."""
        rng, n_units = np.random.default_rng(seed), sum(map(len, self.strata))
        for _ in progress(range(n_resamples), "Resampling"):
            drawn = np.concatenate([rng.choice(units, len(units)) for units in self.strata])
            yield np.bincount(drawn, minlength=n_units)[self.units]


def _encode_in_order(values: ArrayLike, name: str) -> tuple[np.ndarray, list[Any]]:
    codes, distinct = encode(values, name)
    order = np.argsort([str(value) for value in distinct])
    return order.argsort()[codes], [distinct[place] for place in order]
