"""Displays in scikit-learn's manner: they keep computed numbers and draw them."""

from iwax.plots.clips import MapDisplay, TimelineDisplay
from iwax.plots.det import DETDisplay
from iwax.plots.generalization import CrossCorpusDisplay
from iwax.plots.importance import (
    BandImportanceDisplay,
    ChannelImportanceDisplay,
    TemporalImportanceDisplay,
)
from iwax.plots.rates import BandEERDisplay, EERDisplay, LayerEERDisplay

__all__ = [
    "BandEERDisplay",
    "BandImportanceDisplay",
    "ChannelImportanceDisplay",
    "CrossCorpusDisplay",
    "DETDisplay",
    "EERDisplay",
    "LayerEERDisplay",
    "MapDisplay",
    "TemporalImportanceDisplay",
    "TimelineDisplay",
]
