"""One recording: what speaks for spoof in it, and when."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from scipy.ndimage import gaussian_filter

from iwax.plots.base import BONAFIDE_COLOR, SPOOF_COLOR, Display, as_plain_text

_EVIDENCE = LinearSegmentedColormap.from_list(
    "evidence",
    [
        (0.0, to_rgba(BONAFIDE_COLOR)),
        (0.5, to_rgba(BONAFIDE_COLOR, 0)),
        (0.5, to_rgba(SPOOF_COLOR, 0)),
        (1.0, to_rgba(SPOOF_COLOR)),
    ],
)
_TICKS_HZ = (250, 500, 1000, 2000, 4000, 7000)
_MEL_KNEE_HZ = 700
_BLUR_SECONDS, _BLUR_SHARE_OF_BANDS = 0.06, 1 / 32  # about a speech sound, and a formant


def smooth_map(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Blur a map until neighbours of opposite signs have cancelled. Its sum stays the same."""
    columns = _BLUR_SECONDS / (times[1] - times[0]) if len(times) > 1 else 0
    return gaussian_filter(np.asarray(values, float), (_BLUR_SHARE_OF_BANDS * len(values), columns))


@dataclass(kw_only=True, eq=False)
class MapDisplay(Display):
    """A time-frequency map over a grey spectrogram: red for spoof, blue for bona fide.

    Parameters
    ----------
    values, magnitudes : ndarray of shape (n_frequencies, n_times)
        The map, and the linear spectrogram beneath it.
    frequencies : ndarray of shape (n_frequencies,)
        In Hz.
    times : ndarray of shape (n_times,)
        In seconds.
    unit : str, default="Log-odds of spoof"
        For the colour bar, which saturates at the 99.5th percentile.
    smooth : bool, default=True
        Whether to blur the map by about 60 ms and a 32nd of the bands, so that regions show.

    Attributes
    ----------
    mesh_ : matplotlib QuadMesh
        The map, as it is drawn.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    values: np.ndarray
    magnitudes: np.ndarray
    frequencies: np.ndarray
    times: np.ndarray
    unit: str = "Log-odds of spoof"
    smooth: bool = True

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or else on a new figure, and return the display."""
        ax = self._axes(ax, (7.5, 3.2))
        decibels = 20 * np.log10(np.fmax(self.magnitudes / (self.magnitudes.max() or 1), 1e-4))
        grid = self.times, self.frequencies
        # The spectrogram stops at mid-grey, so that colour shows on its loudest cells.
        ax.pcolormesh(*grid, decibels, cmap="Greys", vmin=-80, vmax=50, rasterized=True)
        values = smooth_map(self.values, self.times) if self.smooth else self.values
        limit = np.quantile(np.abs(values), 0.995) or 1
        self.mesh_ = ax.pcolormesh(
            *grid, values, cmap=_EVIDENCE, vmin=-limit, vmax=limit, rasterized=True
        )
        ax.set_yscale(
            "function",
            functions=(
                lambda hertz: np.arcsinh(hertz / _MEL_KNEE_HZ),
                lambda place: _MEL_KNEE_HZ * np.sinh(place),
            ),
        )
        ax.set_yticks(_TICKS_HZ)
        ax.set(xlabel="Time (s)", ylabel="Frequency (Hz)", ylim=self.frequencies[[0, -1]])
        label = f"{as_plain_text(self.unit)} per cell"
        bar = self.figure_.colorbar(self.mesh_, ax=ax, label=label, pad=0.02)
        bar.ax.ticklabel_format(scilimits=(-1, 2))
        bar.ax.yaxis.set_offset_position("left")
        return self


@dataclass(kw_only=True, eq=False)
class TimelineDisplay(Display):
    """Spoof scores along a recording, with the suspect spans shaded.

    Parameters
    ----------
    times, spoof_scores : ndarray of shape (n_windows,)
        The windows' centres in seconds, and their log-odds.
    spans : ndarray of shape (n_spans, 2)
        Starts and ends in seconds.
    threshold : float, default=0
        The score above which a window is suspect.

    Attributes
    ----------
    line_ : matplotlib Line2D
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    times: np.ndarray
    spoof_scores: np.ndarray
    spans: np.ndarray
    threshold: float = 0

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw on ``ax``, or else on a new figure, and return the display."""
        ax = self._axes(ax, (7.5, 2.8))
        style = ".-" if len(self.times) < 200 else "-"
        (self.line_,) = ax.plot(self.times, self.spoof_scores, style, color="black", linewidth=1)
        ax.axhline(self.threshold, color=SPOOF_COLOR, linestyle=":")
        for start, end in self.spans:
            ax.axvspan(start, end, color=SPOOF_COLOR, alpha=0.2, linewidth=0)
        ax.set(xlabel="Time (s)", ylabel="Log-odds of spoof")
        ax.set_xlim(0, self.times[-1] + self.times[0])
        return self
