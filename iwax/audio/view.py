"""The one gate for audio input, and the lazy view behind it."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol, Self

import numpy as np

from iwax._utils import check_count, check_dense_size, progress, select_rows
from iwax.audio.alteration import Alteration, Augmenter
from iwax.audio.clips import as_clips, is_described
from iwax.audio.clips import is_one_clip as is_one_clip
from iwax.audio.reading import Reader, check_files
from iwax.audio.waveform import (
    SAMPLE_RATE,
    WINDOW_SAMPLES,
    Window,
    check_channel,
    check_limits,
    cut_windows,
    gather,
)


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
    of arrays, pick a channel, find bad files or alter clips. Nothing is decoded until it is
    read. The order is always: decode, mix to mono, resample, alter, fix the length, filter.

    An integer index gives the clip's first window. A slice, mask or array of rows gives
    another view.

    Parameters
    ----------
    clips : sequence of length n_clips
        Each is a path, a file's bytes, an open binary file, an array or tensor of shape
        (n_samples,), a ``(samples, rate)`` pair, or an audio row of a Hugging Face data set.
        Samples are floats, or int16 or int32 PCM, and may have a short axis of channels.
        One array or tensor of shape (n_clips, n_samples) also serves.
    sample_rate : float, default=16000
        The rate of bare arrays in Hz. Files, pairs and rows state their own.
    channel : int, optional
        The channel to read, counted from 0. By default the channels are averaged.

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

    def __init__(
        self, clips: Any, *, sample_rate: float = SAMPLE_RATE, channel: int | None = None
    ) -> None:
        if isinstance(clips, Audio):
            raise TypeError("These clips are an Audio view already. Pass the view on as it is.")
        check_limits("Audio(sample_rate=...)", sample_rate, 1, 0)
        check_channel(channel)
        self._clips = as_clips(clips, sample_rate)
        self._reader = Reader(channel)
        self._is_checked = False
        self.sample_rate = sample_rate
        self.filters: tuple[BandFilter, ...] = ()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_reader" not in state:  # pickled by 0.2.0
            view = Audio(state["_clips"], sample_rate=state["sample_rate"])
            state = vars(view.with_filters(*state["filters"]))
        vars(self).update(state)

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
        view._clips = [self._clips[row] for row in rows]
        return view

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        check_dense_size(self.shape, "Take a slice of the clips first.")
        dense = np.empty(self.shape, dtype or np.float32)
        for window in self.windows(first_only=True):
            dense[window.row] = self.apply_filters(window.samples)
        return dense

    def name(self, row: int) -> str:
        """Return what messages call a clip: its path, or its place in the original input."""
        return self._clips[row].name

    def count_channels(self, row: int) -> int:
        """Return how many channels a clip starts with."""
        return next((len(samples) for _, samples in self._clips[row].blocks()), 1)

    def check(self) -> None:
        """Raise one error for all files that are missing, empty, or bad by their first bytes.

        Every read does this before it starts. :meth:`problems` finds the other bad files too.
        """
        if not self._is_checked:
            check_files(self._clips)
            self._is_checked = True

    def problems(self) -> np.ndarray:
        """Read every clip to its end, and say what is wrong with each.

        Returns
        -------
        problems : ndarray of shape (n_clips,)
            The message of the error that each clip raises, or ``""`` for a good one.

        Examples
        --------
        >>> Audio([np.ones(100), b""]).problems().tolist()
        ['', 'Clip 1 is empty. Replace it or leave it out.']
        """
        return np.array(self._reader.find_problems(self._clips), object)

    def altered(
        self, augment: Sequence[Augmenter], *, seed: int = 0, max_samples: int | None = None
    ) -> Self:
        """Return a view with one altered copy of each clip, in the same rows and filters.

        A copy depends only on the clip's samples and on these arguments.

        Parameters
        ----------
        augment : sequence of callables
            Each takes ``(waveform, rng)`` and returns a 16 kHz waveform. They apply in turn.
        seed : int, default=0
            Another seed gives other copies.
        max_samples : int, optional
            A longer clip gives one random stretch of this length, which is then altered.
            By default a long clip is altered whole, in pieces of about a minute.

        Returns
        -------
        copies : Audio

        Examples
        --------
        >>> Audio([np.ones(100)]).altered([lambda waveform, rng: waveform / 2])[0][:2]
        array([0.5, 0.5], dtype=float32)
        """
        alteration = Alteration(augment, seed, max_samples)
        view = copy.copy(self)
        view._reader = replace(self._reader, alterations=(*self._reader.alterations, alteration))
        return view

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
            clips = ([clip.source[0]] for clip in self._clips)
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
        return map(gather, self._streams(max_samples))

    def stream(self, row: int) -> Iterator[np.ndarray]:
        """Yield one of :meth:`waveforms` in pieces, so that a long one is never held whole."""
        return self._reader.stream(self._clips[row])

    def source_digest(self, row: int) -> bytes:
        """Return a SHA-256 of a clip as it was given and of how it is read, without decoding."""
        self.check()
        digest, recipe = self._clips[row].digest(), self._reader.recipe()
        return hashlib.sha256(digest + recipe).digest() if recipe else digest

    def hashes(self) -> np.ndarray:
        """Return a number for each clip's first window, whatever its name, filter or alteration."""
        self.check()
        originals = copy.copy(self)
        originals._reader = replace(self._reader, alterations=())
        windows = progress(originals.windows(first_only=True), "Reading", total=len(self))
        digests = (hashlib.sha256(window.samples.tobytes()).digest()[:8] for window in windows)
        return np.frombuffer(b"".join(digests), "<u8").copy()

    def _streams(self, max_samples: int | None) -> Iterator[Iterable[np.ndarray]]:
        self.check()
        yield from self._reader.streams(self._clips, max_samples)

    def _is_on_gpu(self) -> bool:
        """Tell whether slicing alone turns every clip, a GPU's tensor, into its windows."""
        return self._reader == Reader() and all(
            hasattr(clip.source, "detach") and clip.sample_rate == SAMPLE_RATE
            for clip in self._clips
        )


def as_audio(X: Any) -> Audio:
    """Return ``X`` as an :class:`Audio` view."""
    return X if isinstance(X, Audio) else Audio(X)


def is_audio(X: Any) -> bool:
    """Tell what can only be audio (a view, files, pairs or rows) from numbers, such as features."""
    if isinstance(X, Audio) or is_described(X):
        return True
    is_list = hasattr(X, "__len__") and isinstance(X, Iterable) and getattr(X, "ndim", 1) == 1
    return is_list and is_described(next(iter(X), None))


def as_one_clip(clip: Any) -> Audio:
    """Return a clip in any form, or a list or view of one, as a view."""
    is_listed = isinstance(clip, Audio | list | tuple) and not is_one_clip(clip)
    audio = as_audio(clip if is_listed else [clip])
    if len(audio) > 1:
        raise ValueError(f"Expected one recording, got {len(audio)}. Pass them one at a time.")
    return audio
