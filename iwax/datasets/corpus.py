"""Labelled clips, and the reader of ASVspoof 2019."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from iwax._labels import label_meaning
from iwax._utils import check_option, select_rows


class Clip(NamedTuple):
    """One row of a :class:`Corpus`."""

    path: str
    label: str
    speaker: str
    attack: str


@dataclass(frozen=True, eq=False)
class Corpus:
    """Labelled clips. An integer index gives a :class:`Clip`; a slice, mask or rows a corpus."""

    paths: np.ndarray
    labels: np.ndarray
    speakers: np.ndarray
    attacks: np.ndarray

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, key: Any) -> Any:
        rows = select_rows(key, len(self))
        columns = [column[rows] for column in vars(self).values()]
        return Clip(*map(str, columns)) if isinstance(rows, int) else Corpus(*columns)


def load_corpus(root: str | os.PathLike[str], split: str) -> Corpus:
    """List a split of ASVspoof 2019 LA."""
    check_option("split", split, ["train", "dev", "eval"])
    root = Path(root).absolute()
    (protocol,) = root.glob(f"*_cm_protocols/*.cm.{split}.*.txt")
    speakers, names, _, attacks, labels = np.loadtxt(protocol, str).T
    paths = [str(root / f"ASVspoof2019_LA_{split}" / "flac" / f"{name}.flac") for name in names]
    return Corpus(
        np.array(paths, object), np.array([*map(label_meaning, labels)]), speakers, attacks
    )
