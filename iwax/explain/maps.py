"""The one kind of result that every attribution method returns."""

import base64
import io
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iwax._utils import check_option
from iwax.explain.grid import MelGrid
from iwax.explain.listening import Sound, resynthesize
from iwax.explain.summary import summarize
from iwax.plots import MapDisplay
from iwax.plots.clips import smooth_map


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Attribution:
    """What each moment and frequency of a clip added to its score. Positive means spoof.

    :func:`attribute` returns it. In a notebook it shows as a plot and a player.

    Attributes
    ----------
    values : ndarray of shape (n_frequencies, n_times)
        The map, in log-odds. Deep Taylor's is in shares.
    waveform : ndarray of shape (n_samples,)
        The audio that it explains: the clip, or one window of a long one, before any filter.
    start : float
        Where that audio begins in the clip, in seconds.
    method : str
        How the map was made.
    margin : float
        The model's log-odds that this audio is spoofed.
    reference : str
        What the map compares the clip with.
    total : float
        What the map should add up to. For a map of the margin, that is ``margin`` less the
        reference's.
    gap : float
        ``total`` less what the method found. "path" spreads it over the cells, by their size.
    shift_score : float or None
        How unlike the training clips this audio is. Above 1, neither score nor map can be trusted.
    contributions : ndarray of shape (n_columns,) or None
        For iWAX, each column's exact share: its TreeSHAP value, or its term in a linear head.
        They add up to ``total``.
    grid : object
        The sizes of the cells: ``n_mels``, ``n_fft`` and ``hop_length``.
    """

    values: np.ndarray
    waveform: np.ndarray
    start: float
    method: str
    margin: float
    reference: str
    total: float
    gap: float
    shift_score: float | None = None
    contributions: np.ndarray | None = None
    grid: MelGrid

    @property
    def frequencies(self) -> np.ndarray:
        """The centre of each row in Hz, on the mel scale."""
        return self.grid.frequencies

    @property
    def times(self) -> np.ndarray:
        """The centre of each column, in seconds from the clip's start."""
        return self.start + self.grid.times(len(self.waveform))

    @property
    def peak(self) -> tuple[float, float]:
        """The time in seconds and the frequency in Hz of the cell that speaks most for spoof."""
        row, column = np.unravel_index(self.values.argmax(), self.values.shape)
        return float(self.times[column]), float(self.frequencies[row])

    @cached_property
    def summary(self) -> str:
        """A sentence on when and in which band the evidence lies, and how much is on non-speech.

        The evidence is that for spoof if ``margin`` is positive, and else that for bona fide.
        """
        verdict, sign = ("spoof", 1) if self.margin >= 0 else ("bona fide", -1)
        evidence = np.fmax(0, sign * smooth_map(self.values, self.times))
        return summarize(evidence, verdict, self.waveform, self.start, self.grid)

    def plot(self, ax: Axes | None = None, *, smooth: bool = True) -> MapDisplay:
        """Draw the map over the spectrogram.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default on a new figure.
        smooth : bool, default=True
            Whether to blur the map, so that regions show. False draws each cell's own value.

        Returns
        -------
        display : MapDisplay
        """
        display = MapDisplay(
            values=self.values,
            magnitudes=self.grid.magnitudes(self.waveform),
            frequencies=self.frequencies,
            times=self.times,
            unit="Share" if self.method == "deep_taylor" else "Log-odds",
            smooth=smooth,
        ).plot(ax)
        title = f"Log-odds of spoof: {self.margin:+.1f}{self._caveat}"
        display.ax_.set_title(title.replace("; u", "\nU"), fontsize="medium")
        return display

    def listen(self, part: Literal["both", "spoof", "bonafide"] = "both") -> Sound:
        """Play the map as if it were a spectrogram.

        Parameters
        ----------
        part : {"both", "spoof", "bonafide"}, default="both"
            Every cell by its size, or only the positive or the negative ones.

        Returns
        -------
        sound : Sound
            As long as ``waveform``.
        """
        parts = {"both": np.abs(self.values), "spoof": self.values, "bonafide": -self.values}
        check_option("part", part, parts)
        return resynthesize(
            np.fmax(0, parts[part]),
            n_samples=len(self.waveform),
            n_fft=self.grid.n_fft,
            hop_length=self.grid.hop_length,
        )

    def __repr__(self) -> str:
        return (
            f"Attribution({self.method}: margin {self.margin:+.2f}; the map adds up to "
            f"{self.values.sum():+.2f} against {self.reference}{self._caveat}. {self.summary})"
        )

    @property
    def _caveat(self) -> str:
        is_shifted = self.shift_score is not None and self.shift_score > 1
        return f"; unlike the training clips, at {self.shift_score:.1f}" if is_shifted else ""

    def _repr_html_(self) -> str:
        figure, image = Figure(figsize=(7.5, 3.2), layout="constrained"), io.BytesIO()
        self.plot(figure.subplots())
        figure.savefig(image, format="png")
        source = base64.b64encode(image.getvalue()).decode()
        return (
            f'<img alt="Attribution map" src="data:image/png;base64,{source}">'
            f"<p>{self.summary}</p>"
            f"Clip {Sound(self.waveform)._repr_html_()} Map {self.listen()._repr_html_()}"
        )
