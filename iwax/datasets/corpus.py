"""Labelled clips and speaker trials."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iwax._utils import select_rows
from iwax.datasets.formats import NO_VALUE


class Clip(NamedTuple):
    """One row of a :class:`Corpus`."""

    path: str
    label: str
    speaker: str
    attack: str


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Labelled clips, as :func:`load_corpus` returns them.

    An integer index gives a :class:`Clip`. A slice, mask or array of rows gives a smaller corpus.

    Parameters
    ----------
    table : DataFrame
        A row for each clip, with ``id``, ``path``, ``label`` and whatever else the protocol
        says, such as ``speaker``, ``attack`` or ``codec``.
    name : str
        The corpus and split, for reports.
    """

    table: pd.DataFrame
    name: str = "corpus"

    @property
    def paths(self) -> np.ndarray:
        """The audio files, of shape (n_clips,)."""
        return self._column("path")

    @property
    def labels(self) -> np.ndarray:
        """The class of each clip, "bonafide" or "spoof", of shape (n_clips,)."""
        return self._column("label").astype(str)

    @property
    def speakers(self) -> np.ndarray:
        """Each clip's speaker, or "-" if unknown, of shape (n_clips,)."""
        return self._column("speaker")

    @property
    def attacks(self) -> np.ndarray:
        """Each clip's attack, or "-" if it is bona fide or unknown, of shape (n_clips,)."""
        return self._column("attack")

    @property
    def ids(self) -> np.ndarray:
        """What score files call each clip, of shape (n_clips,)."""
        return self._column("id")

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Clip]:
        return map(Clip, self.paths, self.labels.tolist(), self.speakers, self.attacks)

    def __getitem__(self, key: Any) -> Any:
        rows = select_rows(key, len(self))
        if isinstance(rows, int):
            return next(iter(self[rows : rows + 1]))
        return replace(self, table=self.table.iloc[rows].reset_index(drop=True))

    def __repr__(self) -> str:
        counts = pd.Series(self.labels).value_counts().sort_index()
        classes = ", ".join(f"{count:,} {label}" for label, count in counts.items())
        return f"{type(self).__name__}({self.name}: {classes or 'empty'})"

    def _column(self, name: str) -> np.ndarray:
        if name not in self.table:
            return np.full(len(self), NO_VALUE, object)
        return self.table[name].to_numpy(object, copy=True)


@dataclass(frozen=True, eq=False, repr=False)
class Trials(Corpus):
    """Speaker verification trials, as :func:`load_trials` returns them.

    ``speakers`` are the claimed speakers, and ``paths`` the clips to test.

    Parameters
    ----------
    table : DataFrame
        A row for each trial, with ``speaker``, ``id``, ``path`` and ``trial``.
    name : str
        The corpus and split, for reports.
    enrolment : dict of str to list of str
        The audio files of each claimed speaker.
    """

    enrolment: dict[str, list[str]] = field(default_factory=dict)

    @property
    def labels(self) -> np.ndarray:
        """The class of each trial, "target", "nontarget" or "spoof", of shape (n_trials,)."""
        return self._column("trial").astype(str)
