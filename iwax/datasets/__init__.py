"""Corpora as downloaded, and generated ones with a known cue."""

from iwax.datasets.corpus import Clip, Corpus, load_corpus
from iwax.datasets.generated import make_spoofing_corpus

__all__ = ["Clip", "Corpus", "load_corpus", "make_spoofing_corpus"]
