"""List the corpora that have no protocol, from the names of their folders."""

import os
import re
from pathlib import Path

import pandas as pd

from iwax._labels import SPOOF, label_meaning
from iwax.datasets.formats import NO_VALUE
from iwax.datasets.layouts import AUDIO_SUFFIXES, SPLIT_NAMES, WAVEFAKE, WHOLE
from iwax.datasets.locate import choose_split, search_bases, standard_split


def list_wavefake(root: Path, split: object) -> pd.DataFrame | None:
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
        for base in search_bases(root)
        if base == root or not label_meaning(base.name)
        for folder in sorted(base.glob(pattern))
        if not base.match(pattern)  # one folder holds a copy of itself
        for path in sorted(folder.glob("[!.]*.wav"))
    ]
    if not any(row["label"] == SPOOF for row in rows):
        return None
    choose_split(split, [WHOLE], root)
    return pd.DataFrame(rows)


def list_class_folders(root: Path, split: object) -> pd.DataFrame | None:
    """Return the clips under ``[<split>/]<label>/``, or None if no folder is named for a class."""
    splits = {standard_split(folder.name): folder for folder in search_bases(root)[1:]}
    splits = {name: splits[name] for name in SPLIT_NAMES if name in splits} or {WHOLE: root}
    if not any(label_meaning(f.name) for base in splits.values() for f in search_bases(base)[1:]):
        return None
    base = splits[choose_split(split, splits, root)]
    paths = _audio_under(base)
    ids = [path.relative_to(base).as_posix() for path in paths]
    labels = [label_meaning(name.split("/")[0]) for name in ids]
    if None in labels:
        raise ValueError(
            f"{labels.count(None):,} of the {len(ids):,} audio files in {base} are in no folder "
            f"named for a class, such as {ids[labels.index(None)]}. Move them to bonafide or spoof."
        )
    if not ids:
        raise ValueError(f"{base} has no audio files. Their names must end in {AUDIO_SUFFIXES}.")
    return pd.DataFrame({"id": ids, "path": [*map(str, paths)], "label": labels})


def _audio_under(base: Path) -> list[Path]:
    paths = []
    for parent, folders, files in os.walk(base, followlinks=True):
        here = Path(parent).resolve()
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX"))
            and not here.is_relative_to(Path(parent, name).resolve())  # a link back up
        ]
        paths += [
            Path(parent, name)
            for name in files
            if name.lower().endswith(AUDIO_SUFFIXES) and not name.startswith(".")
        ]
    return sorted(paths)
