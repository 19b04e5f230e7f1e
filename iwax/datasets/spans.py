"""Read time labels: where in each clip the speech is spoofed."""

import os
import warnings
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from iwax._labels import SPOOF
from iwax.datasets.corpus import Corpus
from iwax.datasets.formats import SPAN_LISTS
from iwax.datasets.tables import read_table, refuse_rows


def read_spans(
    file: str | os.PathLike[str], corpus: Corpus, *, spoof_label: object = None
) -> list[np.ndarray]:
    """Read the spoofed spans of a corpus's clips, from a table or an RTTM file.

    A table has a row for each span: the clip, its ``start``, and its ``end`` or ``duration``, in
    seconds. With a ``label`` column, as in PartialSpoof's RTTM files, only spoofed rows count.

    Parameters
    ----------
    file : str or path-like
        The file, gzipped or not.
    corpus : Corpus
        The clips. A row names one by its id, or by its file's name with or without the suffix.
    spoof_label : str or int, default=None
        The spoof class of a file whose labels do not say, such as 0 and 1.

    Returns
    -------
    spans : list of n_clips ndarrays of shape (n_spans, 2)
        Starts and ends in seconds, in the corpus's order. A clip without a spoofed row has none.

    Warns
    -----
    UserWarning
        If some rows name no clip of the corpus.
    """
    path, (table, format) = Path(file), read_table(file, SPAN_LISTS, spoof_label)
    ends = table["end"] if "end" in format.columns else table["start"] + table["duration"]
    rows = table["id"].map(_rows_by_name(corpus))
    try:
        is_backward = (table["start"] < 0) | (ends < table["start"])
        refuse_rows(is_backward, table["id"], "a negative time or length", "Correct them.")
        refuse_rows(rows == -1, table["id"], "a name that several clips have", "Use their ids.")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if len(unknown := table["id"][rows.isna()]):
        message = (
            f"{path}: {len(unknown):,} of {len(table):,} rows name no clip of {corpus.name}, such "
            f"as {unknown.iloc[0]!r}. Its ids are like {corpus.ids[0]!r}."
        )
        if len(unknown) == len(table):
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)

    times = pd.DataFrame({"start": table["start"], "end": ends})
    spoofed = times[table["label"] == SPOOF] if "label" in table else times
    members, values = spoofed.groupby(rows).indices, spoofed.to_numpy()
    return [values[members.get(row, np.empty(0, int))] for row in range(len(corpus))]


def _rows_by_name(corpus: Corpus) -> dict[str, int]:
    """Return the row that each id, path or file name stands for, or -1 if there are several."""
    rows: dict[str, int] = {}
    for row, path in enumerate(map(PurePath, corpus.paths)):
        for name in {str(path), path.name, path.stem}:
            rows[name] = -1 if name in rows else row
    return rows | {name: row for row, name in enumerate(corpus.ids)}
