"""Seeded augmentation. Each is a callable from ``(waveform, rng)`` to a 16 kHz waveform."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import signal
from sklearn.base import BaseEstimator

from iwax._utils import check_option
from iwax.audio.conditions import mix
from iwax.audio.decode import load_audio
from iwax.audio.waveform import SAMPLE_RATE

Files = Sequence[str | os.PathLike[str]]


@dataclass(repr=False, eq=False)
class RawBoost(BaseEstimator):
    """The channel and device noise of RawBoost (Tak et al., 2022), which needs no files.

    Parameters
    ----------
    algorithm : int, default=5
        1 is convolutive noise, 2 impulsive and 3 stationary. In series: 4 is all three, 5 is 1
        and 2, 6 is 1 and 3, and 7 is 2 and 3. 8 sums 1 and 2. The authors use 5 for ASVspoof
        LA and 3 for DF.

    Examples
    --------
    >>> RawBoost()(np.ones(16_000, np.float32), np.random.default_rng(0)).shape
    (16000,)
    """

    algorithm: int = 5

    def __call__(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a distorted copy of a waveform of shape (n_samples,)."""
        check_option("algorithm", self.algorithm, [*_IN_SERIES, 8])
        if self.algorithm == 8:
            waveform = _limit(_convolutive(waveform, rng) + _impulsive(waveform, rng))
        for distort in _IN_SERIES.get(self.algorithm, ()):
            waveform = distort(waveform, rng)
        return waveform.astype(np.float32)


@dataclass(repr=False, eq=False)
class AddNoise(BaseEstimator):
    """Add a random stretch of one of your noise recordings, such as MUSAN's.

    Parameters
    ----------
    paths : sequence of paths
        The recordings. A short one repeats.
    snr_db : (low, high), default=(5, 20)
        The range of signal-to-noise ratios.
    probability : float, default=0.5
        The share of clips that get noise.
    """

    paths: Files
    snr_db: tuple[float, float] = (5, 20)
    probability: float = 0.5

    def __call__(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a waveform of shape (n_samples,), with noise or as it is."""
        noise = _maybe_draw(self.paths, self.probability, rng)
        if noise is None:
            return waveform
        stretch = noise.take(rng.integers(len(noise)) + np.arange(len(waveform)), mode="wrap")
        return mix(waveform, stretch, rng.uniform(*self.snr_db)).astype(np.float32)


@dataclass(repr=False, eq=False)
class Reverberate(BaseEstimator):
    """Convolve with one of your room impulse responses, scaled to unit energy and without delay.

    Parameters
    ----------
    paths : sequence of paths
        The impulse responses.
    probability : float, default=0.5
        The share of clips that get reverberation.
    """

    paths: Files
    probability: float = 0.5

    def __call__(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a waveform of shape (n_samples,), in a room or as it is."""
        response = _maybe_draw(self.paths, self.probability, rng)
        if response is None:
            return waveform
        direct_path = np.abs(response).argmax()
        wet = signal.fftconvolve(waveform, response / np.linalg.norm(response))
        return wet[direct_path : direct_path + len(waveform)].astype(np.float32)


def _maybe_draw(paths: Files, probability: float, rng: np.random.Generator) -> np.ndarray | None:
    if isinstance(paths, str | os.PathLike) or not len(paths):
        raise ValueError(f"paths must be a list of audio files, got {paths!r}.")
    if not 0 <= probability <= 1:
        raise ValueError(f"probability must be from 0 to 1, got {probability}.")
    if rng.random() >= probability:
        return None
    path = list(paths)[rng.integers(len(paths))]
    samples = load_audio(path)
    if not samples.any():
        raise ValueError(f"{path} is silent, so it cannot augment anything. Leave it out.")
    return samples


def _limit(waveform: np.ndarray) -> np.ndarray:
    return waveform / max(1, np.abs(waveform).max())


def _random_filter(waveform: np.ndarray, gain_db: float, rng: np.random.Generator) -> np.ndarray:
    """Pass a waveform through five random band-stop filters."""
    cascade = np.ones(1)
    for centre, width, n_taps in rng.uniform([20, 100, 10], [8000, 1000, 100], (5, 3)):
        edges = np.clip([centre - width / 2, centre + width / 2], 0.001, SAMPLE_RATE / 2 - 0.001)
        cascade = np.convolve(cascade, signal.firwin(int(n_taps) | 1, edges, fs=SAMPLE_RATE))
    cascade *= 10 ** (gain_db / 20) / np.abs(np.fft.rfft(cascade, 1024)).max()
    return signal.oaconvolve(waveform, cascade)[(len(cascade) + 1) // 2 :][: len(waveform)]


def _convolutive(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    total, power = np.zeros(len(waveform)), np.ones(len(waveform))
    for gain_db in [0, *rng.uniform(-20, -5, 4)]:
        power = power * waveform
        total += _random_filter(power, gain_db, rng)
    return _limit(total - total.mean())


def _impulsive(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    places = rng.choice(len(waveform), int(rng.uniform(0, 0.1) * len(waveform)), replace=False)
    gains = np.ones(len(waveform))
    gains[places] += 2 * rng.uniform(-1, 1, (2, len(places))).prod(axis=0)
    return _limit(waveform * gains)


def _stationary(waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noise = _random_filter(rng.normal(size=len(waveform)), 0, rng)
    return mix(waveform, noise, rng.uniform(10, 40))


_IN_SERIES = {
    1: [_convolutive],
    2: [_impulsive],
    3: [_stationary],
    4: [_convolutive, _impulsive, _stationary],
    5: [_convolutive, _impulsive],
    6: [_convolutive, _stationary],
    7: [_impulsive, _stationary],
}
