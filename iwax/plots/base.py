"""What the displays share."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

SPOOF_COLOR, BONAFIDE_COLOR = "#c1272d", "#1f6fb2"
COLUMN_CHARACTERS = 44  # of small text, across a figure 3.5 inches wide
NAME_CHARACTERS = 18  # beside the axes of such a figure

_HANDLE_CHARACTERS, _LINES_UNDER_AXES = 6, 3.7  # a legend's symbol; the ticks and axis label


class Display:
    """Keeps computed numbers, and draws them with ``plot(ax=None)``."""

    ax_: Axes
    figure_: Any

    def _axes(self, ax: Axes | None, size: tuple[float, float] = (6.4, 3.2)) -> Axes:
        self.ax_ = plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        return self.ax_


def as_plain_text(name: object, width: int | None = None) -> str:
    """Keep matplotlib from reading a name as mathematics, or hiding it for its underscore.

    With ``width``, lines are broken after at most that many characters.
    """
    text = textwrap.fill(str(name), width) if width else str(name)
    return " " * text.startswith("_") + text.replace("$", r"\$")


def legend_below(ax: Axes, title: str | None = None) -> None:
    """Put the legend under the axis label, where it covers neither the data nor a title."""
    lines = [line for label in ax.get_legend_handles_labels()[1] for line in label.splitlines()]
    entry_characters = _HANDLE_CHARACTERS + max(map(len, lines), default=0)
    inches = _LINES_UNDER_AXES * float(ax.xaxis.label.get_fontsize()) / 72
    ax.legend(
        title=title,
        ncols=max(1, (COLUMN_CHARACTERS + _HANDLE_CHARACTERS) // entry_characters),
        loc="upper right",
        bbox_to_anchor=(1, 0),
        bbox_transform=ax.transAxes + ScaledTranslation(0, -inches, ax.figure.dpi_scale_trans),
        alignment="left",
        borderaxespad=0,
        borderpad=0,
        columnspacing=1,
        fontsize="small",
        title_fontsize="small",
        frameon=False,
    )
