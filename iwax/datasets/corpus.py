"""Labelled clips and speaker trials."""

from collections.abc import Iterable, Iterator, Mapping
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
    """Clips and their labels, as :func:`load_corpus` returns them.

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

    @staticmethod
    def concat(
        corpora: "Iterable[Corpus] | Mapping[str, Corpus]", *, same_speakers: bool = False
    ) -> "Corpus":
        """Join corpora into one, whose ``corpus`` column says where each row is from.

        Each id and known speaker gets its corpus's name in front, as in "wild/0.wav", so that
        those of different corpora stay apart. A column that a corpus lacks is filled with "-".

        Parameters
        ----------
        corpora : list of Corpus, or dict of str to Corpus
            The corpora, in order. A dict gives them new names.
        same_speakers : bool, default=False
            Whether one name is one person in all of them, as in the editions of ASVspoof. The
            speakers then keep their names.

        Returns
        -------
        corpus : Corpus

        Examples
        --------
        >>> clips = pd.DataFrame({"id": ["0"], "path": ["a/0.wav"], "label": ["spoof"]})
        >>> first, second = Corpus(clips, "a"), Corpus(clips.assign(path="b/0.wav"), "b")
        >>> Corpus.concat([first, second]).ids.tolist()
        ['a/0', 'b/0']
        """
        named = name_corpora(corpora, "corpora")
        if len({"label" in corpus.table for corpus in named.values()}) > 1:
            raise ValueError(f"Only some of {list(named)} have labels. Label all or none of them.")
        prefixed = ["id"] if same_speakers else ["id", "speaker"]
        tables = [_with_origin(corpus.table, name, prefixed) for name, corpus in named.items()]
        columns = list(dict.fromkeys(column for table in tables for column in table))
        table = pd.concat(
            [table.reindex(columns=columns, fill_value=NO_VALUE) for table in tables],
            ignore_index=True,
        )
        for column in ("path", "id"):
            if len(repeated := table[column][table[column].duplicated()]):
                raise ValueError(
                    f"{len(repeated):,} clips of {list(named)} repeat another's {column}, such as "
                    f"{repeated.iloc[0]!r}. Keep one of each."
                )
        return Corpus(table, " + ".join(named))

    @property
    def paths(self) -> np.ndarray:
        """The audio files, of shape (n_clips,)."""
        return self._column("path")

    @property
    def labels(self) -> np.ndarray:
        """The class of each clip, "bonafide" or "spoof", of shape (n_clips,)."""
        if "label" not in self.table:
            raise ValueError(
                f"{self.name} has no labels, only the columns {list(self.table)}. Load its keys, "
                "or name a column of the list 'label'."
            )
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
        return map(Clip, self.paths, self._classes(), self.speakers, self.attacks)

    def __getitem__(self, key: Any) -> Any:
        rows = select_rows(key, len(self))
        if isinstance(rows, int):
            return next(iter(self[rows : rows + 1]))
        return replace(self, table=self.table.iloc[rows].reset_index(drop=True))

    def __repr__(self) -> str:
        counts = (
            pd.Series(self._classes()).replace(NO_VALUE, "unlabelled").value_counts().sort_index()
        )
        classes = ", ".join(f"{count:,} {label}" for label, count in counts.items())
        return f"{type(self).__name__}({self.name}: {classes or 'empty'})"

    def _classes(self) -> np.ndarray:
        return self._column("label")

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
        return self._classes().astype(str)

    def _classes(self) -> np.ndarray:
        return self._column("trial")


def name_corpora(
    corpora: Corpus | Iterable[Corpus] | Mapping[str, Corpus], argument: str
) -> dict[str, Corpus]:
    """Return the corpora of the argument called ``argument``, each under a name of its own."""
    if isinstance(corpora, Corpus):
        corpora = [corpora]
    listed = list(corpora.values() if isinstance(corpora, Mapping) else corpora)
    if not listed or any(not isinstance(c, Corpus) or isinstance(c, Trials) for c in listed):
        kinds = [type(corpus).__name__ for corpus in listed[:3]]
        raise TypeError(f"{argument} must hold corpora, as load_corpus returns them, got {kinds}.")
    names = [*map(str, corpora)] if isinstance(corpora, Mapping) else [c.name for c in listed]
    if len(set(names)) < len(names):
        raise ValueError(f"{argument} repeat a name: {names}. Pass a dict of names and corpora.")
    return dict(zip(names, listed, strict=True))


def _with_origin(table: pd.DataFrame, name: str, prefixed: list[str]) -> pd.DataFrame:
    """Note each row's corpus. Rows that name theirs, as those of an earlier join do, keep it."""
    table = table.copy()
    is_joined = "corpus" in table
    if not is_joined:
        table["corpus"] = name
    for column in set(prefixed) & set(table):
        table[column] = [
            value
            if value == NO_VALUE or (is_joined and value.startswith(f"{origin}/"))
            else f"{origin}/{value}"
            for origin, value in zip(table["corpus"], table[column].map(str), strict=True)
        ]
    return table
