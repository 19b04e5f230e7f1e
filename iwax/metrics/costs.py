"""Priors and costs of errors."""

import math
from dataclasses import dataclass

from iwax._utils import check_option


@dataclass(frozen=True, kw_only=True)
class Costs:
    """How likely each kind of trial is, and what each error costs. The defaults are ASVspoof's.

    A countermeasure alone has no nontargets: its metrics read only the first three.

    Parameters
    ----------
    p_spoof : float, default=0.05
        The prior of a spoof.
    c_miss : float, default=1
        The cost of rejecting a bona fide clip or a target.
    c_fa_spoof : float, default=10
        The cost of accepting a spoof.
    p_nontarget : float, default=None
        The prior of another, genuine speaker. By default 1% of the bona fide trials.
    c_fa_nontarget : float, default=10
        The cost of accepting one.

    Examples
    --------
    >>> round(Costs(p_spoof=0.5, c_fa_spoof=3).threshold, 3)
    1.099
    """

    p_spoof: float = 0.05
    c_miss: float = 1
    c_fa_spoof: float = 10
    p_nontarget: float | None = None
    c_fa_nontarget: float = 10

    def __post_init__(self) -> None:
        costs = (self.c_miss, self.c_fa_nontarget, self.c_fa_spoof)
        if not all(0 < value < math.inf for value in (*self.priors, *costs)):
            raise ValueError(
                f"Priors and costs must be above 0, and leave room for targets: {self}"
            )

    @property
    def priors(self) -> tuple[float, float, float]:
        """The priors of a target, a nontarget and a spoof."""
        nontarget = 0.01 * (1 - self.p_spoof) if self.p_nontarget is None else self.p_nontarget
        return 1 - nontarget - self.p_spoof, nontarget, self.p_spoof

    @property
    def trial_weights(self) -> tuple[float, float, float]:
        """Prior times cost for a missed target, an accepted nontarget and an accepted spoof."""
        target, nontarget, spoof = self.priors
        return target * self.c_miss, nontarget * self.c_fa_nontarget, spoof * self.c_fa_spoof

    @property
    def clip_weights(self) -> tuple[float, float]:
        """Prior times cost for a countermeasure's miss and its false accept."""
        return (1 - self.p_spoof) * self.c_miss, self.p_spoof * self.c_fa_spoof

    @property
    def threshold(self) -> float:
        """The natural-log likelihood ratio of bona fide from which accepting costs least."""
        miss, false_accept = self.clip_weights
        return -math.log(miss / false_accept)


COSTS = {
    "asvspoof5": Costs(),
    "adcf_package": Costs(p_nontarget=0.05, c_fa_spoof=20),
}
"""The named presets. Every ASVspoof edition's t-DCF uses the first."""


def as_costs(costs: str | Costs) -> Costs:
    """Return a preset by its name, or the costs as they are."""
    if isinstance(costs, Costs):
        return costs
    check_option("costs", costs, COSTS)
    return COSTS[costs]
