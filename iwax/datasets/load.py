"""``load_corpus`` and ``load_trials``."""

import os
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from iwax._utils import check_option
from iwax.datasets import formats, layouts
from iwax.datasets.corpus import Corpus, Trials
from iwax.datasets.folders import list_class_folders, list_wavefake
from iwax.datasets.locate import (
    Located,
    audio_paths,
    check_audio,
    choose_split,
    locate,
    standard_split,
)
from iwax.datasets.tables import read_table, select_subset

MissingAudio = Literal["raise", "drop", "keep"]
_FOLDER_LAYOUTS = {"wavefake": list_wavefake, "class_folders": list_class_folders}


def load_corpus(
    root: str | os.PathLike[str],
    split: str | None = None,
    *,
    subset: str = "eval",
    layout: str = "auto",
    audio_dir: str | os.PathLike[str] | None = None,
    spoof_label: Any = None,
    missing_audio: MissingAudio = "raise",
) -> Corpus:
    """List the labelled clips of a corpus as it was downloaded. No audio is read.

    It knows ASVspoof 2019 LA and PA, 2021 LA and DF, ASVspoof 5, In-the-Wild, SpoofCeleb,
    WaveFake, a folder for each class, and a CSV with ``path`` and ``label`` columns.

    Parameters
    ----------
    root : str or path-like
        The corpus's folder or the one above it, or a CSV or protocol file.
    split : {"train", "dev", "eval"}, default=None
        Leave it out for a corpus that has only one part.
    subset : {"eval", "progress", "hidden", "all"}, default="eval"
        The part of the ASVspoof 2021 keys. The official results use "eval" alone.
    layout : str, default="auto"
        Which corpus to read where ``root`` holds several, such as "asvspoof2019_pa".
    audio_dir : str or path-like, default=None
        Where the listed audio is, if not in its usual place or beside the CSV.
    spoof_label : str or int, default=None
        The spoof class of a CSV whose labels do not say, such as 0 and 1.
    missing_audio : {"raise", "drop", "keep"}, default="raise"
        What to do about listed files that are absent. "drop" warns, and "keep" does not look.

    Returns
    -------
    corpus : Corpus
        In the protocol's order, labelled "bonafide" and "spoof".

    Examples
    --------
    >>> load_corpus("LA", "train")  # doctest: +SKIP
    Corpus(asvspoof2019_la train: 2,580 bonafide, 22,800 spoof)
    """
    check_option("layout", layout, ["auto", *layouts.CORPORA, *_FOLDER_LAYOUTS])
    root = _absolute(root)
    found = _locate(root, split, layouts.CORPORA, layout)
    if found is None:
        for name, list_folders in _FOLDER_LAYOUTS.items():
            if layout in {"auto", name} and (table := list_folders(root, split)) is not None:
                return Corpus(table, name)
        raise _unknown_layout(root, layouts.CORPORA, "folders named bonafide and spoof, or a CSV")

    table, format = read_table(found.list_file, formats.CLIP_LISTS, spoof_label)
    table, subset = select_subset(table, subset, found.list_file)
    if split is not None and (root.is_file() or "split" in table):
        splits = table.get("split", pd.Series(layouts.WHOLE, table.index)).map(standard_split)
        table = table[splits == choose_split(split, set(splits), found.list_file)]
    folder = _absolute(audio_dir or found.audio_dir)
    paths = audio_paths(folder, table.get("file", table["id"]), format.audio_suffix)
    table = table.assign(path=paths)[check_audio(paths, missing_audio, found.list_file)]
    name = found.name if subset == "all" else f"{found.name}, subset {subset}"
    return Corpus(table.reset_index(drop=True), name)


def load_trials(
    root: str | os.PathLike[str],
    split: str | None = None,
    *,
    layout: str = "auto",
    audio_dir: str | os.PathLike[str] | None = None,
    enrolment_file: str | os.PathLike[str] | None = None,
    missing_audio: MissingAudio = "raise",
) -> Trials:
    """List the speaker trials and enrolment of ASVspoof 2019 or 5, SpoofCeleb or VoxCeleb1.

    Parameters
    ----------
    root : str or path-like
        The corpus's folder or the one above it, or a trial list.
    split : {"dev", "eval", "O", "E", "H"}, default=None
        The letters are VoxCeleb1's. Leave it out for a trial list.
    layout : str, default="auto"
        Which corpus to read where ``root`` holds several.
    audio_dir : str or path-like, default=None
        Where the audio is, if not in its usual place or beside the list.
    enrolment_file : str or path-like, default=None
        Rows of a speaker and their comma-joined ids, in place of the corpus's own.
    missing_audio : {"raise", "drop", "keep"}, default="raise"
        As for :func:`load_corpus`. "drop" also leaves out speakers whose enrolment is not whole.

    Returns
    -------
    trials : Trials
        Labelled "target", "nontarget" and "spoof". Where a list enrols from one clip, as
        VoxCeleb's do, that clip's name stands for the speaker.
    """
    check_option("layout", layout, ["auto", *layouts.TRIALS])
    root = _absolute(root)
    found = _locate(root, split, layouts.TRIALS, layout)
    if found is None:
        raise _unknown_layout(root, layouts.TRIALS, "or a trial list")
    table, format = read_table(found.list_file, formats.TRIAL_LISTS)
    folder = _absolute(audio_dir or found.audio_dir)
    table["path"] = audio_paths(folder, table["id"], format.audio_suffix)

    enrolled = {
        name: [name]
        for name in table["speaker"].unique()
        if name.lower().endswith(layouts.AUDIO_SUFFIXES)
    }
    for file in [enrolment_file] if enrolment_file else found.enrolment_files:
        rows, _ = read_table(file, [formats.ENROLMENT])
        enrolled |= dict(zip(rows["speaker"], rows["ids"].str.split(","), strict=True))
    if "environment" in table:  # PA enrols a speaker once in each room
        in_room = table["speaker"] + "_" + table["environment"]
        table["speaker"] = in_room.where(in_room.isin(enrolled), table["speaker"])
    claimed = table["speaker"].unique()
    unknown = [name for name in claimed if name not in enrolled]
    if unknown and missing_audio != "keep":
        raise ValueError(
            f"{len(unknown):,} of the {len(claimed):,} speakers in {found.list_file} are not "
            f"enrolled, such as {unknown[0]!r}. Pass enrolment_file, or missing_audio='keep'."
        )
    enrolment = {
        name: audio_paths(folder, enrolled[name], format.audio_suffix)
        for name in claimed
        if name in enrolled
    }

    paths = list({*table["path"], *(path for files in enrolment.values() for path in files)})
    paths.sort()
    kept = check_audio(paths, missing_audio, found.list_file)
    absent = {path for path, is_kept in zip(paths, kept, strict=True) if not is_kept}
    partial = {name for name, files in enrolment.items() if not absent.isdisjoint(files)}
    table = table[~table["path"].isin(absent) & ~table["speaker"].isin(partial)]
    enrolment = {name: files for name, files in enrolment.items() if name not in partial}
    return Trials(table.reset_index(drop=True), found.name, enrolment)


def _locate(root: Path, split: object, known: layouts.Layouts, layout: str) -> Located | None:
    if root.is_file():
        return Located(root.name, root, root.parent, [])
    return locate(root, split, known, layout)


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().absolute()


def _unknown_layout(root: Path, known: layouts.Layouts, others: str) -> FileNotFoundError:
    lists = "".join(
        f"\n  {name}: {[*splits.values()][-1].lists[0]}" for name, splits in known.items()
    )
    return FileNotFoundError(
        f"{root} holds no corpus that iwax knows. Give the folder with a list like these (the "
        f"2021 keys are a separate download), {others}:{lists}"
    )
