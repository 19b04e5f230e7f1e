"""The cache's folder: what it holds, its size limit, and clearing it."""

import os
import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from iwax.inference.records import Records

_GB = 10**9
_N_FILES = 64  # in a full cache. Files are deleted whole, so each should be a small part of it.
_OWN_FILE = re.compile(
    r"[0-9a-f]{32}/((frames|summary)[\w-]*/[0-9a-f]{32}\.records|\d+-of-\d+\.lock)"
)


class _File(NamedTuple):
    last_used: float
    n_bytes: int
    path: Path


def cache_info(cache_dir: str | os.PathLike[str]) -> pd.DataFrame:
    """List what a feature cache holds.

    Parameters
    ----------
    cache_dir : str or path-like
        The folder that an extractor was given.

    Returns
    -------
    stores : DataFrame
        A row for each store, the most recently used first. ``key`` is the subfolder of one
        network, filter and precision. ``content`` is like "frames_2" or "summary_2", where the
        number is the layer, and -1 the output. Then come ``gigabytes`` and ``last_used``, in UTC.

    Examples
    --------
    >>> float(cache_info("no such folder")["gigabytes"].sum())
    0.0
    """
    rows = [
        (*file.path.parts[-3:-1], file.n_bytes / _GB, file.last_used)
        for file in _list_files(_absolute(cache_dir))
        if file.path.suffix == ".records"
    ]
    files = pd.DataFrame(rows, columns=["key", "content", "gigabytes", "last_used"])
    files["last_used"] = pd.to_datetime(files["last_used"].astype(int), unit="s", utc=True)
    stores = files.groupby(["key", "content"], as_index=False)
    totals = stores.agg({"gigabytes": "sum", "last_used": "max"})
    return totals.sort_values("last_used", ascending=False, ignore_index=True)


def clear_cache(cache_dir: str | os.PathLike[str], *, keep: float = 0) -> float:
    """Delete cached features. Files that iwax did not write are left alone.

    Parameters
    ----------
    cache_dir : str or path-like
        The folder that an extractor was given.
    keep : float, default=0
        How much of the most recently used to keep, at most, in GB.

    Returns
    -------
    gigabytes : float
        How much was deleted.
    """
    check_gigabytes("keep", keep)
    files = _list_files(_absolute(cache_dir))
    excess = sum(file.n_bytes for file in files) - keep * _GB
    n_bytes = _delete(files, excess if keep else float("inf"))
    for folder in sorted({up for file in files for up in _own_folders(file.path)}, reverse=True):
        with suppress(OSError):  # it is not empty
            folder.rmdir()
    return n_bytes / _GB


def check_gigabytes(name: str, value: object) -> None:
    """Raise unless the argument called ``name`` is a size in GB."""
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise ValueError(f"{name} must be a number of gigabytes, such as 20 or 0.5, got {value!r}.")


class Storage:
    """The room in a cache, as one read sees it. It never deletes what that read uses."""

    def __init__(self, cache_dir: str | os.PathLike[str], gigabytes: float) -> None:
        self.folder, self.limit = _absolute(cache_dir), gigabytes * _GB
        self._file_bytes = min(self.limit / _N_FILES, _GB)
        self._kept: set[Path] = set()
        self._n_reserved = self._allowance = 0.0
        self._lock = threading.Lock()  # windows are chosen in one thread, and written in another

    def keep(self, file: Path) -> None:
        """Mark a file as used."""
        if file not in self._kept:
            self._kept.add(file)
            with suppress(OSError):  # it may be read-only, or gone
                os.utime(file)

    def reserve(self, n_bytes: int) -> bool:
        """Make room for a later :meth:`append`, and tell whether there is any."""
        with self._lock:
            if n_bytes > self._allowance:  # listing the folder is slow, so ask for a file's worth
                files, wanted = _list_files(self.folder), max(n_bytes, self._file_bytes)
                room = self.limit - sum(file.n_bytes for file in files) - self._n_reserved
                unused = [file for file in files if file.path not in self._kept]
                if room < 0 or room + sum(file.n_bytes for file in unused) >= n_bytes:
                    room += _delete(unused, wanted - room)
                self._allowance = min(room, wanted)
            if n_bytes > self._allowance:
                return False
            self._allowance -= n_bytes
            self._n_reserved += n_bytes
            return True

    def append(self, store: Records, records: list[tuple[bytes, int, np.ndarray]]) -> None:
        """Write records for which room was reserved."""
        with self._lock:
            self._kept.add(store.append(records, self._file_bytes))
            self._n_reserved -= len(records) * store.record_bytes


def _absolute(cache_dir: str | os.PathLike[str]) -> Path:
    return Path(cache_dir).expanduser().absolute()


def _own_folders(file: Path) -> Sequence[Path]:
    return file.parents[: 2 if file.suffix == ".records" else 1]


def _list_files(folder: Path) -> list[_File]:
    """Return the files that iwax wrote, the longest unused first. 0.2.0 also left locks."""
    files = []
    for path in [*folder.glob("*/*/*.records"), *folder.glob("*/*.lock")]:
        if _OWN_FILE.fullmatch(path.relative_to(folder).as_posix()):
            with suppress(FileNotFoundError):  # another process may be making room
                status = path.lstat()
                files.append(_File(status.st_mtime, status.st_size, path))
    return sorted(files)


def _delete(files: list[_File], n_bytes: float) -> int:
    """Delete the first files until so many bytes are free, and return how many are."""
    n_freed = 0
    for file in files:
        if n_freed >= n_bytes:
            break
        with suppress(PermissionError):  # another user's, or open on Windows
            file.path.unlink(missing_ok=True)
            n_freed += file.n_bytes
    return n_freed
