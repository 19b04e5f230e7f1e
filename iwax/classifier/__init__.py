"""The boosted classifier, with its temporal and band analyses."""

from iwax.classifier.estimator import IWAXClassifier

__all__ = ["IWAXClassifier"]
