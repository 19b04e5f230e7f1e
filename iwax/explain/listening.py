"""From a map, or any mel spectrogram, to audio."""

import base64
import io
import os
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import librosa
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.io import wavfile

from iwax._files import writing_atomically
from iwax.audio import SAMPLE_RATE
from iwax.explain.grid import MelGrid

_N_ITERATIONS = 60
_PEAK = 0.95
_SEED: Any = {"random_state" if version("librosa").startswith("0.") else "rng": 0}


@dataclass(frozen=True, eq=False)
class Sound:
    """Mono audio at 16 kHz, which plays in a notebook.

    Parameters
    ----------
    waveform : ndarray of shape (n_samples,)
        With full scale at 1.
    """

    waveform: np.ndarray

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write a 16-bit WAV file."""
        with writing_atomically(file) as draft:
            draft.write_bytes(self._to_wav())

    def loudest(self) -> np.ndarray:
        """Return the paper's top-10% view: the waveform with all but its largest tenth at zero."""
        sizes = np.abs(self.waveform)
        return np.where(sizes >= np.quantile(sizes, 0.9), self.waveform, 0)

    def plot_loudest(self, ax: Axes | None = None) -> Axes:
        """Draw :meth:`loudest` against time, on ``ax`` or else on a new figure."""
        ax = plt.subplots(figsize=(7.5, 2), layout="constrained")[1] if ax is None else ax
        ax.plot(np.arange(len(self.waveform)) / SAMPLE_RATE, self.loudest(), linewidth=0.5)
        ax.set(xlabel="Time (s)", ylabel="Amplitude (full scale)", ylim=(-1, 1))
        return ax

    def _to_wav(self) -> bytes:
        file = io.BytesIO()
        wavfile.write(file, SAMPLE_RATE, (self.waveform.clip(-1, 1) * 32767).round().astype("i2"))
        return file.getvalue()

    def _repr_html_(self) -> str:
        source = base64.b64encode(self._to_wav()).decode()
        return f'<audio controls src="data:audio/wav;base64,{source}"></audio>'


def resynthesize(
    magnitudes: ArrayLike, *, n_samples: int | None = None, n_fft: int = 1024, hop_length: int = 256
) -> Sound:
    """Find audio with this mel spectrogram, by 60 rounds of classic Griffin-Lim from a fixed seed.

    Parameters
    ----------
    magnitudes : array-like of shape (n_mels, n_times)
        Linear, not in decibels, in Slaney bands up to 8 kHz.
    n_samples : int, default=None
        The length at 16 kHz. By default it ends at the last frame's centre.
    n_fft, hop_length : int, default=1024 and 256
        The frames' length and hop in samples.

    Returns
    -------
    sound : Sound
        With its peak at 0.95. All zeros give silence.
    """
    mel = np.asarray(magnitudes, float)
    if mel.ndim != 2 or not mel.size or not (np.isfinite(mel) & (mel >= 0)).all():
        raise ValueError(
            f"magnitudes must have shape (n_mels, n_times), be finite and not be negative. Got "
            f"shape {mel.shape}. Pass linear magnitudes, not decibels."
        )
    n_samples = n_samples or (mel.shape[1] - 1) * hop_length
    if not mel.any():
        return Sound(np.zeros(n_samples, np.float32))
    inverse = np.linalg.pinv(MelGrid(len(mel), n_fft, hop_length).filters)
    linear = np.fmax(0, inverse @ (mel / mel.max())).astype(np.float32)
    # Silent frames give the last samples a full overlap, and a tiny clip a whole frame.
    linear = np.pad(linear, [(0, 0), (0, n_fft // hop_length + 1)])
    waveform = librosa.griffinlim(
        linear, n_iter=_N_ITERATIONS, hop_length=hop_length, momentum=0, **_SEED
    )
    waveform = librosa.util.fix_length(waveform, size=n_samples)
    return Sound(waveform * (_PEAK / (np.abs(waveform).max() or 1)))
