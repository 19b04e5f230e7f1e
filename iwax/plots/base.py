"""What the displays share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

SPOOF_COLOR, BONAFIDE_COLOR = "#c1272d", "#1f6fb2"


class Display:
    """Keeps computed numbers, and draws them with ``plot(ax=None)``."""

    ax_: Axes
    figure_: Any

    def _axes(self, ax: Axes | None, size: tuple[float, float] = (6.4, 3.2)) -> Axes:
        self.ax_ = plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax
        self.figure_ = self.ax_.figure
        return self.ax_


def as_plain_text(name: object) -> str:
    """Keep matplotlib from reading a name as mathematics, or hiding it for its underscore."""
    return " " * str(name).startswith("_") + str(name).replace("$", r"\$")
