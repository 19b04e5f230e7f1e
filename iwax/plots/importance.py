"""What a classifier relies on: which moments, which bands and which channels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes

from iwax._steps import final_estimator
from iwax._utils import tenths
from iwax.plots.base import Display, as_plain_text, legend_below

_CHANNEL_CHARACTERS = 24


@dataclass(kw_only=True, eq=False)
class TemporalImportanceDisplay(Display):
    """The importance of each frame, and its mean in each tenth of the window.

    Parameters
    ----------
    times : ndarray of shape (n_frames,)
        The frames' centres in seconds.
    importance : ndarray of shape (n_frames,)
        Each frame's share.

    Attributes
    ----------
    frames_, intervals_ : matplotlib StepPatch
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    times: np.ndarray
    importance: np.ndarray

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Plot a fitted :class:`~iwax.IWAXClassifier`, alone or in a Pipeline or calibrator."""
        model = final_estimator(estimator)
        return cls(importance=model.temporal_importance_, times=model.frame_times_).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or else on a new figure, and return the display."""
        ax = self._axes(ax)
        hop = self.times[1] - self.times[0] if len(self.times) > 1 else 2 * self.times[0]
        edges = np.append(self.times - hop / 2, self.times[-1] + hop / 2)
        parts = tenths(self.importance)
        self.frames_ = ax.stairs(self.importance, edges, fill=True, label="Each frame")
        self.intervals_ = ax.stairs(
            [part.mean() for part in parts],
            edges[np.cumsum([0, *map(len, parts)])],
            baseline=None,
            color="black",
            linewidth=1.5,
            label="Mean of each tenth",
        )
        ax.set(xlabel="Time (s)", ylabel="Share of importance", xlim=(0, edges[-1]))
        ax.set_ylim(0, 1.05 * self.importance.max() or 1)
        legend_below(ax)
        return self


@dataclass(kw_only=True, eq=False)
class BandImportanceDisplay(Display):
    """What each frequency band alone suffices for.

    Parameters
    ----------
    bands : ndarray of shape (n_bands, 2)
        Their edges in Hz.
    importance : ndarray of shape (n_bands,)
        From 0 to 1.
    intervals : ndarray of shape (n_bands, 2), default=None
        The ends of each importance's interval, which are drawn as a line.

    Attributes
    ----------
    bars_ : matplotlib BarContainer
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    bands: np.ndarray
    importance: np.ndarray
    intervals: np.ndarray | None = None

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Axes | None = None) -> Self:
        """Plot a fitted :class:`~iwax.IWAXClassifier`, alone or in a Pipeline or calibrator."""
        model = final_estimator(estimator)
        intervals = getattr(model, "band_intervals_", None)  # earlier releases saved none
        display = cls(bands=model.bands_, importance=model.band_importance_, intervals=intervals)
        return display.plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or else on a new figure, and return the display."""
        ax = self._axes(ax)
        names = [f"{low:g}-{high:g}" for low, high in self.bands]
        spread = None if self.intervals is None else np.abs(self.intervals.T - self.importance)
        self.bars_ = ax.barh(range(len(names)), self.importance, xerr=spread, tick_label=names)
        label = "Band importance (1 - 2 EER)"
        if not np.any(self.importance):
            label += "\nNo band beats chance"
        ax.set(xlabel=label, ylabel="Band (Hz)", xlim=(0, 1))
        return self


@dataclass(kw_only=True, eq=False)
class ChannelImportanceDisplay(Display):
    """The channels that matter most, best at the top.

    Parameters
    ----------
    importance : ndarray of shape (n_channels,)
        Of every channel.
    names : list of str, default=None
        What to call each. By default its number.
    unit : str, default="Importance"
        What it measures, for the axis.
    n_top : int, default=10
        How many to show.

    Attributes
    ----------
    channels_ : ndarray of shape (n_top,)
        Those shown, best first.
    bars_ : matplotlib BarContainer
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    importance: np.ndarray
    names: list[str] | None = None
    unit: str = "Importance"
    n_top: int = 10

    @classmethod
    def from_estimator(cls, estimator: Any, *, n_top: int = 10, ax: Axes | None = None) -> Self:
        """Plot a fitted :class:`~iwax.IWAXClassifier`, alone or in a Pipeline or calibrator."""
        model = final_estimator(estimator)
        unit = "F-score (splits)" if model.importance_type == "weight" else "Total gain"
        unit = unit if model.booster in {"xgboost", "lightgbm"} else "Importance"
        columns = model.columns_
        names = columns["channel"].astype(str)
        if len(columns.drop_duplicates(["layer", "statistic"])) > 1:
            names += " (layer " + columns["layer"].astype(str) + ", " + columns["statistic"] + ")"
        importance = model.feature_importances_
        return cls(importance=importance, names=names.tolist(), unit=unit, n_top=n_top).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or else on a new figure, and return the display."""
        ax = self._axes(ax)
        self.channels_ = np.argsort(-self.importance, kind="stable")[: self.n_top]
        places = -np.arange(len(self.channels_))
        names = [self.names[c] if self.names else str(c) for c in self.channels_]
        names = [as_plain_text(name, _CHANNEL_CHARACTERS) for name in names]
        self.bars_ = ax.barh(places, self.importance[self.channels_], tick_label=names)
        ax.tick_params("y", labelsize="small")
        ax.set(xlabel=as_plain_text(self.unit, _CHANNEL_CHARACTERS), ylabel="Channel")
        return self
