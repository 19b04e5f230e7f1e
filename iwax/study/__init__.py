"""The iWAX paper's experiment, on any corpus."""

from iwax.study.experiment import run_study
from iwax.study.results import Study

__all__ = ["Study", "run_study"]
