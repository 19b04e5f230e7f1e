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
from pathlib import Path

import numpy as np

KEY_BYTES = 16
_LABEL_BYTES = 4
_HEAD_BYTES = KEY_BYTES + _LABEL_BYTES
_CHECKSUM_BYTES = 4


class Records:
    """A record is a key, a whole number as its label, the array, and the CRC-32 of those."""

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: str) -> None:
        self.folder, self.shape, self.dtype = folder, shape, np.dtype(dtype)
        self.n_bytes = int(np.prod(shape)) * self.dtype.itemsize
        self._size = _HEAD_BYTES + self.n_bytes + _CHECKSUM_BYTES
        self._places: dict[bytes, list[tuple[Path, int, int]]] = defaultdict(list)
        self._scanned: dict[Path, int] = defaultdict(int)
        self._own_files: dict[tuple[int, int], Path] = {}

    def refresh(self) -> None:
        """Learn the keys that were written since the last call."""
        sizes = {path: path.stat().st_size for path in self.folder.glob("*.records")}
        if any(sizes.get(path, 0) < end for path, end in self._scanned.items()):  # cleared or cut
            self._places.clear()
            self._scanned.clear()
        for path, size in sizes.items():
            offsets = range(self._scanned[path], size - self._size + 1, self._size)
            if offsets:
                with path.open("rb", buffering=0) as file:
                    for offset in offsets:
                        file.seek(offset)
                        head = file.read(_HEAD_BYTES)
                        self._places[head[:KEY_BYTES]].append((path, offset, _label(head)))
                self._scanned[path] = offsets[-1] + self._size

    def label(self, key: bytes) -> int | None:
        """Return a record's label, unchecked, or None if there is no record."""
        places = self._places.get(key)
        return places[-1][2] if places else None

    def read(self, key: bytes) -> tuple[int, np.ndarray] | None:
        """Return a record's label and array, or None if there is no sound one."""
        for place in self._places.get(key, [])[::-1]:
            path, offset, _ = place
            record = (
                np.fromfile(path, np.uint8, self._size, offset=offset) if path.exists() else b""
            )
            body, checksum = record[:-_CHECKSUM_BYTES], bytes(record[-_CHECKSUM_BYTES:])
            if checksum == _checksum(body) and bytes(body[:KEY_BYTES]) == key:
                values = np.frombuffer(body, self.dtype, offset=_HEAD_BYTES)
                return _label(bytes(body[:_HEAD_BYTES])), values.reshape(self.shape)
            self._places[key] = [other for other in self._places[key] if other != place]
        return None

    def append(self, records: Iterable[tuple[bytes, int, np.ndarray]]) -> None:
        """Write keys, labels and arrays. They can be read after :meth:`refresh`."""
        writer = os.getpid(), threading.get_ident()
        path = self._own_files.pop(writer, None)
        if path is None or not path.exists() or path.stat().st_size % self._size:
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


def _label(head: bytes) -> int:
    return int.from_bytes(head[KEY_BYTES:], "little")


def _checksum(*parts: object) -> bytes:
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)  # type: ignore[arg-type]
    return crc.to_bytes(_CHECKSUM_BYTES, "little")
