"""Corpora as downloaded, generated ones with a known cue, and score files."""

from iwax.datasets.corpus import Clip, Corpus, Trials
from iwax.datasets.generated import make_spoofing_corpus
from iwax.datasets.load import load_corpus, load_trials
from iwax.datasets.scores import read_scores, write_scores
from iwax.datasets.spans import read_spans

__all__ = [
    "Clip",
    "Corpus",
    "Trials",
    "load_corpus",
    "load_trials",
    "make_spoofing_corpus",
    "read_scores",
    "read_spans",
    "write_scores",
]
