"""Read any protocol, key or score file into a checked table, indexed by line number."""

import csv
import gzip
import io
import os
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from iwax._labels import BONAFIDE, NONTARGET, SPOOF, TARGET, label_meaning, trial_meaning
from iwax.datasets import formats
from iwax.datasets.formats import NO_VALUE, SCORE_COLUMNS, TIME_COLUMNS, Format
from iwax.datasets.sniff import Dialect, sniff, split_line
from iwax.datasets.splits import is_split_name

MAX_BYTES = 2**30
_NEVER_EMPTY = ("id", "label", "trial", "same", "subset", "sasv_score")
_SNIFFED_LINES = 60
_SNIFFED_CHARACTERS = 100_000
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|eer):?", re.IGNORECASE)
_FORMULA = re.compile(r"'*[=+@-].")  # with any apostrophes, so that escaping can be undone
_ESCAPED_FORMULA = re.compile(rf"^'(?={_FORMULA.pattern})")


def read_table(
    file: str | os.PathLike[str],
    candidates: Sequence[Format],
    spoof_label: object = None,
    *,
    may_use_words: bool = False,
) -> tuple[pd.DataFrame, Format]:
    """Return a file's rows under our column names and label words, and the format it has.

    With ``may_use_words``, ``spoof_label`` may be meant for another file, and need not occur.
    """
    path = Path(file).expanduser()
    text = _read_text(path)
    if formats.ENROLMENT in candidates:  # its last field is a list, however that was saved
        rows = (re.findall(r'[^\s,;|"]+', line) for line in text.split("\n"))
        text = "\n".join(" ".join([*row[:1], ",".join(row[1:])]) for row in rows)
    head, later = _sample_lines(text)
    try:
        dialect = sniff(head, later, candidates) or _refuse_format(head, candidates)
        table = _parse(text, dialect, head)
        _convert(table, dialect.format, spoof_label, may_use_words)
    except ValueError as error:
        raise ValueError(f"{path}: {str(error).strip()}") from None
    if dialect.doubtful:
        warnings.warn(
            f"{path}: {len(dialect.doubtful)} line(s) above the first row were skipped as titles, "
            f"such as {dialect.doubtful[0][:120]!r}. Mend any that is a row, or start it with #.",
            stacklevel=3,
        )
    return table, dialect.format


def escape_formulas(names: pd.Series) -> list[str]:
    """Put an apostrophe before names that a spreadsheet would run. Reading takes it off again."""
    return [f"'{name}" if _FORMULA.match(name) else name for name in map(str, names.tolist())]


def select_subset(table: pd.DataFrame, subset: str, source: object) -> tuple[pd.DataFrame, str]:
    """Return the rows of one subset of the ASVspoof 2021 keys, and its name. Others have "all"."""
    if subset == "all" or (subset == "eval" and "subset" not in table):
        return table, "all"
    present = sorted(table["subset"].unique()) if "subset" in table else []
    if subset not in present:
        raise ValueError(f"{source} has no subset={subset!r}. Use one of {[*present, 'all']}.")
    # Rows without a subset are those of other corpora, joined to this one.
    return table[table["subset"].isin([subset, NO_VALUE])], subset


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


def _sample_lines(text: str) -> tuple[list[str], list[str]]:
    """Return the opening lines, and some from the rest: a sorted file opens with one class."""
    head = text[:_SNIFFED_CHARACTERS].split("\n")[:_SNIFFED_LINES]
    rest = range(sum(len(line) + 1 for line in head) - 1, len(text))
    starts = rest[:: len(rest) // _SNIFFED_LINES + 1]
    pieces = (text[start : start + 2000].split("\n") for start in starts)
    return head, list(dict.fromkeys(lines[1] for lines in pieces if len(lines) > 2))


def _refuse_format(head: list[str], candidates: Sequence[Format]) -> NoReturn:
    first = next((line[:120] for line in head if line.strip()), "")
    expected = dict.fromkeys(
        f"\n  {f.name}: {'a header with ' * f.has_header}{', '.join(f.columns)}" for f in candidates
    )
    raise ValueError(
        f"it has unknown columns or label words, or none: it starts with {first!r}. Labels are "
        f"bonafide or spoof; trials are target, nontarget or spoof. Use one of:{''.join(expected)}"
    )


def _parse(text: str, dialect: Dialect, lines: list[str]) -> pd.DataFrame:
    format, separator, columns, first_row, _ = dialect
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
        n_gaps = len(columns) - 1
        holds_a_row = np.frompyfunc(
            lambda cell: "\n" in cell and cell.partition("\n")[2].count(separator) >= n_gaps, 1, 1
        )
        merged = holds_a_row(table.to_numpy()).astype(bool).any(axis=1)
        refuse_rows(merged, table[columns[0]], "a quote that swallows later rows", "Close it.")
    if "'" in body and not set(SCORE_COLUMNS).isdisjoint(format.columns):
        for name in {"id", "speaker", "attack"} & set(columns):
            table[name] = table[name].str.replace(_ESCAPED_FORMULA, "", regex=True)
    return table


def _convert(table: pd.DataFrame, format: Format, spoof_label: object, may_use_words: bool) -> None:
    """Turn cells into numbers and our own words, in place."""
    for name in set(SCORE_COLUMNS) & set(format.columns):
        is_a_part = name != "sasv_score" and "sasv_score" in format.columns
        if is_a_part and (table[name] == NO_VALUE).all():
            del table[name]  # a track 2 system with one score
        else:
            table[name] = _to_numbers(table[name], "a score")
    for name in set(TIME_COLUMNS) & set(format.columns):
        table[name] = _to_numbers(table[name], "a time in seconds")
    if "same" in format.columns:
        meanings = {"1": TARGET, "0": NONTARGET}
        table["trial"] = _to_words(table.pop("same"), meanings.get, "Use 1 or 0.")
    elif "trial" in format.columns:
        table["trial"] = _to_words(table["trial"], trial_meaning, "Use target, nontarget or spoof.")
    if format is formats.CM_SPOOFCELEB:
        table["label"] = _to_words(table["attack"], _spoofceleb_meaning, "Add a label column.")
    elif "label" in format.columns:
        table["label"] = _to_labels(table["label"], spoof_label, may_use_words)
    elif format in formats.UNLABELLED_LISTS:
        _check_unlabelled(table, spoof_label)
    if "other" in format.columns and any(map(is_split_name, table["other"].unique())):
        table["split"] = table.pop("other")
    if "speaker" in table:
        table.loc[table["speaker"] == "", "speaker"] = NO_VALUE
    if "subset" in format.columns:
        table["subset"] = _map_distinct(table["subset"], lambda s: s.lower().removesuffix("_track"))
    classes = "trial" if "trial" in format.columns else "label"
    if "attack" in table and (classes in format.columns or format is formats.CM_SPOOFCELEB):
        table.loc[(table[classes] != SPOOF) | (table["attack"] == ""), "attack"] = NO_VALUE

    if "id" in table and _SUMMARY.fullmatch(last := table["id"].iloc[-1]):
        raise ValueError(f"line {table.index[-1]}, {last!r}, is a summary, not a clip. Remove it.")
    names = [name for name in ("id", "speaker") if name in table]
    is_trials = not {"trial", "same", "asv_score", "sasv_score"}.isdisjoint(format.columns)
    if "id" in names and not is_trials:
        names = ["id"]  # only speaker trials may name a clip again
    if names and format not in formats.SPAN_LISTS:
        refuse_rows(table.duplicated(names), table[names[0]], "a repeated id", "Keep one of each.")


def _to_numbers(cells: pd.Series, kind: str) -> np.ndarray:
    try:
        numbers = cells.to_numpy().astype(np.float64)
    except ValueError:
        text = cells.str.replace("\u2212", "-")
        if not text.str.contains(".", regex=False).any():
            text = text.str.replace(",", ".")
        numbers = text.where(pd.to_numeric(text, errors="coerce").notna()).to_numpy().astype(float)
    problem = f"{kind} that is NaN, infinite or not a number"
    refuse_rows(~np.isfinite(numbers), cells, problem, "Write each as a plain number, like -1.5.")
    return numbers


def _to_labels(cells: pd.Series, spoof_label: object, may_use_words: bool) -> pd.Series:
    words, named = _map_distinct(cells, str.lower), str(spoof_label).lower()
    counts = words.value_counts()
    if spoof_label is None or (may_use_words and named not in counts):
        remedy = "Use bonafide and spoof, or say which label is spoof with spoof_label."
        return _to_words(cells, label_meaning, remedy)
    if named not in counts or len(counts) > 2:
        raise ValueError(
            f"its labels must be spoof_label={spoof_label!r} and at most one other, but are "
            f"{counts.head().to_dict()}. Spell spoof_label as the file does, or leave it out and "
            "write the labels as bonafide and spoof."
        )
    labels = {word: SPOOF if word == named else BONAFIDE for word in counts.index}
    for word, label in labels.items():
        if label_meaning(word) not in {label, None}:
            raise ValueError(f"spoof_label={spoof_label!r} would make {word!r} {label}. Check it.")
    return _map_distinct(words, labels.get)


def _check_unlabelled(table: pd.DataFrame, spoof_label: object) -> None:
    """Raise if a list that was read without labels seems to have some."""
    for name, cells in table.items():
        if name != "id" and all(map(label_meaning, cells.unique())):
            raise ValueError(f"its column {name!r} seems to hold the labels. Name it 'label'.")
    if spoof_label is not None:
        raise ValueError(
            f"spoof_label={spoof_label!r} needs labels, but its columns are {list(table)}. "
            "Name one 'label'."
        )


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
