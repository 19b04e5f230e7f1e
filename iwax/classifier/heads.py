"""The heads that ``IWAXClassifier(booster=...)`` can name."""

from iwax.classifier.base import Booster
from iwax.classifier.boosting import TREES
from iwax.classifier.linear import Linear, Ridge

BOOSTERS: dict[str, type[Booster]] = {**TREES, "linear": Linear, "ridge": Ridge}
