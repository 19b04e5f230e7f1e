"""The feature cache: each window goes through the network once for each filter, in any process."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count, groupby, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soxr
import torch
from torch import Tensor

from iwax._utils import progress
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.audio.waveform import Window
from iwax.inference.batches import PLACE, Batch
from iwax.inference.engine import Engine
from iwax.inference.records import KEY_BYTES, Records
from iwax.inference.storage import Storage
from iwax.nn.frontend import Forward, Layer

_LAYOUT = 2  # rises with any change to the records or to how features are computed
_READ_BATCH_SIZE = 64
_REFRESH_SECONDS = 1

_open_records = lru_cache(maxsize=64)(Records)  # so that a process scans each record once

_Found = tuple[tuple, list[np.ndarray]]
"""A window's place, and each entry's values of shape (n_variants, ...)."""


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

    What the cache has no room for is computed as it is read.
    It yields an array of shape (batch, n_variants, ...) for each ``wanted`` entry. A ``hop`` of
    None reads first windows only. A record's label is the clip's length if the clip ends with that
    window, and else 0.
    """

    def __init__(
        self,
        storage: Storage,
        engine: Engine,
        audio: Audio,
        hop: int | None,
        layers: Sequence[Layer],
        variants: Sequence[Variant],
        wanted: Sequence[Entry],
    ) -> None:
        self.storage, self.engine, self.audio, self.hop = storage, engine, audio, hop
        self.layers, self.variants, self.entries = layers, variants, wanted
        common = [_LAYOUT, av.__version__, soxr.__version__, engine.device.type, str(engine.dtype)]
        self.folders = [
            storage.folder
            / hashlib.sha256(json.dumps([common, variant.recipe]).encode()).hexdigest()[:32]
            for variant in variants
        ]
        self.wanted = [[_store(folder, entry) for entry in wanted] for folder in self.folders]
        self.digests = [audio.source_digest(row) for row in progress(range(len(audio)), "Hashing")]

    def __iter__(self) -> Iterator[Batch]:
        windows = self._windows()
        while batch := list(islice(windows, max(1, _READ_BATCH_SIZE // len(self.variants)))):
            places, values = zip(*batch, strict=True)
            yield Batch(np.array([*places], PLACE), [*map(np.stack, zip(*values, strict=True))])

    def _windows(self) -> Iterator[_Found]:
        rows = np.arange(len(self.audio))
        if (
            self.engine.device.type == "cpu"
        ):  # so that jobs that run at once seldom do the same clip
            np.random.default_rng().shuffle(rows)
        self._extract(rows.tolist())
        is_stored = [not self._lacking(digest) for digest in self.digests]
        unstored = self._compute([row for row, stored in enumerate(is_stored) if not stored])
        for row in progress(range(len(self.audio)), "Reading the cache", unit="clip"):
            yield from self._read_clip(row) if is_stored[row] else next(unstored)

    def _lacking(self, digest: bytes) -> tuple[int, ...]:
        """Return the variants in which a clip lacks a window."""
        return tuple(
            n
            for n, stores in enumerate(self.wanted)
            if not all(self._has_clip(store, digest) for store in stores)
        )

    def _has_clip(self, store: Records, digest: bytes) -> bool:
        number = 0
        while (found := store.find(self._key(digest, number))) is not None:
            self.storage.keep(found.file)
            if found.label or self.hop is None:
                return True
            number += 1
        return False

    def _extract(self, rows: Sequence[int]) -> None:
        """Store what these clips lack, as far as there is room."""
        self._refresh()
        groups = defaultdict(list)
        for digest, row in {self.digests[row]: row for row in rows}.items():
            groups[self._lacking(digest)].append(row)
        for lacking, group in groups.items():
            if lacking:
                self._extract_group(group, lacking)
                self._refresh()

    def _extract_group(self, rows: list[int], lacking: tuple[int, ...]) -> None:
        audio, digests = self.audio[rows], [self.digests[row] for row in rows]
        entries = {e.name: e for n in lacking for e in self.variants[n].entries}

        def key(row: int, start: int) -> bytes:
            return self._key(digests[row], -(-start // (self.hop or 1)))  # the last may come early

        def missing_windows() -> Iterator[Window]:
            refreshed = time.monotonic()
            for window in self._windows_of(audio):
                ends_reading = window.is_last or self.hop is None
                if ends_reading and audio.source_digest(window.row) != digests[window.row]:
                    name = audio.name(window.row)
                    raise RuntimeError(f"{name} changed while it was read. Try again.")
                if time.monotonic() > refreshed + _REFRESH_SECONDS:  # for what other jobs wrote
                    self._refresh()
                    refreshed = time.monotonic()
                stores = (store for n in lacking for store in self.wanted[n])
                if any(store.find(key(window.row, window.start)) is None for store in stores):
                    if not self.storage.reserve(sum(store.record_bytes for *_, store in targets)):
                        return
                    yield window

        targets = [
            (column, entry.name, _store(self.folders[n], entry))
            for column, n in enumerate(lacking)
            for entry in self.variants[n].entries
        ]
        for places, values in self._run(audio, missing_windows(), lacking, [*entries.values()]):
            keys = [key(row, start) for row, start in places[["row", "start"]].tolist()]
            labels = (places["end"] * places["is_last"]).tolist()
            computed = dict(zip(entries, values, strict=True))
            for column, name, store in targets:
                records = zip(keys, labels, computed[name][:, column], strict=True)
                self.storage.append(store, list(records))

    def _compute(self, rows: list[int]) -> Iterator[Iterator[_Found]]:
        """Yield each clip's windows straight from the network."""
        audio = self.audio[rows]
        batches = self._run(audio, self._windows_of(audio), range(len(self.variants)), self.entries)
        windows = (
            ((rows[row], *place), parts)
            for places, values in batches
            for (row, *place), *parts in zip(places.tolist(), *values, strict=True)
        )
        for _, clip in groupby(windows, lambda window: window[0][0]):
            yield clip

    def _windows_of(self, audio: Audio) -> Iterator[Window]:
        return audio.windows(hop=self.hop or 1, first_only=self.hop is None)

    def _run(
        self,
        audio: Audio,
        windows: Iterator[Window],
        variants: Sequence[int],
        entries: Sequence[Entry],
    ) -> Iterator[Batch]:
        def compute(states: list[Tensor]) -> list[Tensor]:
            return [entry.compute(states).to(getattr(torch, entry.dtype)) for entry in entries]

        prepares = [self.variants[n].prepare for n in variants]
        return self.engine.run(audio, windows, prepares, compute, self.layers)

    def _read_clip(self, row: int) -> Iterator[_Found]:
        for number in count():
            key = self._key(self.digests[row], number)
            if (found := self._read_window(key)) is None:  # damaged or deleted, and now forgotten
                self._extract([row])
                found = self._read_window(key)
            if found is None:
                for clip in self._compute([row]):
                    yield from islice(clip, number, None)
                return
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
