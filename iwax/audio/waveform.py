"""From samples of any kind to mono 16 kHz, and from there to windows of one length."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
import soxr

SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 64_600

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
MAX_CHANNELS = 64
MAX_HOURS = 6


def scale_pcm(samples: np.ndarray) -> np.ndarray:
    """Return float32 samples, with signed integer PCM scaled to [-1, 1)."""
    if samples.dtype.kind == "i":
        return samples.astype(np.float32) / np.float32(2.0 ** (8 * samples.itemsize - 1))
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


def join_blocks(name: str, blocks: Iterable[tuple[float, np.ndarray]]) -> np.ndarray:
    """Make one checked waveform of ``(sample_rate, (n_channels, n_samples))`` blocks.

    Blocks are mixed and resampled as they come, so memory follows the result's size.
    """
    pieces: list[np.ndarray] = []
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
            pieces.append(mono)
        if resampler:
            pieces.append(resampler.resample_chunk(np.empty(0, np.float32), last=True))
    if not seconds:
        raise ValueError(f"{name} holds no audio samples. Replace it or leave it out.")
    waveform = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    if not len(waveform):  # less than half a sample at 16 kHz
        waveform = samples.mean(keepdims=True)[0]
    if not np.isfinite(waveform).all():
        raise ValueError(f"{name} holds NaN or infinite samples. Repair it or leave it out.")
    return waveform


def iter_windows(waveform: np.ndarray) -> Iterator[np.ndarray]:
    """Yield windows that cover a clip: a short one repeats, and the last aligns to the end."""
    last_start = len(waveform) - WINDOW_SAMPLES
    if last_start < 0:
        yield np.tile(waveform, WINDOW_SAMPLES // len(waveform) + 1)[:WINDOW_SAMPLES]
        return
    for start in [*range(0, last_start, WINDOW_SAMPLES), last_start]:
        yield waveform[start : start + WINDOW_SAMPLES]
