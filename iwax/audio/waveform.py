"""From samples of any kind to mono 16 kHz, and from there to windows of one length."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import soxr

SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 64_600

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
MAX_CHANNELS = 64
MAX_HOURS = 6


class Window(NamedTuple):
    """One window of a clip, as :meth:`Audio.windows` yields it.

    Attributes
    ----------
    row : int
        The clip's place in the view.
    start : int
        The number of the window's first sample in the clip.
    n_samples : int
        How many samples are the clip's own: under 64,600 only if a short clip repeats.
    is_last : bool
        Whether the clip ends with this window.
    samples : ndarray or tensor of shape (64600,)
        The audio, before any filter.
    """

    row: int
    start: int
    n_samples: int
    is_last: bool
    samples: np.ndarray


def scale_pcm(samples: np.ndarray) -> np.ndarray:
    """Return float32 samples, with signed integer PCM scaled to [-1, 1)."""
    if samples.dtype.kind == "i":
        return np.multiply(samples, 2.0 ** (1 - 8 * samples.itemsize), dtype=np.float32)
    return samples.astype(np.float32, copy=False)


def check_limits(name: str, sample_rate: float, n_channels: int, seconds: float) -> None:
    """Refuse audio that is past the stated size limits."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise ValueError(
            f"{name} has a sample rate of {sample_rate} Hz. "
            f"Resample it to between {MIN_SAMPLE_RATE:,} and {MAX_SAMPLE_RATE:,} Hz."
        )
    if n_channels > MAX_CHANNELS:
        raise ValueError(
            f"{name} has {n_channels} channels. Mix it down to {MAX_CHANNELS} or less."
        )
    if seconds > MAX_HOURS * 3600:
        raise ValueError(f"{name} lasts over {MAX_HOURS} hours. Split it into shorter recordings.")


def stream_blocks(name: str, blocks: Iterable[tuple[float, np.ndarray]]) -> Iterator[np.ndarray]:
    """Turn ``(sample_rate, (n_channels, n_samples))`` blocks into checked mono 16 kHz pieces."""
    pieces: list[np.ndarray] = []
    n_samples = 0
    for piece in _to_mono(name, blocks):
        pieces.append(piece)
        n_samples += len(piece)
        if n_samples > WINDOW_SAMPLES:  # a decoder's blocks are too small to check one by one
            yield _check_finite(name, join(pieces))
            pieces, n_samples = [], 0
    if n_samples:
        yield _check_finite(name, join(pieces))


def join(pieces: list[np.ndarray]) -> np.ndarray:
    """Concatenate, without copying a lone piece."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def cut_windows(row: int, pieces: Iterable[np.ndarray], hop: int) -> Iterator[Window]:
    """Yield the windows of a clip that comes in pieces, holding only what later ones need."""
    pieces = iter(pieces)
    held, held_from, start = next(pieces), 0, 0
    while True:
        while start + WINDOW_SAMPLES < held_from + len(held):
            samples = held[start - held_from :][:WINDOW_SAMPLES]
            yield Window(row, start, WINDOW_SAMPLES, False, samples)
            start += hop
        tail = held[-WINDOW_SAMPLES:]
        held_from += len(held) - len(tail)
        if (piece := next(pieces, None)) is None:
            break
        held = np.concatenate([tail, piece])
    yield Window(row, held_from, len(tail), True, next(iter_windows(tail)))


def take(pieces: Iterable[np.ndarray], n_samples: int | None) -> Iterator[np.ndarray]:
    """Yield the first ``n_samples`` of a clip that comes in pieces, or all of it for None."""
    for piece in pieces:
        yield piece[:n_samples]
        if n_samples is not None and (n_samples := n_samples - len(piece)) <= 0:
            return


def iter_windows(waveform: np.ndarray, length: int = WINDOW_SAMPLES) -> Iterator[np.ndarray]:
    """Yield windows that cover a clip: a short one repeats, and the last aligns to the end."""
    if len(waveform) < length:
        n_whole, rest = divmod(length, len(waveform))
        yield np.concatenate([*[waveform] * n_whole, waveform[:rest]])
        return
    for start in window_starts(len(waveform), length):
        yield waveform[start : start + length]


def window_starts(n_samples: int, length: int = WINDOW_SAMPLES) -> list[int]:
    """Return the first sample of each of :func:`iter_windows`."""
    last = max(0, n_samples - length)
    return [*range(0, last, length), last]


def _to_mono(name: str, blocks: Iterable[tuple[float, np.ndarray]]) -> Iterator[np.ndarray]:
    seconds = 0.0
    for rate, run in groupby(blocks, key=lambda block: block[0]):
        resampler = None
        for _, samples in run:
            seconds += samples.shape[1] / max(rate, 1)
            check_limits(name, rate, len(samples), seconds)
            samples = scale_pcm(samples)
            mono = samples[0] if len(samples) == 1 else samples.mean(axis=0)
            if rate != SAMPLE_RATE:
                resampler = resampler or soxr.ResampleStream(rate, SAMPLE_RATE, 1)
                mono = resampler.resample_chunk(np.ascontiguousarray(mono))
            yield mono
        if resampler:
            yield resampler.resample_chunk(np.empty(0, np.float32), last=True)
    if not seconds:
        raise ValueError(f"{name} holds no audio samples. Replace it or leave it out.")
    if seconds * SAMPLE_RATE < 0.5:  # the resampler gave nothing
        yield samples.mean(keepdims=True)[0]


def _check_finite(name: str, waveform: np.ndarray) -> np.ndarray:
    if not np.isfinite(waveform).all():
        raise ValueError(f"{name} holds NaN or infinite samples. Repair it or leave it out.")
    return waveform
