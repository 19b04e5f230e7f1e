"""Verdicts and reports for files."""

from iwax.screening.fitting import fit_thresholds
from iwax.screening.thresholds import Thresholds, choose_thresholds, decide

__all__ = ["Thresholds", "choose_thresholds", "decide", "fit_thresholds"]
