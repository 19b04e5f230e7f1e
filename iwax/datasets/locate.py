"""Find a corpus's files under a root, and check that its audio is there."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from iwax._utils import check_option
from iwax.datasets.layouts import SPLIT_NAMES, WHOLE, Layouts


class Located(NamedTuple):
    """One split's files."""

    name: str
    list_file: Path
    audio_dir: Path
    enrolment_files: list[Path]


def standard_split(split: object) -> str:
    """Return our name for a split: "test" is "eval", and None is the whole."""
    name = WHOLE if split is None else str(split).strip().lower()
    return next((ours for ours, spellings in SPLIT_NAMES.items() if name in spellings), name)


def choose_split(split: object, present: Iterable[str], source: object) -> str:
    """Return which of the splits ``present`` is meant."""
    wanted, present = standard_split(split), sorted(present)
    if wanted in present:
        return wanted
    if len(present) == 1 and {wanted, *present} == {WHOLE, "eval"}:
        return present[0]
    remedy = (
        "It has no splits: leave split out." if present == [WHOLE] else f"Use one of {present}."
    )
    raise ValueError(f"{source} has no split={split!r}. {remedy}")


def search_bases(root: Path) -> list[Path]:
    """Return the root and the folders directly in it: archives often unpack one level down."""
    if not root.is_dir():
        raise FileNotFoundError(f"{root} does not exist. Give the folder that you unpacked.")
    with os.scandir(root) as entries:
        return [root, *sorted(Path(entry) for entry in entries if entry.is_dir())]


def locate(root: Path, split: object, layouts: Layouts, layout: str) -> Located | None:
    """Return the files of the one known corpus under ``root``, or None if there is none."""
    bases = search_bases(root)
    found = {
        name: lists
        for name, splits in layouts.items()
        if layout in {"auto", name}
        and (lists := {key: hits for key, s in splits.items() if (hits := _find(bases, s.lists))})
    }
    if not found:
        return None
    if len(found) > 1:
        raise ValueError(f"{root} holds several corpora. Set layout to one of {list(found)}.")
    ((name, lists),) = found.items()
    key = choose_split(split, lists, f"{root} ({name})")
    list_file, *others = lists[key]
    if others:
        raise ValueError(f"{root} holds both {list_file} and {others[0]}. Give the folder of one.")
    places = layouts[name][key]
    audio_dirs = _find(bases, places.audio) or [root / place for place in places.audio]
    enrolment = [list_file.with_name(file) for file in places.enrolment]
    return Located(
        name if key == WHOLE else f"{name} {key}",
        list_file,
        audio_dirs[0] if audio_dirs else list_file.parent,
        [file for file in enrolment if file.is_file()],
    )


def audio_paths(folder: Path, ids: Iterable[str], suffix: str) -> list[str]:
    """Return the file of each id. An absolute path stays as it is."""
    prefix = f"{folder}{os.sep}"
    names = (name.replace("\\", "/") + suffix for name in ids)  # a list may come from Windows
    return [name if name[:1] == "/" or name[1:3] == ":/" else prefix + name for name in names]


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


def _find(bases: list[Path], places: Iterable[str]) -> list[Path]:
    """Return every copy of the first of ``places`` that exists. One in the root hides the rest."""
    for place in places:
        if hits := [base / place for base in bases if (base / place).exists()]:
            return hits[:1] if hits[0] == bases[0] / place else hits
    return []
