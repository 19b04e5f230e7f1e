"""The boosted classifier, with its temporal and band analyses."""

from iwax.classifier.estimator import IWAXClassifier
from iwax.classifier.shift import ShiftWarning

__all__ = ["IWAXClassifier", "ShiftWarning"]
