"""The feature cache: each window goes through the network once for each filter, in any process."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soxr
import torch
from filelock import FileLock, Timeout
from torch import Tensor

from iwax._utils import progress
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.audio.waveform import Window
from iwax.inference.batches import PLACE, Batch
from iwax.inference.engine import Engine
from iwax.inference.records import KEY_BYTES, Records
from iwax.nn.frontend import Forward, Layer

_LAYOUT = 2  # rises with any change to the records or to how features are computed
_READ_BATCH_SIZE = 64

_open_records = lru_cache(maxsize=64)(Records)  # so that a process scans each record once


class Entry(NamedTuple):
    """One array that is stored for each window."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    compute: Callable[[list[Tensor]], Tensor]
    """From a batch of the network's states to these arrays."""


class Variant(NamedTuple):
    """One way from a window to the network's input."""

    prepare: Forward
    recipe: object
    """All that decides its features, as JSON values."""
    entries: Sequence[Entry]
    """What to store, in this order, whenever the network runs."""


class CachedRead:
    """One read of some clips: it extracts what the cache lacks, then answers from the cache.

    It yields an array of shape (batch, n_variants, ...) for each ``wanted`` entry. A ``hop`` of
    None reads first windows only. A record's label is the clip's length if the clip ends with that
    window, and else 0.
    """

    def __init__(
        self,
        folder: Path,
        engine: Engine,
        audio: Audio,
        hop: int | None,
        layers: Sequence[Layer],
        variants: Sequence[Variant],
        wanted: Sequence[Entry],
    ) -> None:
        self.engine, self.audio, self.hop = engine, audio, hop
        self.layers, self.variants = layers, variants
        common = [_LAYOUT, av.__version__, soxr.__version__, engine.device.type, str(engine.dtype)]
        self.folders = [
            folder / hashlib.sha256(json.dumps([common, variant.recipe]).encode()).hexdigest()[:32]
            for variant in variants
        ]
        self.wanted = [[_store(folder, entry) for entry in wanted] for folder in self.folders]
        self.digests = [audio.source_digest(row) for row in progress(range(len(audio)), "Hashing")]

    def __iter__(self) -> Iterator[Batch]:
        self._extract_in_shares()
        rows = progress(range(len(self.audio)), "Reading the cache", unit="clip")
        windows = (window for row in rows for window in self._read_clip(row))
        while batch := list(islice(windows, max(1, _READ_BATCH_SIZE // len(self.variants)))):
            places, values = zip(*batch, strict=True)
            yield Batch(np.array([*places], PLACE), [*map(np.stack, zip(*values, strict=True))])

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
        self._refresh()
        groups = defaultdict(list)
        for digest, row in {self.digests[row]: row for row in rows}.items():
            lacking = tuple(
                n
                for n, stores in enumerate(self.wanted)
                if not all(self._has_clip(store, digest) for store in stores)
            )
            if lacking:
                groups[lacking].append(row)
        return groups

    def _has_clip(self, store: Records, digest: bytes) -> bool:
        number = 0
        while (length := store.label(self._key(digest, number))) is not None:
            if length or self.hop is None:
                return True
            number += 1
        return False

    def _extract(self, rows: Sequence[int]) -> None:
        for lacking, group in self._missing(rows).items():
            self._extract_group(group, lacking)
        self._refresh()

    def _extract_group(self, rows: list[int], lacking: tuple[int, ...]) -> None:
        audio, digests = self.audio[rows], [self.digests[row] for row in rows]
        entries = {e.name: e for n in lacking for e in self.variants[n].entries}

        def key(row: int, start: int) -> bytes:
            return self._key(digests[row], -(-start // (self.hop or 1)))  # the last may come early

        def missing_windows() -> Iterator[Window]:
            for window in audio.windows(hop=self.hop or 1, first_only=self.hop is None):
                ends_reading = window.is_last or self.hop is None
                if ends_reading and audio.source_digest(window.row) != digests[window.row]:
                    name = audio.name(window.row)
                    raise RuntimeError(f"{name} changed while it was read. Try again.")
                stores = (store for n in lacking for store in self.wanted[n])
                if any(store.label(key(window.row, window.start)) is None for store in stores):
                    yield window

        def compute(states: list[Tensor]) -> list[Tensor]:
            return [e.compute(states).to(getattr(torch, e.dtype)) for e in entries.values()]

        prepares = [self.variants[n].prepare for n in lacking]
        for places, values in self.engine.run(
            audio, missing_windows(), prepares, compute, self.layers
        ):
            keys = [key(row, start) for row, start in places[["row", "start"]].tolist()]
            labels = (places["end"] * places["is_last"]).tolist()
            computed = dict(zip(entries, values, strict=True))
            for column, n in enumerate(lacking):
                for entry in self.variants[n].entries:
                    records = zip(keys, labels, computed[entry.name][:, column], strict=True)
                    _store(self.folders[n], entry).append(records)

    def _read_clip(self, row: int) -> Iterator[tuple[tuple[int, int, int, bool], list[np.ndarray]]]:
        """Yield each window's place, and each entry's values of shape (n_variants, ...)."""
        for number in count():
            key = self._key(self.digests[row], number)
            if (found := self._read_window(key)) is None:  # damaged, and now forgotten
                self._extract([row])
                found = self._read_window(key)
            if found is None:
                raise OSError(
                    f"{self.folders[0].parent} loses what is written. Set another cache_dir."
                )
            length, values = found
            end = length or number * (self.hop or 0) + WINDOW_SAMPLES
            yield (row, max(0, end - WINDOW_SAMPLES), end, bool(length)), values
            if length or self.hop is None:
                return

    def _read_window(self, key: bytes) -> tuple[int, list[np.ndarray]] | None:
        found = [store.read(key) for stores in self.wanted for store in stores]
        records = [record for record in found if record is not None]
        if len(records) < len(found):
            return None
        arrays, n_entries = [values for _, values in records], len(self.wanted[0])
        return records[0][0], [np.stack(arrays[n::n_entries]) for n in range(n_entries)]

    def _refresh(self) -> None:
        for stores in self.wanted:
            for store in stores:
                store.refresh()

    def _key(self, digest: bytes, number: int) -> bytes:
        window = f"{number} by {self.hop}" if number else "first"
        return hashlib.sha256(digest + window.encode()).digest()[:KEY_BYTES]


def _store(folder: Path, entry: Entry) -> Records:
    return _open_records(folder / entry.name, entry.shape, entry.dtype)
