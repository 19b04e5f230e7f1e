"""Error rates, costs, intervals and reports. Rates are fractions, not percentages."""

from iwax.metrics.comparison import (
    Difference,
    Interval,
    bootstrap_interval,
    paired_test,
    rank_sum_tests,
)
from iwax.metrics.costs import COSTS, Costs
from iwax.metrics.countermeasure import (
    DETCurve,
    act_dcf,
    cllr,
    countermeasure_metrics,
    det_curve,
    eer_by_attack,
    eer_by_condition,
    eer_scorer,
    equal_error_rate,
    min_dcf,
)
from iwax.metrics.frames import frame_eer
from iwax.metrics.report import Report, evaluate
from iwax.metrics.sasv import macro_adcf, min_adcf, sasv_metrics, tandem_metrics

__all__ = [
    "COSTS",
    "Costs",
    "DETCurve",
    "Difference",
    "Interval",
    "Report",
    "act_dcf",
    "bootstrap_interval",
    "cllr",
    "countermeasure_metrics",
    "det_curve",
    "eer_by_attack",
    "eer_by_condition",
    "eer_scorer",
    "equal_error_rate",
    "evaluate",
    "frame_eer",
    "macro_adcf",
    "min_adcf",
    "min_dcf",
    "paired_test",
    "rank_sum_tests",
    "sasv_metrics",
    "tandem_metrics",
]
