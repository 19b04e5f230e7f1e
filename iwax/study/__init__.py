"""The iWAX paper's experiment, on any corpus, and tests across corpora."""

from iwax.study.experiment import run_study
from iwax.study.generalization import CrossCorpusResult, cross_corpus
from iwax.study.layers import sweep_layers
from iwax.study.results import Study

__all__ = ["CrossCorpusResult", "Study", "cross_corpus", "run_study", "sweep_layers"]
