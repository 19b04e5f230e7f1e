"""Read any protocol, key or score file into a checked table, indexed by line number."""

import csv
import gzip
import io
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from iwax._labels import BONAFIDE, NONTARGET, SPOOF, TARGET, label_meaning, trial_meaning
from iwax.datasets import formats
from iwax.datasets.formats import NO_VALUE, SCORE_COLUMNS, Format
from iwax.datasets.sniff import Dialect, sniff, split_line

MAX_BYTES = 2**30
_NEVER_EMPTY = ("id", "label", "trial", "same", "subset", "sasv_score")
_SNIFFED_LINES = 60
_SNIFFED_CHARACTERS = 100_000


def read_table(
    file: str | os.PathLike[str], candidates: Sequence[Format], spoof_label: Any = None
) -> tuple[pd.DataFrame, Format]:
    """Return a file's rows under our column names and label words, and the format it has."""
    path = Path(file).expanduser()
    text = _read_text(path)
    if formats.ENROLMENT in candidates:  # its last field is a list, however that was saved
        rows = (re.findall(r'[^\s,;|"]+', line) for line in text.split("\n"))
        text = "\n".join(" ".join([*row[:1], ",".join(row[1:])]) for row in rows)
    lines = text[:_SNIFFED_CHARACTERS].split("\n")[:_SNIFFED_LINES]
    dialect = sniff(lines, candidates)
    if dialect is None:
        first = next((line[:120] for line in lines if line.strip()), "")
        expected = "".join(
            f"\n  {f.name}: {'a header with ' * f.has_header}{', '.join(f.columns)}"
            for f in candidates
        )
        raise ValueError(
            f"{path} has unknown columns or label words, or none: it starts with {first!r}. "
            f"Labels are bonafide or spoof; trials are target, nontarget or spoof. "
            f"Use one of:{expected}"
        )
    try:
        table = _parse(text, dialect, lines)
        _convert(table, dialect.format, spoof_label)
    except ValueError as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None
    return table, dialect.format


def select_subset(table: pd.DataFrame, subset: str, source: object) -> tuple[pd.DataFrame, str]:
    """Return the rows of one subset of the ASVspoof 2021 keys, and its name. Others have "all"."""
    if subset == "all" or (subset == "eval" and "subset" not in table):
        return table, "all"
    present = sorted(table["subset"].unique()) if "subset" in table else []
    if subset not in present:
        raise ValueError(f"{source} has no subset={subset!r}. Use one of {[*present, 'all']}.")
    return table[table["subset"] == subset], subset


def refuse_rows(bad: Any, cells: pd.Series, problem: str, remedy: str) -> None:
    """Raise if any row is ``bad``, with their count and the first as an example."""
    if bad.any():
        line = cells.index[np.argmax(bad)]
        raise ValueError(
            f"{bad.sum():,} of {len(cells):,} rows have {problem}, such as {cells[line]!r} on "
            f"line {line}. {remedy}"
        )


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file. Check the path.")
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as stream:
            text = stream.read(MAX_BYTES + 1)
    except (UnicodeError, EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is not whole UTF-8 text ({error}). Save it as UTF-8.") from None
    if "\0" in text:
        raise ValueError(f"{path} holds NUL bytes, so it is not UTF-8 text. Save it as UTF-8.")
    if len(text) > MAX_BYTES:
        raise ValueError(f"{path} holds over {MAX_BYTES / 2**30:g} GiB of text. Split it.")
    return text


def _parse(text: str, dialect: Dialect, lines: list[str]) -> pd.DataFrame:
    format, separator, columns, first_row = dialect
    if len(set(columns)) < len(columns):
        raise ValueError(f"its header names a column twice: {columns}. Keep one of each.")
    body = text[sum(len(line) + 1 for line in lines[:first_row]) :]
    widths = [len(split_line(line + separator + "end", separator)) for line in lines[first_row:]]
    width = max([len(columns) + 1, *widths])  # with room to notice cells that should not be there
    try:
        table = pd.read_csv(
            io.StringIO("\n" * first_row + body),  # so that rows keep their line numbers
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (pd.errors.ParserError, csv.Error) as error:
        raise ValueError(f"its rows differ in width, or a quote is not closed. {error}") from None
    table.index += 1
    cells = table.to_numpy()
    if separator != " " and " " in body:
        cells = np.frompyfunc(str.strip, 1, 1)(cells)
    filled = cells != ""
    table = pd.DataFrame(cells[:, : len(columns)], table.index, columns, dtype=object)
    used = filled.any(axis=1)
    table, filled = table[used], filled[used]
    if not len(table):
        raise ValueError("it has no rows. Check that it was written whole.")

    # Rows of a headerless file are matched by position, so a gap would shift their meaning.
    needed = [
        columns.index(name) for name in format.columns if name in _NEVER_EMPTY or separator == " "
    ]
    ragged = filled[:, len(columns) :].any(axis=1) | ~filled[:, needed].all(axis=1)
    remedy = f"Each needs {', '.join(columns)}, separated by {separator!r}."
    refuse_rows(ragged, table[columns[0]], "missing or extra fields", remedy)
    if '"' in body:
        holds_a_row = np.frompyfunc(
            lambda cell: cell.partition("\n")[2].count(separator) >= len(columns) - 1, 1, 1
        )
        merged = holds_a_row(table.to_numpy()).astype(bool).any(axis=1)
        refuse_rows(merged, table[columns[0]], "a quote that swallows later rows", "Close it.")
    return table


def _convert(table: pd.DataFrame, format: Format, spoof_label: Any) -> None:
    """Turn cells into numbers and our own words, in place."""
    for name in set(SCORE_COLUMNS) & set(format.columns):
        if (table[name] == NO_VALUE).all() and format.columns[-1] != name:
            del table[name]  # a track 2 system with one score
        else:
            table[name] = _to_scores(table[name])
    if "same" in format.columns:
        meanings = {"1": TARGET, "0": NONTARGET}
        table["trial"] = _to_words(table.pop("same"), meanings.get, "Use 1 or 0.")
    elif "trial" in format.columns:
        table["trial"] = _to_words(table["trial"], trial_meaning, "Use target, nontarget or spoof.")
    if format is formats.CM_SPOOFCELEB:
        table["label"] = _to_words(table["attack"], _spoofceleb_meaning, "Add a label column.")
    elif "label" in format.columns:
        table["label"] = _to_labels(table["label"], spoof_label)
    if "subset" in format.columns:
        table["subset"] = _map_distinct(table["subset"], lambda s: s.lower().removesuffix("_track"))
    classes = "trial" if "trial" in format.columns else "label"
    if "attack" in table and (classes in format.columns or format is formats.CM_SPOOFCELEB):
        table.loc[(table[classes] != SPOOF) | (table["attack"] == ""), "attack"] = NO_VALUE

    names = [name for name in ("id", "speaker") if name in table]
    if names[:1] == ["id"] and not {"trial", "same", "asv_score", "sasv_score"} & set(
        format.columns
    ):
        names = ["id"]  # only speaker trials may name a clip again
    if names:
        refuse_rows(table.duplicated(names), table[names[0]], "a repeated id", "Keep one of each.")


def _to_scores(cells: pd.Series) -> np.ndarray:
    try:
        scores = cells.to_numpy().astype(np.float64)
    except ValueError:
        text = cells.str.replace("\u2212", "-")
        if not text.str.contains(".", regex=False).any():
            text = text.str.replace(",", ".")
        scores = text.where(pd.to_numeric(text, errors="coerce").notna()).to_numpy().astype(float)
    problem = "a score that is NaN, infinite or not a number"
    refuse_rows(~np.isfinite(scores), cells, problem, "Write each as a plain number, like -1.5.")
    return scores


def _to_labels(cells: pd.Series, spoof_label: Any) -> pd.Series:
    if spoof_label is None:
        remedy = "Use bonafide and spoof, or say which label is spoof with spoof_label."
        return _to_words(cells, label_meaning, remedy)
    words = _map_distinct(cells, str.lower)
    is_spoof, counts = words == str(spoof_label).lower(), words.value_counts()
    if len(counts) > 1 + is_spoof.any():
        raise ValueError(
            f"its labels must be spoof_label={spoof_label!r} and one other, "
            f"but are {counts.head().to_dict()}."
        )
    return is_spoof.map({True: SPOOF, False: BONAFIDE}).astype(object)


def _to_words(cells: pd.Series, meaning: Callable[[str], str | None], remedy: str) -> pd.Series:
    words = _map_distinct(cells, meaning)
    refuse_rows(words.isna(), cells, "an unknown label", remedy)
    return words


def _map_distinct(cells: pd.Series, function: Callable[[str], Any]) -> pd.Series:
    codes, distinct = cells.factorize()
    return pd.Series(np.array([*map(function, distinct)], object)[codes], cells.index, object)


def _spoofceleb_meaning(attack: str) -> str | None:
    if re.fullmatch(r"a\d\d", attack, re.IGNORECASE):
        return BONAFIDE if attack[1:] == "00" else SPOOF
    return None
