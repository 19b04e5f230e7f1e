"""The one curve that every threshold metric reads."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from iwax._utils import check_option

Ties = Literal["correct", "official"]
_WIDE_GAP = 0.05  # between the two error rates at the EER, past which ties are warned of


class EqualError(NamedTuple):
    """The point where a curve's two error rates are closest."""

    rate: float
    interpolated: float
    threshold: float
    miss: float
    false_accept: float


class Curve:
    """How many trials of each class lie at or below each threshold.

    The first class is the one to accept. The first point accepts everything. With
    ``ties="official"`` there is a point for every trial, and equal scores fall in class order.
    """

    def __init__(self, classes: Sequence[np.ndarray], ties: Ties = "correct") -> None:
        check_option("ties", ties, ["correct", "official"])
        self.classes, self.ties = classes, ties
        self.sizes = [len(scores) for scores in classes]
        # Sorting values is several times faster than sorting indices, and leaves only a merge.
        pooled = np.concatenate([np.sort(scores) for scores in classes])
        order = pooled.argsort(kind="stable")
        pooled = pooled[order]
        self.thresholds = np.append(pooled[0] - 0.001, pooled)
        up_to_class = [np.append(0, np.cumsum(order < end)) for end in np.cumsum(self.sizes)[:-1]]
        self.rejected = np.diff([*up_to_class, np.arange(len(pooled) + 1)], axis=0, prepend=0)
        if ties == "correct":
            reachable = np.concatenate([[True], pooled[:-1] != pooled[1:], [True]])
            self.thresholds = self.thresholds[reachable]
            self.rejected = self.rejected.compress(reachable, axis=1)

    @cached_property
    def miss(self) -> np.ndarray:
        """The share of the first class that is rejected."""
        return self.rejected[0] / self.sizes[0]

    @cached_property
    def false_accept(self) -> np.ndarray:
        """The share of all other trials that is accepted."""
        others = sum(self.sizes[1:])
        return (others - self.rejected[1:].sum(axis=0)) / others

    @property
    def closest_point(self) -> int:
        """The first point where the two error rates are closest."""
        return int(np.abs(self.miss - self.false_accept).argmin())

    def accepted(self, index: int) -> np.ndarray:
        """Return the share of one class that is accepted."""
        return 1 - self.rejected[index] / self.sizes[index]

    def equal_error(self, *, warn: bool = True) -> EqualError:
        """Return the EER by ASVspoof's rule, and by interpolation as in SASV 2022."""
        gap = self.miss - self.false_accept
        point = self.closest_point
        miss, false_accept = float(self.miss[point]), float(self.false_accept[point])
        if warn and abs(gap[point]) > _WIDE_GAP + 1 / min(self.sizes):
            warnings.warn(
                f"Tied scores leave no threshold with equal errors: this EER is the mean of "
                f"{miss:.1%} misses and {false_accept:.1%} false accepts. Rank such a system by "
                "a cost or by the interpolated EER.",
                stacklevel=3,
            )
        if self.ties == "official":
            interpolated = Curve(self.classes).equal_error(warn=False).interpolated
        else:
            crossing = slice(gap.searchsorted(0) - 1, gap.searchsorted(0) + 1)
            interpolated = float(np.interp(0, gap[crossing], self.miss[crossing]))
        threshold = float(self.thresholds[point])
        return EqualError((miss + false_accept) / 2, interpolated, threshold, miss, false_accept)
