"""Seeded, altered copies of clips, in bounded memory."""

import copy
import dataclasses
import hashlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from iwax._utils import check_count
from iwax.audio.conditions import default_augmenters
from iwax.audio.waveform import SAMPLE_RATE, join, regroup

Augmenter = Callable[[np.ndarray, np.random.Generator], np.ndarray]
Augment = Literal["auto"] | Augmenter | Sequence[Augmenter] | None

_PIECE_SAMPLES = 60 * SAMPLE_RATE
_FILE_HEAD_BYTES = 2**14


class Alteration:
    """One way to alter clips. :meth:`Audio.altered` describes the arguments."""

    def __init__(self, augment: Sequence[Augmenter], seed: int, max_samples: int | None) -> None:
        if not isinstance(augment, Sequence) or not all(map(callable, augment)):
            raise TypeError("augment must be a list of callables that take (waveform, rng).")
        check_count("seed", seed, 0)
        if max_samples is not None:
            check_count("max_samples", max_samples)
        # Copied, so that a later change to an augmenter cannot make the recipe untrue.
        self.augment = [copy.copy(one) if _is_built_in(one) else one for one in augment]
        self.seed, self.max_samples = seed, max_samples
        self._identity = uuid.uuid4().hex

    def __call__(self, name: str, pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the altered copy of a clip that comes in pieces of any length."""
        minutes = _in_minutes(pieces)
        first = next(minutes)
        digest = int.from_bytes(hashlib.sha256(first.tobytes()).digest())
        stretch_seed, augment_seed = np.random.SeedSequence([self.seed, digest]).spawn(2)
        pieces = chain([first], minutes)
        if self.max_samples is not None:
            pieces = [_draw_stretch(pieces, self.max_samples, np.random.default_rng(stretch_seed))]
        for waveform in pieces:
            rng = np.random.default_rng(augment_seed)  # so that all pieces get the same condition
            for augmenter in self.augment:
                waveform = apply_augmenter(augmenter, waveform, rng, name)
            yield waveform

    @cached_property
    def recipe(self) -> bytes:
        """A digest of all that decides the copies."""
        settings = version("iwax"), self.seed, self.max_samples, self.augment
        return hashlib.sha256(self._describe(settings).encode()).digest()

    def _describe(self, value: object, *, is_path: bool = False) -> str:
        if is_path and isinstance(value, str | os.PathLike):
            return _describe_file(Path(value).expanduser())
        if isinstance(value, np.generic):
            return repr(value.item())
        if value is None or isinstance(value, str | int | float):
            return repr(value)
        if isinstance(value, list | tuple) or (is_path and isinstance(value, Iterable)):
            return str([self._describe(item, is_path=is_path) for item in value])
        if _is_built_in(value):
            fields = vars(value).items()
            settings = {key: self._describe(item, is_path=key == "paths") for key, item in fields}
            return f"{type(value).__name__}({settings})"
        # Nothing tells what a user's code depends on, so its copies are shared with no other view.
        return self._identity


def list_augmenters(augment: Augment) -> list[Augmenter]:
    """Return what an estimator's ``augment`` stands for."""
    if isinstance(augment, str) and augment == "auto":
        return list(default_augmenters())
    if augment is None or callable(augment):
        return [] if augment is None else [augment]
    is_list = isinstance(augment, Sequence) and all(map(callable, augment))
    if isinstance(augment, str) or not is_list:
        raise TypeError(
            f"augment must be 'auto', None, a callable or a list of them, got {augment!r}."
        )
    return list(augment)


def apply_augmenter(
    augmenter: Augmenter, waveform: np.ndarray, rng: np.random.Generator, name: str
) -> np.ndarray:
    """Return what an augmenter makes of a copy of the clip called ``name``, checked."""
    samples = np.asarray(augmenter(waveform.copy(), rng), np.float32)
    if samples.ndim != 1 or not len(samples):
        problem = f"shape {samples.shape}"
    elif not np.isfinite(samples).all():
        problem = "NaN or infinite samples"
    else:
        return samples
    label = getattr(augmenter, "__name__", type(augmenter).__name__)
    raise ValueError(f"{label} in augment must return a finite 1-D waveform. {name} got {problem}.")


def _in_minutes(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield a minute at a time, with a short end joined to the minute before it."""
    minutes = regroup(pieces, _PIECE_SAMPLES)
    held = next(minutes)
    for minute in minutes:
        if len(minute) < _PIECE_SAMPLES // 2:
            held = join([held, minute])
        else:
            yield held
            held = minute
    yield held


def _draw_stretch(
    pieces: Iterable[np.ndarray], length: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a stretch whose start is uniform over the clip, by reservoir sampling."""
    held = stretch = np.empty(0, np.float32)
    n_starts = 0
    for piece in pieces:
        held = np.concatenate([held, piece])
        if (n_new := len(held) - length + 1) > 0:
            n_starts += n_new
            if (start := rng.integers(n_starts)) < n_new:
                stretch = held[start : start + length].copy()
            held = held[n_new:]
    return stretch if n_starts else held


def _is_built_in(value: object) -> bool:
    return dataclasses.is_dataclass(value) and type(value).__module__.startswith("iwax.audio.")


def _describe_file(path: Path) -> str:
    """Tell a changed file without reading all of it, for a noise corpus is gigabytes."""
    with path.open("rb") as file:
        status, head = os.fstat(file.fileno()), file.read(_FILE_HEAD_BYTES)
    return (
        f"{path.resolve()} {status.st_size} {status.st_mtime_ns} {hashlib.sha256(head).digest()!r}"
    )
