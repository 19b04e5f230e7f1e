"""Equal error rates side by side."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iwax.plots.base import NAME_CHARACTERS, Display, as_plain_text, legend_below


@dataclass(kw_only=True, eq=False)
class EERDisplay(Display):
    """Bars of several systems' EERs, with their confidence intervals.

    Parameters
    ----------
    table : DataFrame
        A row for each ``system`` and ``split``, with its ``eer``, ``low`` and ``high``.
    over : str, default=None
        What the intervals resample, such as "speakers" or "clips", for the axis label.

    Attributes
    ----------
    bars_ : dict of str to matplotlib BarContainer
        For each split, in percent.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    table: pd.DataFrame
    over: str | None = None

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or else on a new figure, and return the display."""
        ax = self._axes(ax)
        systems, splits = pd.Index(self.table["system"].unique()), self.table["split"].unique()
        height, self.bars_ = 0.8 / len(splits), {}
        for number, split in enumerate(splits):
            rows = self.table[self.table["split"] == split]
            eer, low, high = 100 * rows[["eer", "low", "high"]].to_numpy().T
            places = -systems.get_indexer(rows["system"]) + 0.4 - (number + 0.5) * height
            spread = np.fmax(0, [eer - low, high - eer])
            self.bars_[split] = ax.barh(
                places, eer, height, xerr=spread, label=as_plain_text(split, NAME_CHARACTERS)
            )
        names = [as_plain_text(system, NAME_CHARACTERS) for system in systems]
        ax.set_yticks(-np.arange(len(systems)), names, fontsize="small")
        over = f" over {as_plain_text(self.over)}" if self.over else ""
        ax.set(xlabel=f"EER (%), interval{over}", xlim=(0, None))
        legend_below(ax)
        return self


@dataclass(kw_only=True, eq=False)
class BandEERDisplay(Display):
    """EER against a band's upper cutoff, with a line for each lower cutoff.

    Parameters
    ----------
    table : DataFrame
        A row for each ``low_hz``, ``high_hz`` and ``split``, with its ``eer``.

    Attributes
    ----------
    lines_ : dict of (split, low_hz) to matplotlib Line2D
        In percent.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    table: pd.DataFrame

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or else on a new figure, and return the display."""
        ax, self.lines_ = self._axes(ax), {}
        lows, splits = sorted(self.table["low_hz"].unique()), list(self.table["split"].unique())
        for (split, low), rows in self.table.sort_values("high_hz").groupby(["split", "low_hz"]):
            (self.lines_[split, low],) = ax.plot(
                rows["high_hz"],
                100 * rows["eer"],
                "o-" if split == splits[0] else "s--",
                color=f"C{lows.index(low)}",
                label=f"From {low:g} Hz" + f", {as_plain_text(split)}" * (len(splits) > 1),
            )
        cutoffs = sorted(self.table["high_hz"].unique())
        ax.set_xscale("log", base=2)
        ax.set_xticks(cutoffs, [f"{cutoff:g}" for cutoff in cutoffs], fontsize="small")
        ax.set(xlabel="Upper cutoff (Hz)", ylabel="EER (%)", ylim=(0, None))
        ax.grid(True, alpha=0.3)
        legend_below(ax)
        return self


@dataclass(kw_only=True, eq=False)
class LayerEERDisplay(Display):
    """The held-out EER of each layer of a front-end.

    Parameters
    ----------
    table : DataFrame
        A row for each ``layer`` with its ``eer``, as :func:`~iwax.study.sweep_layers` returns it.

    Attributes
    ----------
    line_ : matplotlib Line2D
        In percent.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    table: pd.DataFrame

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or else on a new figure, and return the display."""
        ax = self._axes(ax)
        (self.line_,) = ax.plot(self.table["layer"], 100 * self.table["eer"], "o-", clip_on=False)
        ax.set(xlabel="Layer", ylabel="Held-out EER (%)", ylim=(0, None))
        ax.locator_params("x", integer=True)
        ax.grid(True, alpha=0.3)
        return self
