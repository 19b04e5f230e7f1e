"""Find the audio file of each listed name, and count those that are absent."""

import os
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from iwax._utils import check_option
from iwax.datasets.layouts import has_audio_suffix, without_suffix


def audio_paths(folders: Sequence[Path], names: Iterable[str], suffix: str) -> list[str]:
    """Return the file of each name, in whichever folder holds it. An absolute path stays.

    A name without an audio suffix takes ``suffix``, or else the one that its file has. Names with
    one take another only if none is there as written, which means that the audio was converted.
    """
    names = [name.replace("\\", "/") for name in names]  # a list may come from Windows
    written = [name if has_audio_suffix(name) else name + suffix for name in names]
    search = _Search(folders)
    exact = [search.find(file) for file in written]
    is_converted = not any(exact)
    paths = []
    for name, file, path in zip(names, written, exact, strict=True):
        if path is None and (is_converted or not has_audio_suffix(name)):
            path = search.find_with_any_suffix(file)
        paths.append(path or search.candidates(file)[0])
    return paths


def check_audio(paths: Sequence[str], missing_audio: str, source: object) -> np.ndarray:
    """Return a mask of the paths to keep, after saying how many are absent."""
    check_option("missing_audio", missing_audio, ["raise", "drop", "keep"])
    if missing_audio == "keep":
        return np.ones(len(paths), bool)
    absent = [path for path in dict.fromkeys(paths) if not os.path.isfile(path)]  # noqa: PTH113
    if absent:
        total = len(set(paths))
        summary = (
            f"{len(absent):,} of the {total:,} audio files that {source} lists are absent "
            f"({len(absent) / total:.1%}), such as {absent[0]}."
        )
        if missing_audio == "raise" or len(absent) == total:
            raise FileNotFoundError(
                f"{summary} Check the download, audio_dir and the names' letter case. Or set "
                "missing_audio='drop' to use the rest, or 'keep' to read only the list."
            )
        warnings.warn(f"{summary} They are left out.", stacklevel=3)
    gone = set(absent)
    return np.array([path not in gone for path in paths])


class _Search:
    """Looks names up in several folders. Each is listed once, as lists name up to millions."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.prefixes = [f"{folder}/" for folder in dict.fromkeys(folders)]
        self.files_in = cache(_list_files)
        self.files_by_stem = cache(self._index_by_stem)

    def candidates(self, name: str) -> list[str]:
        is_absolute = name[:1] == "/" or name[1:3] == ":/"
        return [name] if is_absolute else [prefix + name for prefix in self.prefixes]

    def find(self, name: str) -> str | None:
        hits = []
        for path in self.candidates(name):
            folder, _, file = path.rpartition("/")
            if file in self.files_in(folder):
                hits.append(path)
        return _only_one(name, hits)

    def find_with_any_suffix(self, name: str) -> str | None:
        hits = []
        for path in self.candidates(without_suffix(name)):
            folder, _, stem = path.rpartition("/")
            hits += self.files_by_stem(folder).get(stem, [])
        return _only_one(name, hits)

    def _index_by_stem(self, folder: str) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for file in sorted(filter(has_audio_suffix, self.files_in(folder))):
            paths.setdefault(without_suffix(file), []).append(f"{folder}/{file}")
        return paths


def _list_files(folder: str) -> set[str]:
    try:
        return set(os.listdir(f"{folder}/"))  # noqa: PTH208
    except OSError:  # check_audio reports its files as absent
        return set()


def _only_one(name: str, hits: list[str]) -> str | None:
    """Return the first of the files that match a name, if the others may be copies of it."""
    if len(hits) > 1 and len({Path(hit).stat().st_size for hit in hits}) > 1:
        raise ValueError(
            f"{name!r} could be {' or '.join(hits)}, which differ. Name the file in full in the "
            "list, or set audio_dir to a folder that holds only one of them."
        )
    return hits[0] if hits else None
