"""Share a read among the processes of ``torchrun``, through ``torch.distributed``'s store.

A collective would hang unless every process joined it. Here a process claims shares of a read that
is named by its content, and waits only for a share that another is working on. So processes may
read different clips, or none.
"""

import hashlib
import io
import math
import os
import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from iwax._utils import progress
from iwax.audio import Audio
from iwax.inference.batches import Batch
from iwax.inference.parcels import pack

_GPU_SHARE_CLIPS = 512  # enough to keep its queue full
_CPU_SHARE_CLIPS = 16
_MAX_SHARE_BYTES = 2**28
_MAX_STORED_BYTES = 2**30  # of all processes' results that wait for a slower process
_CHUNK_BYTES = 2**22  # the store refuses values of over 8 MB
_PATIENCE_SECONDS = 600

Read = Callable[[Audio], Iterator[Batch]]


def read_in_shares(
    read: Read, audio: Audio, describe: Callable[[], object], device: torch.device
) -> Iterator[Batch]:
    """Yield what ``read(audio)`` does. ``describe()`` is all else that decides the values."""
    n_ranks = int(os.environ.get("WORLD_SIZE", 1))
    size = min(_CPU_SHARE_CLIPS, math.ceil(len(audio) / (4 * n_ranks)))
    size = _GPU_SHARE_CLIPS if device.type == "cuda" else size
    has_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if n_ranks == 1 or not has_store or len(audio) <= size:
        return read(audio)
    try:
        name = hashlib.sha256(pack([describe(), size]))
    except pickle.PicklingError:
        return read(audio)
    for row in progress(range(len(audio)), "Hashing"):
        name.update(audio.source_digest(row))
    return _take_turns(read, audio, size, _board(n_ranks, os.getpid()), name.hexdigest())


def _take_turns(read: Read, audio: Audio, size: int, board: "_Board", name: str) -> Iterator[Batch]:
    name, starts = board.number(name), range(0, len(audio), size)
    own: dict[int, list[Batch] | None] = {}
    untried = deque(starts)
    for start in progress(starts, "Extracting", unit="share"):
        # While another process works on this share, take later ones, but only a few.
        horizon = start + 2 * board.n_ranks * size
        while untried and untried[0] < horizon and start not in own:
            if untried[0] > start and board.is_settled(f"{name}/{start}"):
                break
            if board.claim(f"{name}/{(first := untried.popleft())}"):
                try:
                    own[first] = _hold(read(audio[first : first + size]))
                finally:  # after an error the others try for themselves, and meet it too
                    board.post(f"{name}/{first}", own.get(first))
        batches = own.pop(start) if start in own else board.fetch(f"{name}/{start}")
        for places, values in batches or read(audio[start : start + size]):
            places["row"] += start
            yield Batch(places, values)


def _hold(batches: Iterator[Batch]) -> list[Batch] | None:
    """Return all the batches, or None if they are too large to hold."""
    held, n_bytes = [], 0
    for batch in batches:
        held.append(batch)
        n_bytes += sum(part.nbytes for part in batch.values)
        if n_bytes > _MAX_SHARE_BYTES:
            return None
    return held


class _Board:
    """Claims and results in the launcher's store. Whatever is not there, a process does itself."""

    def __init__(self, n_ranks: int) -> None:
        self.n_ranks = n_ranks
        store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        self.store: Any = dist.PrefixStore(f"iwax/{attempt}", store)
        self._n_reads: Counter[str] = Counter()
        self._posted: deque[tuple[str, int]] = deque()
        self._n_posted_bytes = 0

    def number(self, name: str) -> str:
        """Tell a repeated read from the earlier ones, whose results are gone."""
        self._n_reads[name] += 1
        return f"{name}/{self._n_reads[name]}"

    def claim(self, share: str) -> bool:
        with suppress(dist.DistError):  # the store goes with the first machine's launcher
            return self.store.add(f"{share}/claims", 1) == 1
        return False

    def is_settled(self, share: str) -> bool:
        with suppress(dist.DistError):
            return self.store.check([share])
        return True

    def post(self, share: str, batches: list[Batch] | None) -> None:
        data = _to_bytes(batches) if batches else b""
        offsets = range(0, len(data), _CHUNK_BYTES)
        with suppress(dist.DistError):
            for number, offset in enumerate(offsets):
                self.store.set(f"{share}/{number}", data[offset : offset + _CHUNK_BYTES])
            self.store.set(share, str(len(offsets)))
            self._posted.append((share, len(data)))
            self._n_posted_bytes += len(data)
            while (
                self._n_posted_bytes > _MAX_STORED_BYTES // self.n_ranks
                and self._posted[0][0] != share
            ):
                oldest, n_bytes = self._posted.popleft()
                self._n_posted_bytes -= n_bytes
                self._erase(oldest)

    def fetch(self, share: str) -> list[Batch] | None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self.is_settled(share):
            if time.monotonic() > deadline:
                return None
            time.sleep(0.005)
        with suppress(dist.DistError):
            chunks = [self.store.get(key) for key in self._chunks(share)]
            if self.store.add(f"{share}/readers", 1) == self.n_ranks - 1:
                self._erase(share)
            if chunks and all(chunks):
                return [_from_bytes(b"".join(chunks))]
        return None

    def _chunks(self, share: str) -> list[str]:
        return [f"{share}/{number}" for number in range(int(self.store.get(share)))]

    def _erase(self, share: str) -> None:
        for key in self._chunks(share):
            self.store.set(key, "")  # a reader would wait for a deleted key


@cache
def _board(n_ranks: int, _process: int) -> _Board:
    return _Board(n_ranks)


def _to_bytes(batches: list[Batch]) -> bytes:
    columns = zip(*([places, *values] for places, values in batches), strict=True)
    np.savez(file := io.BytesIO(), *map(np.concatenate, columns))
    return file.getvalue()


def _from_bytes(data: bytes) -> Batch:
    places, *values = np.load(io.BytesIO(data), allow_pickle=False).values()
    return Batch(places, values)
