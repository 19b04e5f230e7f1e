"""A folder of append-only files that map keys to arrays of one shape.

Each writer has a file of its own, and each record a checksum. So no lock guards the data, and a
record that a kill, a full disk or decay has spoiled is simply not found.
"""

import os
import threading
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

KEY_BYTES = 16
_LABEL_BYTES = 4
_HEAD_BYTES = KEY_BYTES + _LABEL_BYTES
_CHECKSUM_BYTES = 4


class Location(NamedTuple):
    """Where a record is, and its label."""

    file: Path
    offset: int
    label: int


class Records:
    """A record is a key, a whole number as its label, the array, and the CRC-32 of those."""

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: str) -> None:
        self.folder, self.shape, self.dtype = folder, shape, np.dtype(dtype)
        self.n_bytes = int(np.prod(shape)) * self.dtype.itemsize
        self.record_bytes = _HEAD_BYTES + self.n_bytes + _CHECKSUM_BYTES
        self._places: dict[bytes, list[Location]] = defaultdict(list)
        self._scanned: dict[Path, int] = defaultdict(int)
        self._own_files: dict[tuple[int, int], Path] = {}
        self._refreshing = threading.Lock()

    def refresh(self) -> None:
        """Learn the keys that were written since the last call."""
        with self._refreshing:
            sizes = {}
            for path in self.folder.glob("*.records"):
                with suppress(FileNotFoundError):  # another process may be making room
                    sizes[path] = path.stat().st_size
            gone = {path for path, end in self._scanned.items() if sizes.get(path, 0) < end}
            if gone:
                for key, places in list(self._places.items()):
                    self._places[key] = [place for place in places if place.file not in gone]
                for path in gone:
                    del self._scanned[path]
            for path, size in sizes.items():
                with suppress(FileNotFoundError):
                    self._scan(path, size)

    def _scan(self, path: Path, size: int) -> None:
        offsets = range(self._scanned[path], size - self.record_bytes + 1, self.record_bytes)
        if offsets:
            with path.open("rb", buffering=0) as file:
                for offset in offsets:
                    file.seek(offset)
                    head = file.read(_HEAD_BYTES)
                    self._places[head[:KEY_BYTES]].append(Location(path, offset, _label(head)))
            self._scanned[path] = offsets[-1] + self.record_bytes

    def find(self, key: bytes) -> Location | None:
        """Return where a record is, unchecked, or None if there is none."""
        places = self._places.get(key)
        return places[-1] if places else None

    def read(self, key: bytes) -> tuple[int, np.ndarray] | None:
        """Return a record's label and array, or None if there is no sound one."""
        for place in self._places.get(key, [])[::-1]:
            record: np.ndarray | bytes = b""
            with suppress(FileNotFoundError):
                record = np.fromfile(place.file, np.uint8, self.record_bytes, offset=place.offset)
            body, checksum = record[:-_CHECKSUM_BYTES], bytes(record[-_CHECKSUM_BYTES:])
            if checksum == _checksum(body) and bytes(body[:KEY_BYTES]) == key:
                values = np.frombuffer(body, self.dtype, offset=_HEAD_BYTES)
                return _label(bytes(body[:_HEAD_BYTES])), values.reshape(self.shape)
            self._places[key] = [other for other in self._places[key] if other != place]
        return None

    def append(self, records: Iterable[tuple[bytes, int, np.ndarray]], file_bytes: float) -> Path:
        """Write keys, labels and arrays, which can be read after :meth:`refresh`.

        Return their file. A new one is begun once the last has ``file_bytes``.
        """
        writer = os.getpid(), threading.get_ident()
        path, size = self._own_files.pop(writer, None), 0
        with suppress(FileNotFoundError):
            size = path.stat().st_size if path else 0
        if path is None or not 0 < size < file_bytes or size % self.record_bytes:
            path = self.folder / f"{uuid.uuid4().hex}.records"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                for key, label, values in records:
                    head = key + label.to_bytes(_LABEL_BYTES, "little")
                    data = np.ascontiguousarray(values).data
                    file.writelines([head, data, _checksum(head, data)])
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write to {self.folder} ({error.strerror}). Make room, or set another "
                "cache_dir. What is cached so far is kept.",
            ) from error
        self._own_files[writer] = path
        return path


def _label(head: bytes) -> int:
    return int.from_bytes(head[KEY_BYTES:], "little")


def _checksum(*parts: object) -> bytes:
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)  # type: ignore[arg-type]
    return crc.to_bytes(_CHECKSUM_BYTES, "little")
