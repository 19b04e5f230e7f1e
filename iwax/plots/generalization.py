"""Error rates across corpora and conditions."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iwax._utils import check_option
from iwax.plots.base import NAME_CHARACTERS, Display, as_plain_text, legend_below

_AXIS_LABELS = {
    "eer": "EER (%), 95% interval",
    "false_accusations": "False accusations (%)",
    "misses": "Misses (%)",
}
_MARKERS = "osD^v"


@dataclass(kw_only=True, eq=False)
class CrossCorpusDisplay(Display):
    """An error rate for each test set and condition, with a marker for each training set.

    Parameters
    ----------
    table : DataFrame
        The ``table`` that :func:`~iwax.study.cross_corpus` gives, or some of its rows.

    Attributes
    ----------
    errorbars_ : dict of str to matplotlib ErrorbarContainer
        For each training set, in percent.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    table: pd.DataFrame

    def plot(
        self,
        ax: Axes | None = None,
        *,
        metric: Literal["eer", "false_accusations", "misses"] = "eer",
    ) -> Self:
        """Draw the rates.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default on a new figure, as tall as the rows need.
        metric : {"eer", "false_accusations", "misses"}, default="eer"
            The rate to draw. The EER comes with its interval.

        Returns
        -------
        self : CrossCorpusDisplay
        """
        check_option("metric", metric, _AXIS_LABELS)
        headings, places = self._lay_out(metric)
        trains, n_rows = self.table["train"].unique(), len(headings) + len(places)
        row_inches = 0.14 + 0.06 * len(trains)
        ax = self._axes(ax, (6.4, 1 + 0.2 * len(trains) + row_inches * n_rows))

        self.errorbars_ = {}
        for number, train in enumerate(trains):
            rows = self.table[self.table["train"] == train].dropna(subset=metric)
            rates = 100 * rows[metric].to_numpy()
            low, high = 100 * rows[["low", "high"]].to_numpy().T
            offset = 0.7 * ((number + 0.5) / len(trains) - 0.5)
            self.errorbars_[train] = ax.errorbar(
                rates,
                [places[key] + offset for key in zip(rows["test"], rows["condition"], strict=True)],
                xerr=np.fmax(0, [rates - low, high - rates]) if metric == "eer" else None,
                fmt=_MARKERS[number % len(_MARKERS)],
                markersize=4,
                label=as_plain_text(train, NAME_CHARACTERS),
            )
        conditions = [as_plain_text(condition, NAME_CHARACTERS) for _, condition in places]
        ax.set_yticks([*places.values()], conditions, fontsize="small")
        for place, heading in headings.items():
            ax.axhspan(place - 0.5, place + 0.5, color="0.92", zorder=2)
            ax.text(
                0.02,
                place,
                heading,
                transform=ax.get_yaxis_transform(),
                va="center",
                fontsize="small",
                clip_on=True,
            )
        right = max(1, ax.get_xlim()[1])
        ax.set(xlabel=_AXIS_LABELS[metric], xlim=(-0.03 * right, right), ylim=(n_rows - 0.5, -0.5))
        ax.set_ylabel("Test set and condition")
        ax.grid(True, alpha=0.3)
        if len(trains) > 1:
            legend_below(ax, "Fitted on")
        return self

    def _lay_out(self, metric: str) -> tuple[dict[int, str], dict[tuple[str, str], int]]:
        """Return the heading on each test set's row, and the row of each of its conditions."""
        headings: dict[int, str] = {}
        places: dict[tuple[str, str], int] = {}
        for test, rows in self.table.groupby("test", sort=False):
            heading, conditions = as_plain_text(test), rows["condition"].unique()
            if rows[metric].isna().all():
                only = "bona fide" if rows["n_bonafide"].any() else "spoofs"
                heading, conditions = f"{heading}: only {only}", []
            headings[len(headings) + len(places)] = heading
            for condition in conditions:
                places[test, condition] = len(headings) + len(places)
        return headings, places
