"""What the two analyses share: clips to fit on, clips held out, and a booster fitted between."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from iwax.classifier.boosting import Booster
from iwax.metrics.curve import Curve


class UnavailableError(Exception):
    """The input cannot give an analysis. The message says why."""


class Probe(NamedTuple):
    """What a booster made of one table."""

    importance: np.ndarray
    eer: float


@dataclass(frozen=True)
class Holdout:
    """The clips of ``X`` followed by those of ``X_val``, each either fitted on or held out."""

    targets: np.ndarray
    weights: np.ndarray | None  # of the clips of X alone
    held_out: np.ndarray
    train: Callable[..., Booster]
    importance_type: str

    def probe(self, table: np.ndarray, **params: Any) -> Probe:
        """Fit a booster on a table with a row for each clip, and score the held-out rows."""
        fitted = ~self.held_out
        if any(len(np.unique(self.targets[side])) < 2 for side in (fitted, self.held_out)):
            raise UnavailableError("there are no held-out clips of each class. Fit on more clips.")
        weights = None if self.weights is None else self.weights[np.flatnonzero(fitted)]
        booster = self.train(table[fitted], self.targets[fitted], weights, **params)
        scores = booster.log_odds(table[self.held_out])
        targets = self.targets[self.held_out]
        eer = Curve([scores[targets], scores[~targets]]).equal_error(warn=False).rate
        return Probe(booster.importance(self.importance_type), eer)

    def subset(self, rows: np.ndarray) -> Self:
        """Return the same split of fewer clips."""
        weights = None if self.weights is None else self.weights[rows[rows < len(self.weights)]]
        return replace(
            self, targets=self.targets[rows], weights=weights, held_out=self.held_out[rows]
        )


def choose_held_out(targets: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return a mask that holds out the same share of each class."""
    held_out = np.zeros(len(targets), bool)
    for rows in (np.flatnonzero(targets), np.flatnonzero(~targets)):
        held_out[rng.permutation(rows)[: round(fraction * len(rows))]] = True
    return held_out
