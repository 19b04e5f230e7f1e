"""The one gate for audio input, and the lazy view behind it."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from iwax._utils import check_count, check_dense_size, progress, select_rows
from iwax.audio.decode import file_size, stream_audio
from iwax.audio.waveform import (
    MAX_CHANNELS,
    SAMPLE_RATE,
    WINDOW_SAMPLES,
    Window,
    check_limits,
    cut_windows,
    join,
    stream_blocks,
    take,
)
from iwax.audio.workers import decode_files

_BLOCK_SAMPLES = 2**20


class BandFilter(Protocol):
    """What a view needs of a filter."""

    low_hz: float
    high_hz: float
    __call__: Callable[..., Any]

    @property
    def kernel(self) -> np.ndarray:
        """Its taps."""


class Audio:
    """A lazy list of clips, each read as mono 16 kHz audio of 64,600 samples.

    Every estimator wraps its input in this view, so you need it only to state the sample rate
    of arrays. Nothing is decoded until it is read. The order is always: decode, mix to mono,
    resample, fix the length, filter.

    An integer index gives the clip's first window. A slice, mask or array of rows gives
    another view.

    Parameters
    ----------
    clips : sequence of length n_clips
        Paths, or arrays or tensors of shape (n_samples,), or one of shape
        (n_clips, n_samples). A clip in a list may also have a short axis of channels.
        Samples are floats, or int16 or int32 PCM.
    sample_rate : float, default=16000
        The rate of the arrays in Hz. Files state their own.

    Attributes
    ----------
    filters : tuple of SincBandFilter
        What each window passes through when it is read.

    Examples
    --------
    >>> audio = Audio([np.zeros(8_000), np.zeros(480_000)], sample_rate=48_000)
    >>> audio.shape, audio[0].shape, len(audio[1:])
    ((2, 64600), (64600,), 1)
    """

    def __init__(self, clips: Any, *, sample_rate: float = SAMPLE_RATE) -> None:
        check_limits("Audio(sample_rate=...)", sample_rate, 1, 0)
        self._clips = [_check_clip(clip, row) for row, clip in enumerate(_list_clips(clips))]
        self._rows = np.arange(len(self._clips))
        self.sample_rate = sample_rate
        self.filters: tuple[BandFilter, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        """The number of clips and of samples in a window."""
        return len(self), WINDOW_SAMPLES

    def __len__(self) -> int:
        return len(self._clips)

    def __repr__(self) -> str:
        return f"Audio({len(self)} clips, filters={list(self.filters)})"

    def __getitem__(self, key: Any) -> Any:
        rows = select_rows(key, len(self))
        if isinstance(rows, int):
            return np.asarray(self[rows : rows + 1])[0]
        view = copy.copy(self)
        view._clips, view._rows = [self._clips[row] for row in rows], self._rows[rows]
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        check_dense_size(self.shape, "Take a slice of the clips first.")
        dense = np.empty(self.shape, dtype or np.float32)
        for row, window in self.unfiltered_windows(every=False):
            dense[row] = self.apply_filters(window)
        return dense

    def name(self, row: int) -> str:
        """Return what messages call a clip: its path, or its place in the original input."""
        clip = self._clips[row]
        return clip if isinstance(clip, str) else f"Clip {self._rows[row]}"

    def with_filters(self, *filters: BandFilter) -> Self:
        """Return a view of the same clips that also passes through ``filters``."""
        view = copy.copy(self)
        view.filters = self.filters + filters
        return view

    def filtered_like(self, other: "Audio") -> Self:
        """Return this view through another's filters, unless it has just those already.

        A Pipeline transforms ``X_val`` since scikit-learn 1.10, and did not before.
        """
        own, wanted = ([f.kernel.tobytes() for f in view.filters] for view in (self, other))
        return self if own == wanted else self.with_filters(*other.filters)

    def apply_filters(self, windows: Any) -> Any:
        """Filter an array or tensor of shape (..., n_samples) where it lies."""
        for band_filter in self.filters:
            windows = band_filter(windows)
        return windows

    def windows(
        self, *, hop: int = WINDOW_SAMPLES, first_only: bool = False, in_place: bool = False
    ) -> Iterator[Window]:
        """Yield the windows of each clip in turn. A long file is never held whole.

        The windows are unfiltered: call :meth:`apply_filters` once they are on their device.

        Parameters
        ----------
        hop : int, default=64600
            Samples from one window to the next. The last aligns to the clip's end.
        first_only : bool, default=False
            Whether to stop after each clip's first window.
        in_place : bool, default=False
            Whether to leave the samples on their GPU, if all clips are tensors on one.

        Yields
        ------
        window : Window
            Its ``row``, ``start``, ``n_samples``, ``is_last`` and ``samples``.
        """
        check_count("hop", hop)
        clips: Iterable[Iterable[np.ndarray]]
        if in_place and self._is_on_gpu():
            clips = ([clip[0]] for clip in self._clips)
        else:
            # One sample more than a window tells whether the first is also the last.
            clips = self._streams(WINDOW_SAMPLES + 1 if first_only else None)
        for row, pieces in enumerate(clips):
            yield from islice(cut_windows(row, pieces, hop), 1 if first_only else None)

    def unfiltered_windows(self, *, every: bool) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a clip's row with its first window, or with ``every`` window in turn."""
        return ((w.row, w.samples) for w in self.windows(first_only=not every))

    def windows_in_place(self, *, every: bool) -> Iterator[tuple[int, Any]]:
        """Act as :meth:`unfiltered_windows`, but leave clips on their GPU if all are on one."""
        return ((w.row, w.samples) for w in self.windows(first_only=not every, in_place=True))

    def waveforms(self, max_samples: int | None = None) -> Iterator[np.ndarray]:
        """Yield each clip as mono 16 kHz samples, before its length is fixed and any filter."""
        return (join(list(pieces)) for pieces in self._streams(max_samples))

    def stream(self, row: int) -> Iterator[np.ndarray]:
        """Yield one of :meth:`waveforms` in pieces, so that a long one is never held whole."""
        clip = self._clips[row]
        if isinstance(clip, str):
            return stream_audio(clip)
        starts = range(0, max(1, clip.shape[1]), _BLOCK_SAMPLES)
        blocks = ((self.sample_rate, _to_numpy(clip[:, s : s + _BLOCK_SAMPLES])) for s in starts)
        check_limits(self.name(row), self.sample_rate, 1, clip.shape[1] / self.sample_rate)
        return stream_blocks(self.name(row), blocks)

    def source_digest(self, row: int) -> bytes:
        """Return the SHA-256 of a clip as it was given, which takes no decoding."""
        clip = self._clips[row]
        if isinstance(clip, str):
            file_size(clip)  # says so if there is no file
            with Path(clip).open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        samples = np.ascontiguousarray(_to_numpy(clip))
        digest = hashlib.sha256(f"{samples.dtype.str} {samples.shape} {self.sample_rate}".encode())
        digest.update(samples.data)
        return digest.digest()

    def hashes(self) -> np.ndarray:
        """Return a number for each clip's first window, the same under any name or filter."""
        windows = progress(self.unfiltered_windows(every=False), "Reading", total=len(self))
        digests = (hashlib.sha256(window.tobytes()).digest()[:8] for _, window in windows)
        return np.frombuffer(b"".join(digests), "<u8").copy()

    def _streams(self, max_samples: int | None) -> Iterator[Iterable[np.ndarray]]:
        decoded = decode_files([clip for clip in self._clips if isinstance(clip, str)], max_samples)
        for row, clip in enumerate(self._clips):
            if isinstance(clip, str):
                yield next(decoded)
            else:
                yield take(self.stream(row), max_samples)

    def _is_on_gpu(self) -> bool:
        are_tensors = all(hasattr(clip, "detach") for clip in self._clips)
        return are_tensors and self.sample_rate == SAMPLE_RATE


def as_audio(X: Any) -> Audio:
    """Return ``X`` as an :class:`Audio` view."""
    return X if isinstance(X, Audio) else Audio(X)


def is_one_clip(X: Any) -> bool:
    """Tell a lone path or waveform from a list of them."""
    if isinstance(X, str | os.PathLike):
        return True
    is_flat = getattr(X, "ndim", None) == 1 or isinstance(X, list | tuple)
    first: Any = next(iter(X), None) if is_flat else None
    return isinstance(first, Real) or (hasattr(first, "detach") and not first.ndim)


def as_one_clip(clip: Any) -> Audio:
    """Return a path, a waveform, or a list or view of one clip as a view."""
    is_listed = isinstance(clip, Audio | list | tuple) and not is_one_clip(clip)
    audio = as_audio(clip if is_listed else [clip])
    if len(audio) > 1:
        raise ValueError(f"Expected one recording, got {len(audio)}. Pass them one at a time.")
    return audio


def _list_clips(clips: Any) -> list[Any]:
    if isinstance(clips, str | bytes | os.PathLike):
        raise TypeError(f"Expected several clips, got the lone path {clips!r}. Wrap it in a list.")
    if isinstance(clips, Audio):
        raise TypeError("These clips are an Audio view already. Pass the view on as it is.")
    if hasattr(clips, "paths"):
        raise TypeError("Expected clips, got a corpus. Pass corpus.paths.")
    if isinstance(clips, Mapping | Set) or not isinstance(clips, Iterable):
        raise TypeError(f"Expected a list of paths or waveforms, got {type(clips).__name__}.")
    shape: Any = getattr(clips, "shape", ())
    if len(shape) > 2 and shape[1] > MAX_CHANNELS:
        raise ValueError(f"Expected audio, got features of shape {tuple(shape)}.")
    if len(shape) == 2 and not _can_stay_on_gpu(clips):
        clips = _to_numpy(clips)
        if clips.dtype.kind in "OU":
            raise TypeError("Expected a list of paths, got a table. Pass its column of paths.")
        if shape[1] <= 2 and shape[0] > 1_000:
            raise ValueError(
                f"Shape {tuple(shape)} looks like one recording, not like (n_clips, n_samples). "
                "Wrap it in a list."
            )
    listed = list(clips)
    if not listed:
        raise ValueError("Expected at least one clip, got none.")
    return listed


def _check_clip(clip: Any, row: int) -> Any:
    """Return an absolute path, or samples of shape (n_channels, n_samples)."""
    if isinstance(clip, str | os.PathLike):
        name = os.fspath(clip)  # pathlib is slow for a corpus's many paths
        return name if os.path.isabs(name) else str(Path(name).expanduser().absolute())  # noqa: PTH117
    if _can_stay_on_gpu(clip) and clip.ndim == 1:
        return clip.detach()[None]
    samples = _to_numpy(clip)
    if samples.ndim == 0:
        raise TypeError(
            f"Clip {row} is {clip!r}, not a path or a waveform. "
            "If you passed one waveform, wrap it in a list."
        )
    if samples.dtype.kind != "f" and samples.dtype.name not in {"int16", "int32"}:
        raise TypeError(
            f"Clip {row} has samples of type {samples.dtype}. Pass floats, or int16 or int32 PCM."
        )
    if samples.ndim == 1:
        return samples[None]
    if samples.ndim > 2 or not 0 < min(samples.shape) <= MAX_CHANNELS:
        raise ValueError(
            f"Clip {row} has shape {samples.shape}. "
            f"Pass (n_samples,), or add one axis of at most {MAX_CHANNELS} channels."
        )
    return samples if samples.shape[0] <= samples.shape[1] else samples.T


def _can_stay_on_gpu(samples: Any) -> bool:
    """Tell whether this is a GPU's tensor that slicing alone turns into windows."""
    return (
        getattr(samples, "is_cuda", False)
        and samples.is_floating_point()
        and samples.ndim > 0
        and samples.shape[-1] >= WINDOW_SAMPLES
    )


def _to_numpy(samples: Any) -> np.ndarray:
    if hasattr(samples, "detach"):  # a tensor, known without importing torch
        samples = samples.detach().cpu()
        return (samples.float() if samples.is_floating_point() else samples).numpy()
    return np.asarray(samples)
