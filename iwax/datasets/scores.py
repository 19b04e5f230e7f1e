"""Read and write the official score files, where higher always means bona fide or target."""

import os
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iwax._files import writing_atomically
from iwax._labels import BONAFIDE, SPOOF, TARGET, label_meaning
from iwax._utils import check_option, check_scores
from iwax.datasets.corpus import Corpus
from iwax.datasets.formats import NO_VALUE, OFFICIAL_HEADER, SCORE_COLUMNS, SCORE_FILES, SCORE_LISTS
from iwax.datasets.tables import escape_formulas, read_table


def read_scores(file: str | os.PathLike[str], *, spoof_label: object = None) -> pd.DataFrame:
    """Read a score file of any official format, or rows of id, score and label.

    Parameters
    ----------
    file : str or path-like
        The file, gzipped or not.
    spoof_label : str or int, default=None
        The spoof class of a file whose labels do not say, such as 0 and 1.

    Returns
    -------
    scores : DataFrame
        Whichever the file has of ``speaker``, ``id``, ``attack``, ``label``, ``trial``,
        ``score`` (a countermeasure's), ``asv_score`` and ``sasv_score``. Higher scores mean
        bona fide or target.
    """
    return read_table(file, SCORE_LISTS, spoof_label)[0].reset_index(drop=True)


def write_scores(
    file: str | os.PathLike[str],
    clips: Corpus | ArrayLike,
    scores: ArrayLike,
    *,
    pos_label: str,
    format: str = "asvspoof5",
    cm_scores: ArrayLike | None = None,
    asv_scores: ArrayLike | None = None,
) -> None:
    """Write scores at full precision, turned so that higher means bona fide or target.

    A name that a spreadsheet would run as a formula, such as "=1+1", gets an apostrophe in front,
    which :func:`read_scores` and :func:`~iwax.metrics.evaluate` take off again.

    Parameters
    ----------
    file : str or path-like
        It is replaced only once the new one is whole. Its folder must exist.
    clips : Corpus, Trials or array-like of shape (n_clips,)
        What was scored. Plain ids will do for "asvspoof5" and "asvspoof2021".
    scores : array-like of shape (n_clips,)
        The system's scores.
    pos_label : {"bonafide", "spoof", "target"}
        What high ``scores`` mean. For ``decision_function`` it is ``classes_[1]``.
    format : str, default="asvspoof5"
        For a countermeasure: "asvspoof5", "asvspoof2021" or "asvspoof2019". For trials:
        "asvspoof5_track2", "adcf_package", "asvspoof2019_asv" or "asvspoof2021_asv".
    cm_scores, asv_scores : array-like of shape (n_clips,), default=None
        For "asvspoof5_track2", the two parts' own scores, higher for bona fide and for target.
    """
    check_option("format", format, SCORE_FILES)
    layout = SCORE_FILES[format]
    meaning = label_meaning(pos_label) or pos_label
    check_option("pos_label", meaning, [BONAFIDE, SPOOF, TARGET])
    table = clips.table if isinstance(clips, Corpus) else pd.DataFrame({"id": np.asarray(clips)})

    *part_names, own_name = (name for name in layout.columns if name in SCORE_COLUMNS)
    sign = -1 if meaning == SPOOF else 1
    columns: dict[str, Any] = {own_name: sign * check_scores(scores, len(table), "scores")}
    for name, argument, values in [
        ("score", "cm_scores", cm_scores),
        ("asv_score", "asv_scores", asv_scores),
    ]:
        if name in part_names:
            columns[name] = (
                NO_VALUE if values is None else check_scores(values, len(table), argument)
            )
        elif values is not None:
            raise ValueError(f"{argument} needs format='asvspoof5_track2', not {format!r}.")
    table = table.assign(**columns, attack=table.get("attack", NO_VALUE))
    if missing := [name for name in layout.columns if name not in table]:
        raise ValueError(f"format={format!r} needs {missing}. Pass a Corpus or Trials with them.")
    if format == "asvspoof2019_asv":
        table["attack"] = table["attack"].where(table["trial"] == SPOOF, BONAFIDE)
    table = table[layout.columns]

    names = [name for name in ("id", "speaker") if name in table]
    if names and (repeated := table.duplicated(names)).any():
        raise ValueError(
            f"{repeated.sum():,} ids are repeated, such as {table['id'][repeated].iloc[0]!r}. "
            "Score each clip once, or use a format for trials."
        )
    texts = {"id", "speaker", "attack"} & set(table)
    table = table.assign(**{name: escape_formulas(table[name]) for name in texts})
    header = [OFFICIAL_HEADER[name] for name in layout.columns] if layout.has_header else False
    with writing_atomically(file) as draft:
        table.to_csv(
            draft, sep="\t" if header else " ", header=header, index=False, lineterminator="\n"
        )
