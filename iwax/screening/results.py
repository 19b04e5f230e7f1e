"""What ``screen`` returns."""

import csv
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd

from iwax._files import writing_atomically
from iwax._utils import check_count
from iwax.datasets.tables import escape_formulas
from iwax.screening.files import File, check_output, showable
from iwax.screening.report import render
from iwax.screening.rows import Row
from iwax.screening.thresholds import VERDICTS, Thresholds

_COLUMNS = [field.name for field in fields(Row) if field.name != "timeline"]
_NUMBERS = dict.fromkeys(["spoof_score", "speech_seconds", "duration", "shift_score"], float)
_N_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Screening:
    """The verdicts on some files, as :func:`~iwax.screen` returns them.

    Attributes
    ----------
    rows : list of Row
        One for each file, or for each of its channels, in order.
    n_files : int
        How many files there were to screen.
    model : estimator
        The model that scored them.
    model_name : str
        What the report calls it.
    thresholds : Thresholds
        Where the verdicts change, and the error rates that were measured there.
    working_folder : Path
        Where relative paths start.
    """

    rows: list[Row]
    n_files: int
    model: Any
    model_name: str
    thresholds: Thresholds
    working_folder: Path

    @property
    def table(self) -> pd.DataFrame:
        """A DataFrame with a column for each attribute of a :class:`Row` but its timeline."""
        values = [[getattr(row, name) for name in _COLUMNS] for row in self.rows]
        # Paths stay Python's own strings, as only those can hold a name that is not UTF-8.
        table = pd.DataFrame(values, columns=_COLUMNS, dtype=object)
        return table.astype(_NUMBERS | {"channel": "Int64"})

    @property
    def counts(self) -> dict[str, int]:
        """The number of rows with each verdict."""
        counts = Counter(row.verdict for row in self.rows)
        return {verdict: counts[verdict] for verdict in VERDICTS}

    @property
    def n_unscreened(self) -> int:
        """How many files an interruption left without a row."""
        return self.n_files - len({row.path for row in self.rows})

    @property
    def summary(self) -> str:
        """The numbers of files and verdicts, in one line."""
        counts = self.counts | {"not screened": self.n_unscreened}
        listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        return f"{self.n_files:,} file{'s' * (self.n_files != 1)}: {listed or 'nothing to screen'}"

    def to_csv(self, file: File) -> None:
        """Write the table in UTF-8, with an apostrophe before a name that looks like a formula.

        Parameters
        ----------
        file : str or path-like
            It is replaced only once the new one is whole.
        """
        check_output(file)
        table = self.table.round(4)
        for column in ("path", "reason"):
            table[column] = escape_formulas(table[column].map(showable))
        table["spans"] = [
            ", ".join(f"{start:g}-{end:g} s" for start, end in row.spans) for row in self.rows
        ]
        with writing_atomically(file) as draft:
            # Quotes keep a name in one cell in a spreadsheet that splits at semicolons.
            table.to_csv(draft, index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")

    def to_html(self, file: File, *, max_suspects: int = 100, max_maps: int = 10) -> None:
        """Write a report as one page that needs no other file and no network.

        Parameters
        ----------
        file : str or path-like
            It is replaced only once the new one is whole.
        max_suspects : int, default=100
            How many of the most suspect rows get a timeline and a player for up to 8 s, which
            take about 35 kB each. The table always has every row.
        max_maps : int, default=10
            How many of those get a time-frequency map. Each takes several seconds on a CPU.
        """
        check_count("max_suspects", max_suspects, 0)
        check_count("max_maps", max_maps, 0)
        check_output(file)
        page = render(self, max_suspects, max_maps)
        with writing_atomically(file) as draft:
            draft.write_text(page, "utf-8")

    def __repr__(self) -> str:
        lines = [f"Screening({self.summary})", *map(str, self.rows[:_N_SHOWN])]
        if len(self.rows) > _N_SHOWN:
            lines.append(f"... and {len(self.rows) - _N_SHOWN:,} more rows in .table")
        return "\n".join(lines)
