"""From samples of any kind to mono 16 kHz, and from there to windows of one length."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
import soxr

from iwax._utils import check_count

SAMPLE_RATE = 16_000
WINDOW_SAMPLES = 64_600  # about 4 s: AASIST's input length, which the papers share

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000
MAX_CHANNELS = 64
MAX_HOURS = 6

Block = tuple[float, np.ndarray]
"""A sample rate, and samples of shape (n_channels, n_samples)."""

_MIXING_SECONDS = 2
# A channel counts as inverted once its correlation with another is below the first, and until it
# is above the second.
_INVERTED, _UPRIGHT = -0.9, -0.3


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


def check_channel(channel: int | None) -> None:
    """Raise unless the argument called ``channel`` is None or a channel's number."""
    if channel is not None:
        check_count("channel", channel, 0)


def stream_blocks(
    name: str, blocks: Iterable[Block], channel: int | None = None
) -> Iterator[np.ndarray]:
    """Turn blocks into checked mono 16 kHz pieces, of one channel or of the mean of all."""
    pieces: list[np.ndarray] = []
    n_samples = 0
    for piece in _resample(_to_mono(name, blocks, channel)):
        pieces.append(piece)
        n_samples += len(piece)
        if n_samples > WINDOW_SAMPLES:  # a decoder's blocks are too small to check one by one
            yield _check_finite(name, join(pieces))
            pieces, n_samples = [], 0
    if n_samples:
        yield _check_finite(name, join(pieces))


def join(pieces: list[np.ndarray]) -> np.ndarray:
    """Concatenate in time, without copying a lone piece."""
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)


def gather(pieces: Iterable[np.ndarray]) -> np.ndarray:
    """Return a clip that comes in float32 pieces as one array, without holding it twice."""
    pieces = iter(pieces)
    first, second = next(pieces), next(pieces, None)
    if second is None:
        return first
    buffer = bytearray()
    for piece in chain([first, second], pieces):
        buffer += np.ascontiguousarray(piece).data
    return np.frombuffer(buffer, np.float32)


def regroup(pieces: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """Yield the same samples in pieces of ``length`` along the last axis, and then the rest."""
    held, n_held = [], 0
    for piece in pieces:
        held.append(piece)
        n_held += piece.shape[-1]
        if n_held >= length:
            samples, n_held = join(held), n_held % length
            n_whole = samples.shape[-1] - n_held
            yield from (samples[..., start : start + length] for start in range(0, n_whole, length))
            held = [samples[..., n_whole:]] if n_held else []
    if n_held:
        yield join(held)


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
    yield Window(row, held_from, len(tail), True, fix_length(tail))


def first_samples(pieces: Iterable[np.ndarray], n_samples: int | None) -> Iterator[np.ndarray]:
    """Yield the first ``n_samples`` of a clip that comes in pieces, or all of it for None."""
    for piece in pieces:
        yield piece[:n_samples]
        if n_samples is not None and (n_samples := n_samples - len(piece)) <= 0:
            return


def fix_length(waveform: np.ndarray, length: int = WINDOW_SAMPLES) -> np.ndarray:
    """Return the first ``length`` samples of a clip, which repeats if it is shorter."""
    return waveform[:length] if len(waveform) >= length else np.resize(waveform, length)


def _to_mono(
    name: str, blocks: Iterable[Block], channel: int | None
) -> Iterator[tuple[float, np.ndarray]]:
    seconds = 0.0
    for (rate, n_channels), run in groupby(blocks, key=lambda block: (block[0], len(block[1]))):
        check_limits(name, rate, n_channels, seconds)
        if channel is not None and channel >= n_channels:
            raise ValueError(
                f"{name} has {n_channels} channel(s), so no channel={channel}. They count from 0."
            )
        is_mixed = channel is None and n_channels > 1
        pieces = (scale_pcm(samples if is_mixed else samples[channel or 0]) for _, samples in run)
        for mono in _mix(pieces, n_channels, rate) if is_mixed else pieces:
            seconds += len(mono) / rate
            check_limits(name, rate, n_channels, seconds)
            yield rate, mono
    if not seconds:
        raise ValueError(f"{name} holds no audio samples. Replace it or leave it out.")


def _mix(pieces: Iterable[np.ndarray], n_channels: int, rate: float) -> Iterator[np.ndarray]:
    """Yield the mean of the channels, with any that is another's negative turned over.

    Polarity is judged in stretches of a fixed length, so it does not depend on how the samples
    arrive, nor on how many are read.
    """
    signs, length = np.ones((n_channels, 1), np.float32), round(_MIXING_SECONDS * rate)
    for number, samples in enumerate(regroup(pieces, length)):
        samples = np.ascontiguousarray(samples)
        if not number or samples.shape[1] > length // 8:  # a short end correlates by chance
            _update_signs(signs, samples)
        yield (samples * signs).mean(axis=0)


def _update_signs(signs: np.ndarray, samples: np.ndarray) -> None:
    with np.errstate(all="ignore"):  # a silent channel correlates with nothing
        centred = samples - samples.mean(axis=1, keepdims=True)
        products = np.einsum("it,jt->ij", centred, centred)
        norms = np.sqrt(products.diagonal())
        correlations = np.nan_to_num(products / np.outer(norms, norms))
    for channel in range(1, len(signs)):
        with_earlier = correlations[channel, :channel] * signs[:channel, 0]
        strongest = with_earlier[np.abs(with_earlier).argmax()]
        signs[channel] = -1 if strongest < (_UPRIGHT if signs[channel] < 0 else _INVERTED) else 1


def _resample(pieces: Iterable[tuple[float, np.ndarray]]) -> Iterator[np.ndarray]:
    for rate, run in groupby(pieces, key=lambda piece: piece[0]):
        if rate == SAMPLE_RATE:
            yield from (mono for _, mono in run)
            continue
        resampler, n_samples = soxr.ResampleStream(rate, SAMPLE_RATE, 1), 0
        for _, mono in run:
            n_samples += len(mono)
            yield resampler.resample_chunk(np.ascontiguousarray(mono))
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)
        if 0 < n_samples * SAMPLE_RATE / rate < 0.5:  # the resampler gave nothing
            yield mono.mean(keepdims=True)


def _check_finite(name: str, waveform: np.ndarray) -> np.ndarray:
    if not np.isfinite(waveform).all():
        raise ValueError(f"{name} holds NaN or infinite samples. Repair it or leave it out.")
    return waveform
