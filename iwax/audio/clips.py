"""The forms in which a clip may be given, and how each is read."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from iwax.audio.decode import as_file, decode, is_file, name_of, open_file
from iwax.audio.waveform import MAX_CHANNELS, WINDOW_SAMPLES, Block, check_limits

_BLOCK_SAMPLES = 2**20  # of an array at a time, so that a long one is never copied whole


class Clip(NamedTuple):
    """One checked clip."""

    name: str
    """What messages call it."""
    source: Any
    """An absolute path, a file's contents, or an array or tensor (n_channels, n_samples)."""
    sample_rate: float | None = None
    """In Hz, or None for a file, which states its own."""

    @property
    def is_file(self) -> bool:
        """Whether it has to be decoded."""
        return self.sample_rate is None

    def blocks(self) -> Iterator[Block]:
        """Yield the samples as they are stored."""
        if self.sample_rate is None:
            yield from decode(self.name, self.source)
            return
        n_samples = self.source.shape[1]
        check_limits(self.name, self.sample_rate, 1, n_samples / self.sample_rate)
        for start in range(0, n_samples, _BLOCK_SAMPLES):
            yield self.sample_rate, _to_numpy(self.source[:, start : start + _BLOCK_SAMPLES])

    def digest(self) -> bytes:
        """Return the SHA-256 of the clip as it was given."""
        if self.is_file:
            with open_file(self.name, self.source) as file:
                return hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
        samples = np.ascontiguousarray(_to_numpy(self.source))
        digest = hashlib.sha256(f"{samples.dtype.str} {samples.shape} {self.sample_rate}".encode())
        digest.update(samples.data)
        return digest.digest()


def as_clips(clips: Any, sample_rate: float) -> list[Clip]:
    """Check a sequence of clips, whose bare arrays have this sample rate."""
    return [_as_clip(clip, f"Clip {row}", sample_rate) for row, clip in enumerate(_listed(clips))]


def is_one_clip(X: Any) -> bool:
    """Tell a lone clip, in any form, from a list of them."""
    if is_described(X):
        return True
    is_flat = getattr(X, "ndim", None) == 1 or isinstance(X, list | tuple)
    first: Any = next(iter(X), None) if is_flat else None
    return isinstance(first, Real) or (hasattr(first, "detach") and getattr(first, "ndim", 1) == 0)


def is_described(clip: Any) -> bool:
    """Tell a clip that can only be audio (a file, a pair or a row) from bare samples."""
    return is_file(clip) or _as_pair(clip) is not None or _audio_of_row(clip) is not None


def _listed(clips: Any) -> list[Any]:
    if isinstance(clips, str | os.PathLike):
        raise TypeError(
            f"Expected several clips, got the lone path {os.fspath(clips)!r:.300}. "
            "Wrap it in a list."
        )
    if is_described(clips):
        raise TypeError("Expected several clips, got one. Wrap it in a list.")
    if hasattr(clips, "paths"):
        raise TypeError("Expected clips, got a corpus. Pass corpus.paths.")
    if isinstance(clips, Mapping | Set) or not isinstance(clips, Iterable):
        raise TypeError(f"Expected a list of paths or waveforms, got {type(clips).__name__}.")
    # The shape of a Hugging Face data set counts its rows and columns.
    shape: Any = () if hasattr(clips, "column_names") else getattr(clips, "shape", ())
    if len(shape) > 2 and shape[1] > MAX_CHANNELS:
        raise ValueError(f"Expected audio, got features of shape {tuple(shape)}.")
    if len(shape) == 2 and not _can_stay_on_gpu(clips):
        clips = _to_numpy(clips)
        if clips.dtype.kind in "OU":
            raise TypeError("Expected a list of paths, got a table. Pass its column of paths.")
        if shape[1] <= MAX_CHANNELS and shape[0] > 1_000:
            raise ValueError(
                f"Shape {tuple(shape)} looks like one recording, not like (n_clips, n_samples). "
                "Wrap it in a list."
            )
    listed = list(clips)
    if not listed:
        raise ValueError("Expected at least one clip, got none.")
    return listed


def _as_clip(clip: Any, name: str, sample_rate: float) -> Clip:
    if is_file(clip):
        file = as_file(clip, name)
        return Clip(file if isinstance(file, str) else name_of(clip) or name, file)
    if (audio := _audio_of_row(clip)) is not None:
        if hasattr(audio, "get_all_samples"):
            decoded = audio.get_all_samples()
            clip = decoded.data, decoded.sample_rate
        elif audio.get("array") is not None:
            clip = audio["array"], audio["sampling_rate"]
        elif audio["bytes"] is None:
            return _as_clip(audio["path"], name, sample_rate)
        else:
            name = f"{name} ({audio['path']})" if audio["path"] else name
            return Clip(name, as_file(audio["bytes"], name))
    elif isinstance(clip, Mapping):
        raise TypeError(
            f"{name} is a mapping without audio. "
            "Give it 'array' and 'sampling_rate', or 'bytes' and 'path'."
        )
    samples, sample_rate = _as_pair(clip) or (clip, sample_rate)
    check_limits(name, sample_rate, 1, 0)
    return Clip(name, _as_channels(samples, name), sample_rate)


def _as_pair(clip: Any) -> tuple[Any, float] | None:
    """Return the samples and the rate, which soundfile gives in this order and SciPy reversed."""
    if isinstance(clip, tuple | list) and len(clip) == 2:
        for samples, rate in (clip, clip[::-1]):
            is_array = isinstance(samples, list) or getattr(samples, "ndim", 0) > 0
            if is_array and isinstance(rate, Real):
                return samples, np.asarray(rate).item()
    return None


def _audio_of_row(row: Any) -> Any:
    """Return the audio of a row of a Hugging Face data set, decoded or not, or else None."""
    if hasattr(row, "get_all_samples"):  # a TorchCodec decoder
        return row
    if not isinstance(row, Mapping):
        return None
    if {"array", "sampling_rate"} <= row.keys() or {"bytes", "path"} <= row.keys():
        return row
    return _audio_of_row(row["audio"]) if "audio" in row else None  # a sparse matrix's get raises


def _as_channels(clip: Any, name: str) -> Any:
    """Return samples of shape (n_channels, n_samples)."""
    if _can_stay_on_gpu(clip) and clip.ndim == 1:
        return clip.detach()[None]
    try:
        samples = _to_numpy(clip)
    except ValueError:
        raise TypeError(f"{name} is neither a waveform nor a (samples, rate) pair.") from None
    if samples.ndim == 0:
        shown = clip if clip is None else f"of type {type(clip).__name__}"
        raise TypeError(
            f"{name} is {shown}, not a path or a waveform. "
            "If you passed one waveform, wrap it in a list."
        )
    if samples.dtype.kind != "f" and samples.dtype.name not in {"int16", "int32"}:
        raise TypeError(
            f"{name} has samples of type {samples.dtype}. Pass floats, or int16 or int32 PCM."
        )
    if samples.ndim == 1:
        return samples[None]
    if samples.ndim > 2 or not 0 < min(samples.shape) <= MAX_CHANNELS:
        raise ValueError(
            f"{name} has shape {samples.shape}. "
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
