"""Work out a table's format, separator and first row from a sample of its lines."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from iwax._labels import label_meaning, trial_meaning
from iwax.datasets.formats import HEADER_NAMES, NO_VALUE, SCORE_COLUMNS, TIME_COLUMNS, Format
from iwax.datasets.layouts import has_audio_suffix

# A space stands for any run of white space. The comma is last: it may be a decimal mark.
SEPARATORS = (" ", "\t", ";", "|", ",")

_NUMBER = re.compile(r"[-+\u2212]?([\d.,]*\d[.,]?(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)
_NUMBERED_ID = re.compile(r"(?=.*\d)[\w./\\-]+")
_FITS: dict[str, Callable[[str], object]] = {
    "label": label_meaning,
    "trial": trial_meaning,
    "binary": lambda cell: cell in {"0", "1"},
    "gender": lambda cell: cell.upper() in {"F", "M"},
    "ids": lambda cell: all(re.search(r"\d", name) for name in cell.split(",")),
    "file": has_audio_suffix,
    "clip": lambda cell: has_audio_suffix(cell) or _NUMBERED_ID.fullmatch(cell),
    "blank": lambda cell: cell == NO_VALUE,
    **dict.fromkeys(SCORE_COLUMNS + TIME_COLUMNS, _NUMBER.fullmatch),
}
"""What a cell of each kind looks like."""

Rows = list[list[str]]


class Dialect(NamedTuple):
    """How to read one file."""

    format: Format
    separator: str
    columns: list[str]
    first_row: int
    """The index of the first line of data."""
    doubtful: list[str]
    """Lines above it that were taken for titles, but may be rows."""


def split_line(line: str, separator: str) -> list[str]:
    """Return a line's cells, without padding or the empty cells that spreadsheets append."""
    line = line.replace("\t", " ") if separator == " " else line
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def sniff(head: list[str], later: list[str], formats: Sequence[Format]) -> Dialect | None:
    """Return the reading that best fits a file's opening lines and some later ones, or None."""
    rows = {sep: [split_line(line, sep) for line in head + later] for sep in SEPARATORS}
    headed = [format for format in formats if format.has_header]
    headerless = [format for format in formats if not format.has_header]
    # One word, such as "file", makes a header of one column, and a title may hold it too.
    return (
        _find_header(rows, len(head), [f for f in headed if len(f.columns) > 1])
        or _find_header(rows, len(head), [f for f in headed if len(f.columns) == 1])
        or _match_by_position(rows, len(head), headerless)
    )


def _find_header(rows: dict[str, Rows], n_head: int, formats: list[Format]) -> Dialect | None:
    for number in range(n_head):
        for separator in SEPARATORS[::-1]:  # white space last: names may hold spaces
            lines = rows[separator]
            columns = _name_columns(lines[number])
            format = next((f for f in formats if set(f.columns) <= set(columns)), None)
            if format is None:
                continue
            if len(format.columns) == 1 and not _is_header_of_clips(columns, lines[number + 1 :]):
                continue
            kinds = [name if name in format.columns else "" for name in columns]
            kinds[columns.index("id")] = "clip"
            for row in lines[:number]:
                if _fit(row, kinds) == 1 and len(row) > 1:
                    raise ValueError(
                        f"its header is on line {number + 1}, below rows such as "
                        f"{separator.join(row)!r}. Move the header to the top."
                    )
            return Dialect(format, separator, columns, number + 1, [])
    return None


def _is_header_of_clips(columns: list[str], below: Rows) -> bool:
    """Tell whether the lines below a would-be header have its width, and clips as their ids."""
    below, place = [row for row in below if row], columns.index("id")
    if not below or any(cell.endswith(SEPARATORS) for cell in below[0]):
        return False
    others = set(SEPARATORS[1:]) if len(columns) == 1 else set()
    fitting = [
        row
        for row in below
        if place < len(row) <= len(columns) and _FITS["clip"](row[place])
        if others.isdisjoint(row[place])
    ]
    return 2 * len(fitting) > len(below)


def _match_by_position(rows: dict[str, Rows], n_head: int, formats: list[Format]) -> Dialect | None:
    fits = {
        (format, separator): [_fit(row, format.kinds) == 1 for row in rows[separator]]
        for format in formats
        for separator in SEPARATORS
    }
    # Any line that ends in a file's name fits a bare list of ids, so that is the last resort.
    wide = [reading for reading in fits if len(reading[0].columns) > 1]
    wide = [reading for reading in wide if 2 * sum(fits[reading]) >= max(map(sum, fits.values()))]
    format, separator = best = max(wide or fits, key=lambda reading: sum(fits[reading]))
    if not any(fits[best][:n_head]):
        return None
    first_good = fits[best].index(True)
    example = rows[separator][first_good]
    doubtful: list[str] = []
    for number, row in enumerate(rows[separator][:first_good]):
        if not row or row[0].startswith("#"):
            continue
        if _is_broken_row(row, example, format):  # it has to be reported like any other
            return Dialect(format, separator, format.columns, number, doubtful)
        if _may_be_a_row(row, format):
            doubtful.append(separator.join(row))
    return Dialect(format, separator, format.columns, first_good, doubtful)


def _is_broken_row(row: list[str], example: list[str], format: Format) -> bool:
    cells = dict(zip(format.columns, example, strict=True))
    names = [cells[name] for name in ("id", "speaker") if name in cells]
    shares_a_shape = not _digit_shapes(names).isdisjoint(_digit_shapes(row))
    return shares_a_shape or _fit(row, format.kinds) > 0 or any(map(has_audio_suffix, row))


def _may_be_a_row(row: list[str], format: Format) -> bool:
    """Tell whether a line that is no header has a row's width or last cell, or is a lone id."""
    if len(row) > 1 and not HEADER_NAMES.keys().isdisjoint(_name_columns(row)):
        return False
    is_one_word = len(row) == 1 and " " not in row[0]
    return is_one_word or len(row) == len(format.columns) or _last_cell_fits(row, format)


def _last_cell_fits(row: list[str], format: Format) -> bool:
    return format.kinds[-1] in _FITS and _fit(row[-1:], format.kinds[-1:]) == 1


def _fit(row: list[str], kinds: list[str]) -> float:
    """Return the share of the recognisable kinds of cell that look right in this row."""
    if len(row) != len(kinds) or any(cell.endswith(SEPARATORS) for cell in row):
        return 0
    if "id" in kinds and _is_part_of_a_score(*row[kinds.index("id") :][:2]):
        return 0
    checks = [_FITS[kind](cell) for kind, cell in zip(kinds, row, strict=True) if kind in _FITS]
    return sum(map(bool, checks)) / len(checks)


def _is_part_of_a_score(cell: str, following: str = "") -> bool:
    """Tell whether a would-be id is a score, or ends in one that was cut at its decimal comma."""
    is_cut = following.isdigit() and re.search(r"[\s;|][-+]?\d+$", cell)
    return bool(is_cut or _FRACTION.fullmatch(cell))


def _digit_shapes(cells: list[str]) -> set[str]:
    return {re.sub(r"\d+", "0", cell) for cell in cells if re.search(r"\d", cell)}


def _name_columns(header: list[str]) -> list[str]:
    """Give the columns that we know our names, and leave the others theirs."""
    plain = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
    columns = [cell.lower() or f"column {place + 1}" for place, cell in enumerate(header)]
    for name, spellings in HEADER_NAMES.items():
        spelling = next((spelling for spelling in spellings.split() if spelling in plain), None)
        if spelling:
            columns = [f"other {name}" if column == name else column for column in columns]
            columns = [name if p == spelling else c for p, c in zip(plain, columns, strict=True)]
    # Our "subset" is ASVspoof 2021's, of which only a part is read by default.
    columns = ["other subset" if column == "subset" else column for column in columns]
    return columns if "id" in columns else ["id" if c == "file" else c for c in columns]
