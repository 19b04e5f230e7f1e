"""The iWAX classifier: its heads, and its temporal and band analyses."""

from iwax.classifier.estimator import IWAXClassifier
from iwax.classifier.heads import BOOSTERS, Booster

__all__ = ["BOOSTERS", "Booster", "IWAXClassifier"]
