"""Find a known corpus's lists and audio folders under a root."""

import filecmp
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from iwax._labels import label_meaning
from iwax.datasets.layouts import WHOLE, Layouts
from iwax.datasets.splits import choose_split

_MAX_DEPTH = 2


class Located(NamedTuple):
    """One split's files."""

    name: str
    list_file: Path
    audio_dirs: list[Path]
    enrolment_files: list[Path]


def is_hidden(name: str) -> bool:
    """Tell whether a file or folder is one that the system or an archiver added."""
    return name.startswith((".", "__MACOSX"))


def subfolders(folder: Path) -> list[Path]:
    """Return the folders directly in ``folder`` that can be read."""
    with os.scandir(folder) as entries:
        found = [Path(entry) for entry in entries if entry.is_dir() and not is_hidden(entry.name)]
    return sorted(path for path in found if os.access(path, os.R_OK | os.X_OK))


def search_bases(root: Path) -> list[Path]:
    """Return the folders that an archive may have unpacked into, the nearest first."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} does not exist. Give the folder that you unpacked.")
    bases, level = [root], [root]
    for _ in range(_MAX_DEPTH):
        level = [f for parent in level for f in subfolders(parent) if not label_meaning(f.name)]
        bases += level
    return bases


def locate(bases: list[Path], split: object, layouts: Layouts, layout: str) -> Located | None:
    """Return the files of the one known corpus nearest to ``bases[0]``, or None."""
    root = bases[0]
    found = {
        name: lists
        for name, splits in layouts.items()
        if layout in {"auto", name} or layout.startswith(f"{name}_")
        if (lists := {key: hits for key, s in splits.items() if (hits := _find(bases, s.lists))})
    }
    if not found:
        return None
    depths = {
        name: min(len(hits.bases[0].parts) for hits in lists.values())
        for name, lists in found.items()
    }
    name, *rivals = (name for name in found if depths[name] == min(depths.values()))
    if rivals:
        raise ValueError(f"{root} holds several corpora. Set layout to one of {[name, *rivals]}.")
    key = choose_split(split, found[name], f"{root} ({name})")
    place, (home, *other_homes) = found[name][key]
    list_file = home / place
    for copy in (other / place for other in other_homes):
        if not filecmp.cmp(list_file, copy, shallow=False):
            raise ValueError(f"{root} holds both {list_file} and {copy}. Give the folder of one.")
    places = layouts[name][key]
    if places.audio and home != root:  # the parts of a download lie further down than its list
        bases = bases + search_bases(home)
    audio_dirs = [base / part for part in places.audio for base in bases if (base / part).is_dir()]
    enrolment = [list_file.with_name(file) for file in places.enrolment]
    return Located(
        name if key == WHOLE else f"{name} {key}",
        list_file,
        audio_dirs or [home / places.audio[0] if places.audio else list_file.parent],
        [file for file in enrolment if file.is_file()],
    )


class _Hits(NamedTuple):
    place: str
    bases: list[Path]


def _find(bases: list[Path], places: Iterable[str]) -> _Hits | None:
    """Return the nearest copies of the first of ``places`` that exists."""
    for place in places:
        if holders := [base for base in bases if (base / place).is_file()]:
            depth = len(holders[0].parts)
            return _Hits(place, [base for base in holders if len(base.parts) == depth])
    return None
