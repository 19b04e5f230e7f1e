"""List the corpora that have no protocol, from the names of their folders."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import pandas as pd

from iwax._labels import SPOOF, label_meaning
from iwax.datasets.corpus import Corpus
from iwax.datasets.formats import NO_VALUE
from iwax.datasets.layouts import (
    AUDIO_SUFFIXES,
    SIDECAR_SUFFIXES,
    SPLIT_NAMES,
    WAVEFAKE,
    WHOLE,
    has_audio_suffix,
)
from iwax.datasets.locate import is_hidden, subfolders
from iwax.datasets.splits import choose_split, is_split_name, select_split, standard_split


def list_wavefake(bases: list[Path], split: object) -> Corpus | None:
    """Return WaveFake's clips with any of its bona fide sources, or None if it is not here."""
    rows = [
        {
            "id": f"{folder.name}/{path.name}",  # names repeat across folders
            "path": str(path),
            "label": label,
            "speaker": speaker,
            "attack": folder.name if label == SPOOF else NO_VALUE,
            "source": re.sub(r"_gen(erated)?$", "", path.stem),
        }
        for pattern, label, speaker in WAVEFAKE
        for base in bases
        for folder in sorted(base.glob(pattern))
        if not base.match(pattern)  # one folder holds a copy of itself
        for path in sorted(folder.glob("[!.]*"))
        if has_audio_suffix(path.name)
    ]
    if not any(row["label"] == SPOOF for row in rows):
        return None
    choose_split(split, [WHOLE], bases[0])
    return Corpus(pd.DataFrame(rows), "wavefake")


def list_class_folders(bases: list[Path], split: object) -> Corpus | None:
    """Return the clips under ``[<split>/]<label>/``, or None if no folder is named for a class."""
    root = bases[0]
    if not any(label_meaning(folder.name) for base in bases for folder in subfolders(base)):
        return None
    table = pd.DataFrame(_rows_under(root), columns=["id", "path", "label", "base", "split"])
    if table.empty:
        raise ValueError(f"{root} has no audio files. Their names must end in {AUDIO_SUFFIXES}.")
    homes = table["split"][table["label"].notna()].unique()
    if len(homes) < 2 and not table["split"].isin(SPLIT_NAMES).any():
        table["split"] = ""  # the folder that an archive unpacked into is no split
    table, chosen = select_split(table, split, root)
    if len(strays := table["id"][table["label"].isna()]):
        raise ValueError(
            f"{len(strays):,} of the {len(table):,} audio files in {root} are in no folder named "
            f"for a class, or in those of both, such as {strays.iloc[0]}. Move them to bonafide "
            "or spoof, or give the folder that holds those two."
        )
    base, *others = table.pop("base").unique()
    if not others:
        table = table.assign(id=table["id"].str.removeprefix(f"{base}/"))
    elif chosen != WHOLE:
        raise ValueError(f"{root} holds both {base} and {others[0]}. Give the folder of one.")
    if (table["split"] == "").all():
        table = table.drop(columns="split")
    name = root.resolve().name
    return Corpus(table.reset_index(drop=True), name if chosen == WHOLE else f"{name} {chosen}")


def _rows_under(root: Path) -> list[tuple[str, str, str | None, str, str]]:
    """Return the id, path, label, base and split of each audio file, and count other files."""
    rows, skipped = [], []
    for folder, names in _walk(root):
        parts = folder.relative_to(root).parts
        label, base, split = _read_folder_names(parts)
        for name in names:
            path = folder / name
            if has_audio_suffix(name):
                rows.append(("/".join([*parts, name]), str(path), label, base, split))
            elif label and path.suffix.lower() not in SIDECAR_SUFFIXES:
                skipped.append(path)
    if skipped:
        suffixes = dict(Counter(path.suffix for path in skipped).most_common(5))
        warnings.warn(
            f"{len(skipped):,} files in {root} are left out, as their suffixes {suffixes} are not "
            f"those of audio, such as {skipped[0]}. If they are audio, name them in a list.",
            stacklevel=4,
        )
    return sorted(rows, key=lambda row: row[0].split("/"))


def _read_folder_names(parts: tuple[str, ...]) -> tuple[str | None, str, str]:
    """Return the class that a path's folders name, the folders above that, and their split."""
    meanings = [label_meaning(part) for part in parts]
    depth = next((depth for depth, meaning in enumerate(meanings) if meaning), len(parts))
    label = meanings[depth] if len(set(meanings) - {None}) == 1 else None
    base = "/".join(parts[:depth])
    splits = [standard_split(part) for part in parts[:depth] if is_split_name(part)]
    return label, base, splits[-1] if splits else base


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    for parent, folders, files in os.walk(root, onerror=_raise, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if not is_hidden(name) and name != "lost+found"
            if not here.is_relative_to(Path(parent, name).resolve())  # a link back up
        ]
        yield Path(parent), [name for name in files if not is_hidden(name)]


def _raise(error: OSError) -> NoReturn:
    """Keep ``os.walk`` from passing over a folder that it cannot read."""
    raise error
