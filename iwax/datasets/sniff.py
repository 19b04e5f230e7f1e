"""Work out a table's format, separator and first row from its opening lines."""

import csv
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from iwax._labels import label_meaning, trial_meaning
from iwax.datasets.formats import HEADER_NAMES, SCORE_COLUMNS, Format

# A space stands for any run of white space. The comma is last: it may be a decimal mark.
SEPARATORS = (" ", "\t", ";", "|", ",")

_NUMBER = re.compile(r"[-+\u2212]?([\d.,]*\d[.,]?(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_FITS: dict[str, Callable[[str], object]] = {
    "label": label_meaning,
    "trial": trial_meaning,
    "same": lambda cell: cell in {"0", "1"},
    "gender": lambda cell: cell.upper() in {"F", "M"},
    "ids": lambda cell: all(re.search(r"\d", name) for name in cell.split(",")),
    **dict.fromkeys(SCORE_COLUMNS, _NUMBER.fullmatch),
}


class Dialect(NamedTuple):
    """How to read one file."""

    format: Format
    separator: str
    columns: list[str]
    first_row: int
    """The index of the first line of data."""


def split_line(line: str, separator: str) -> list[str]:
    """Return a line's cells, without padding or the empty cells that spreadsheets append."""
    line = line.replace("\t", " ") if separator == " " else line
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def sniff(lines: list[str], formats: Sequence[Format]) -> Dialect | None:
    """Return the reading that fits the lines best, or None if there is none."""
    rows = {separator: [split_line(line, separator) for line in lines] for separator in SEPARATORS}
    for number in range(len(lines)):
        for separator in SEPARATORS[::-1]:  # white space last: names may hold spaces
            columns = _name_columns(rows[separator][number])
            for format in formats:
                if format.has_header and set(format.columns) <= set(columns):
                    return Dialect(format, separator, columns, number + 1)

    fits = {
        (format, separator): [_fit(row, format) == 1 for row in rows[separator]]
        for format in formats
        for separator in SEPARATORS
        if not format.has_header
    }
    format, separator = best = max(fits, key=lambda reading: sum(fits[reading]))
    if not any(fits[best]):
        return None
    first_good = fits[best].index(True)
    # A title is skipped, but a broken first row has to be reported like any other.
    example = rows[separator][first_good]
    names = [cell for cell, name in zip(example, format.columns, strict=True) if name in _NAMES]
    broken = (
        number
        for number, row in enumerate(rows[separator][:first_good])
        if _fit(row, format) > 0 or _digit_shapes(names) & _digit_shapes(row)
    )
    return Dialect(format, separator, format.columns, next(broken, first_good))


_NAMES = ("id", "speaker")


def _fit(row: list[str], format: Format) -> float:
    """Return the share of the format's recognisable columns that look right in this row."""
    if len(row) != len(format.columns) or any(cell.endswith(SEPARATORS) for cell in row):
        return 0
    checks = [
        _FITS[name](cell) for name, cell in zip(format.columns, row, strict=True) if name in _FITS
    ]
    return sum(map(bool, checks)) / len(checks)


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
