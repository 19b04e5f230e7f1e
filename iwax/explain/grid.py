"""The time-frequency cells that maps are drawn on, and the way between them and audio."""

from dataclasses import dataclass
from functools import cached_property

import librosa
import numpy as np
import torch
from torch import Tensor

from iwax.audio import SAMPLE_RATE


@dataclass(frozen=True)
class MelGrid:
    """Slaney mel bands up to 8 kHz, over centred frames under a Hann window."""

    n_mels: int = 128
    n_fft: int = 1024
    hop_length: int = 256

    @cached_property
    def frequencies(self) -> np.ndarray:
        """The bands' centres in Hz."""
        return librosa.mel_frequencies(self.n_mels + 2, fmax=SAMPLE_RATE / 2)[1:-1]

    @cached_property
    def filters(self) -> np.ndarray:
        """The filter bank, of shape (n_mels, n_bins)."""
        return librosa.filters.mel(sr=SAMPLE_RATE, n_fft=self.n_fft, n_mels=self.n_mels)

    @cached_property
    def places(self) -> np.ndarray:
        """Each Fourier bin's place among the bands, as a fractional band number."""
        bins = np.fft.rfftfreq(self.n_fft, 1 / SAMPLE_RATE)
        return np.interp(bins, self.frequencies, np.arange(self.n_mels))

    def shares(self) -> Tensor:
        """Return how each bin divides between its two nearest bands, of shape (n_bins, n_mels)."""
        distances = np.abs(self.places[:, None] - np.arange(self.n_mels))
        return torch.tensor(np.fmax(0, 1 - distances), dtype=torch.float32)

    def times(self, n_samples: int) -> np.ndarray:
        """Return the frames' centres in seconds."""
        return np.arange(0, n_samples + 1, self.hop_length) / SAMPLE_RATE

    def analyze(self, waveform: Tensor) -> Tensor:
        """Return the complex spectrogram, of shape (n_bins, n_times)."""
        window = torch.hann_window(self.n_fft, device=waveform.device)
        return torch.stft(
            waveform,
            self.n_fft,
            self.hop_length,
            window=window,
            pad_mode="constant",
            return_complex=True,
        )

    def synthesize(self, spectrogram: Tensor, n_samples: int) -> Tensor:
        """Invert :meth:`analyze`, differentiably, with any batch axis in front."""
        window = torch.hann_window(self.n_fft, device=spectrogram.device)
        return torch.istft(
            spectrogram, self.n_fft, self.hop_length, window=window, length=n_samples
        )

    def magnitudes(self, waveform: np.ndarray) -> np.ndarray:
        """Return the linear mel spectrogram, of shape (n_mels, n_times)."""
        return self.filters @ self.analyze(torch.tensor(waveform)).abs().numpy()

    def fold(self, values: np.ndarray, n_samples: int) -> np.ndarray:
        """Add a window's map of a repeated clip back onto the clip's own frames."""
        folded = np.zeros((len(values), len(self.times(n_samples))))
        samples = np.arange(values.shape[1]) * self.hop_length % n_samples
        frames = np.minimum(np.round(samples / self.hop_length).astype(int), folded.shape[1] - 1)
        np.add.at(folded.T, frames, values.T)
        return folded
