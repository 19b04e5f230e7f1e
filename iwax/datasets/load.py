"""``load_corpus`` and ``load_trials``."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from iwax._utils import check_option
from iwax.datasets import formats, layouts
from iwax.datasets.corpus import Corpus, Trials
from iwax.datasets.files import audio_paths, check_audio
from iwax.datasets.folders import list_class_folders, list_wavefake
from iwax.datasets.locate import Located, locate, search_bases
from iwax.datasets.splits import select_split
from iwax.datasets.tables import read_table, select_subset

Folder = str | os.PathLike[str]
MissingAudio = Literal["raise", "drop", "keep"]
_FOLDER_LAYOUTS = {"wavefake": list_wavefake, "class_folders": list_class_folders}


def load_corpus(
    root: str | os.PathLike[str],
    split: str | None = None,
    *,
    subset: str = "eval",
    layout: str = "auto",
    audio_dir: Folder | Sequence[Folder] | None = None,
    spoof_label: object = None,
    missing_audio: MissingAudio = "raise",
) -> Corpus:
    """List the clips of a corpus as it was downloaded. No audio is read.

    It knows ASVspoof 2019, 2021 and 5, In-the-Wild, SpoofCeleb, WaveFake, a folder for each class,
    and a list of files, with or without a header and labels.

    Parameters
    ----------
    root : str or path-like
        The corpus's folder or one up to two levels above it, or a CSV or protocol file.
    split : str, default=None
        Such as "train", "dev" or "eval". Leave it out for a corpus that has only one part. "all"
        gives every split of a list or of class folders. "eval" and "test" stand for each other,
        as do "dev" and "val", unless the corpus has both.
    subset : {"eval", "progress", "hidden", "all"}, default="eval"
        The part of the ASVspoof 2021 keys. The official results use "eval" alone.
    layout : str, default="auto"
        Which corpus to read where ``root`` holds several, such as "asvspoof2019_pa".
    audio_dir : str, path-like or a list of them, default=None
        Where the listed audio is, if not in its usual place or beside the CSV.
    spoof_label : str or int, default=None
        The spoof class of a list whose labels do not say, such as 0 and 1. It must occur.
    missing_audio : {"raise", "drop", "keep"}, default="raise"
        What to do about listed files that are absent. "drop" warns, and "keep" allows them.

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
    if root.is_file():
        found: Located | None = _beside(root)
    else:
        bases = search_bases(root)
        known = (layouts.CORPORA, *layouts.FALLBACKS)
        found = next(filter(None, (locate(bases, split, tier, layout) for tier in known)), None)
    if found is None:
        return _list_folders(bases, split, layout)

    candidates = formats.LABELLED_LISTS + formats.UNLABELLED_LISTS
    table, format = read_table(found.list_file, candidates, spoof_label)
    table, subset = select_subset(table, subset, found.list_file)
    name = found.name if subset == "all" else f"{found.name}, subset {subset}"
    if root.is_file() or "split" in table:
        table, chosen = select_split(table, split, found.list_file)
        name = name if chosen == layouts.WHOLE else f"{name} {chosen}"
    names = table.get("file", table["id"])
    paths = audio_paths(_audio_dirs(audio_dir, found), names, format.audio_suffix)
    table = table.assign(path=paths)[check_audio(paths, missing_audio, found.list_file)]
    return Corpus(table.reset_index(drop=True), name)


def load_trials(
    root: str | os.PathLike[str],
    split: str | None = None,
    *,
    layout: str = "auto",
    audio_dir: Folder | Sequence[Folder] | None = None,
    enrolment_file: str | os.PathLike[str] | None = None,
    missing_audio: MissingAudio = "raise",
) -> Trials:
    """List the speaker trials and enrolment of ASVspoof 2019 or 5, SpoofCeleb or VoxCeleb1.

    Parameters
    ----------
    root : str or path-like
        The corpus's folder or one up to two levels above it, or a trial list.
    split : {"dev", "eval", "O", "E", "H"}, default=None
        The letters are VoxCeleb1's. Leave it out for a trial list.
    layout : str, default="auto"
        Which corpus to read where ``root`` holds several.
    audio_dir : str, path-like or a list of them, default=None
        Where the audio is, if not in its usual place or beside the list.
    enrolment_file : str or path-like, default=None
        Rows of a speaker and their comma-joined ids, in place of the corpus's own.
    missing_audio : {"raise", "drop", "keep"}, default="raise"
        What to do about listed files that are absent. "keep" allows them. "drop" warns, and also
        leaves out speakers whose enrolment is not whole.

    Returns
    -------
    trials : Trials
        Labelled "target", "nontarget" and "spoof". Where a list enrols from one clip, as
        VoxCeleb's do, that clip's name stands for the speaker.
    """
    check_option("layout", layout, ["auto", *layouts.TRIALS])
    root = _absolute(root)
    if root.is_file():
        found: Located | None = _beside(root)
    else:
        found = locate(search_bases(root), split, layouts.TRIALS, layout)
    if found is None:
        raise _unknown_layout(root, layouts.TRIALS, "or a trial list")
    table, format = read_table(found.list_file, formats.TRIAL_LISTS)

    enrolled = {
        name: [name] for name in table["speaker"].unique() if layouts.has_audio_suffix(name)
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
    enrolled = {name: enrolled[name] for name in claimed if name in enrolled}

    ids = sorted({*table["id"], *(clip for clips in enrolled.values() for clip in clips)})
    paths = audio_paths(_audio_dirs(audio_dir, found), ids, format.audio_suffix)
    path_of = dict(zip(ids, paths, strict=True))
    table["path"] = table["id"].map(path_of)
    enrolment = {name: [path_of[clip] for clip in clips] for name, clips in enrolled.items()}
    kept = check_audio(paths, missing_audio, found.list_file)
    absent = {path for path, is_kept in zip(paths, kept, strict=True) if not is_kept}
    partial = {name for name, files in enrolment.items() if not absent.isdisjoint(files)}
    table = table[~table["path"].isin(absent) & ~table["speaker"].isin(partial)]
    enrolment = {name: files for name, files in enrolment.items() if name not in partial}
    return Trials(table.reset_index(drop=True), found.name, enrolment)


def _beside(list_file: Path) -> Located:
    return Located(list_file.name, list_file, [list_file.parent], [])


def _list_folders(bases: list[Path], split: str | None, layout: str) -> Corpus:
    for name, list_clips in _FOLDER_LAYOUTS.items():
        if layout in {"auto", name} and (corpus := list_clips(bases, split)) is not None:
            return corpus
    raise _unknown_layout(bases[0], layouts.CORPORA, "folders named bonafide and spoof, or a CSV")


def _audio_dirs(audio_dir: Folder | Sequence[Folder] | None, found: Located) -> list[Path]:
    if not audio_dir:
        return found.audio_dirs
    folders = [audio_dir] if isinstance(audio_dir, str | os.PathLike) else audio_dir
    return [_absolute(folder) for folder in folders]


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
