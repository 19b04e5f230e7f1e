"""The feature cache: each window goes through the network once for each filter, in any process."""

import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
import soxr
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from iwax._utils import progress
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.audio.waveform import iter_windows
from iwax.extractor.engine import Batches, Engine
from iwax.extractor.readout import POSITIONS, ReadOuts
from iwax.extractor.records import KEY_BYTES, Records
from iwax.nn.fused import Forward

_LAYOUT = 1  # rises with any change to the records or to how features are computed
_SUMMARY = ReadOuts(("mean", *POSITIONS))
_READ_BATCH_SIZE = 64

_open_records = lru_cache(maxsize=64)(Records)  # so that a process scans each record once


class Variant(NamedTuple):
    """One way from a window to the network's input."""

    prepare: Forward
    recipe: list[Any]
    """All that decides its features, as JSON values."""
    keeps_frames: bool
    """Whether frames are stored even when only read-outs are asked for."""


class CachedRead:
    """One read of some clips: it extracts what the cache lacks, then answers from the cache.

    A variant has two stores. The summary holds the usual read-outs, and is 50 times smaller than
    the frames. A record's flag marks a clip's last window.
    """

    def __init__(
        self,
        folder: Path,
        engine: Engine,
        audio: Audio,
        variants: Sequence[Variant],
        shape: tuple[int, int],
        reduce: Forward,
        *,
        every: bool,
    ) -> None:
        self.engine, self.audio, self.variants = engine, audio, variants
        self.reduce, self.every = reduce, every
        self.columns = None
        if isinstance(reduce, ReadOuts) and set(reduce.readouts) <= set(_SUMMARY.readouts):
            self.columns = [_SUMMARY.readouts.index(readout) for readout in reduce.readouts]
        self.frame_dtype = "float16" if engine.dtype == torch.float16 else "float32"
        common = [_LAYOUT, av.__version__, soxr.__version__, engine.device.type, str(engine.dtype)]
        self.folders = [
            folder / hashlib.sha256(json.dumps([common, variant.recipe]).encode()).hexdigest()[:32]
            for variant in variants
        ]
        summary_shape = len(_SUMMARY.readouts), shape[1]
        self.summaries = [
            _open_records(f / "summary", summary_shape, "float32") for f in self.folders
        ]
        self.frames = [_open_records(f / "frames", shape, self.frame_dtype) for f in self.folders]
        self.wanted = self.frames if self.columns is None else self.summaries
        self.digests = [audio.source_digest(row) for row in progress(range(len(audio)), "Hashing")]

    def __iter__(self) -> Batches:
        self._extract_in_shares()
        windows = (
            (row, values)
            for row in progress(range(len(self.audio)), "Reading the cache", unit="clip")
            for values in self._read_clip(row)
        )
        while batch := list(islice(windows, max(1, _READ_BATCH_SIZE // len(self.variants)))):
            rows, stored = map(np.array, zip(*batch, strict=True))
            if self.columns is not None:
                yield rows, stored[:, :, self.columns]
                continue
            with torch.no_grad():
                frames = torch.from_numpy(stored).flatten(0, 1).to(self.engine.device).float()
                parts = [self.reduce(part).cpu() for part in frames.split(self.engine.batch_size)]
            yield rows, torch.cat(parts).unflatten(0, stored.shape[:2]).numpy()

    def _extract_in_shares(self) -> None:
        """Take each share of the missing clips that no other process holds, then wait for the rest.

        Locks only prevent double work. The system frees those of a killed process.
        """
        n_shares, shares = self._count_shares(), defaultdict(list)
        for rows in self._missing(range(len(self.audio))).values():
            for row in rows:
                shares[self.digests[row][0] % n_shares].append(row)
        with progress(None, "Caching", total=sum(map(len, shares.values())), unit="clip") as bar:
            for blocking in (False, True):
                for share in list(shares):
                    self.folders[0].mkdir(parents=True, exist_ok=True)
                    lock = FileLock(self.folders[0] / f"{share}-of-{n_shares}.lock")
                    try:
                        lock.acquire(blocking=blocking)
                    except Timeout:
                        continue
                    try:
                        self._extract(shares[share])
                    finally:
                        lock.release()
                    bar.update(len(shares.pop(share)))

    def _count_shares(self) -> int:
        """Return as many as leave a GPU a thousand clips in each, to keep its queue full."""
        if len(self.audio) >= 64_000:
            return 64
        return 8 if len(self.audio) >= 8_000 or self.engine.device.type == "cpu" else 1

    def _missing(self, rows: Sequence[int]) -> dict[tuple[int, ...], list[int]]:
        """Group the distinct clips that lack a window by the variants that they lack it in."""
        for store in self.wanted:
            store.refresh()
        groups = defaultdict(list)
        for digest, row in {self.digests[row]: row for row in rows}.items():
            lacking = tuple(
                n for n, store in enumerate(self.wanted) if not self._has(store, digest)
            )
            if lacking:
                groups[lacking].append(row)
        return groups

    def _has(self, store: Records, digest: bytes) -> bool:
        flags = (store.flag(_key(digest, number)) for number in count())
        return next(f for f in flags if f is not False or not self.every) is not None

    def _extract(self, rows: Sequence[int]) -> None:
        for lacking, group in self._missing(rows).items():
            self._extract_group(group, lacking)
        for store in self.wanted:
            store.refresh()

    def _extract_group(self, rows: list[int], lacking: tuple[int, ...]) -> None:
        audio = self.audio[rows]
        labels: deque[tuple[bytes, bool]] = deque()

        def missing_windows() -> Iterator[tuple[int, np.ndarray]]:
            # One sample more than a window tells whether the first is also the last.
            for place, waveform in enumerate(
                audio.waveforms(None if self.every else WINDOW_SAMPLES + 1)
            ):
                digest, windows = self.digests[rows[place]], list(iter_windows(waveform))
                if audio.source_digest(place) != digest:
                    raise RuntimeError(f"{audio.name(place)} changed while it was read. Try again.")
                for number, window in enumerate(windows if self.every else windows[:1]):
                    key = _key(digest, number)
                    if any(self.wanted[n].flag(key) is None for n in lacking):
                        labels.append((key, number == len(windows) - 1))
                        yield place, window

        with_frames = self.columns is None or any(self.variants[n].keeps_frames for n in lacking)

        def to_bytes(frames: Tensor) -> Tensor:
            parts = [_SUMMARY(frames)]
            if with_frames:
                parts.append(frames.to(getattr(torch, self.frame_dtype)))
            return torch.cat([part.flatten(1).view(torch.uint8) for part in parts], 1)

        prepares = [self.variants[n].prepare for n in lacking]
        for places, values in self.engine.run(audio, prepares, to_bytes, missing_windows()):
            batch = [labels.popleft() for _ in places]
            for n, stored in zip(lacking, values.swapaxes(0, 1), strict=True):
                split = self.summaries[n].n_bytes
                # Frames go first, so that a kill cannot leave a summary without them.
                if with_frames:
                    _write(self.frames[n], batch, stored[:, split:])
                _write(self.summaries[n], batch, stored[:, :split])

    def _read_clip(self, row: int) -> Iterator[np.ndarray]:
        """Yield each window's stored values, of shape (n_variants, ...)."""
        for number in count():
            key = _key(self.digests[row], number)
            records: list[Any] = [store.read(key) for store in self.wanted]
            if not all(records):  # damaged, and now forgotten
                self._extract([row])
                records = [store.read(key) for store in self.wanted]
            if not all(records):
                raise OSError(
                    f"{self.folders[0].parent} loses what is written. Set another cache_dir."
                )
            yield np.stack([values for _, values in records])
            if records[0][0] or not self.every:
                return


def _key(digest: bytes, window: int) -> bytes:
    return hashlib.sha256(digest + window.to_bytes(4, "little")).digest()[:KEY_BYTES]


def _write(store: Records, labels: list[tuple[bytes, bool]], values: np.ndarray) -> None:
    try:
        store.append((*label, row) for label, row in zip(labels, values, strict=True))
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write to {store.folder} ({error.strerror}). Make room, or set another "
            "cache_dir. What is cached so far is kept.",
        ) from error
