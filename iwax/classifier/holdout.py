"""What the two analyses share: clips to fit on, clips held out, and a booster fitted between."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from iwax.classifier.base import Booster
from iwax.extractor.frames import UnavailableError
from iwax.metrics.curve import Curve

Train = Callable[[np.ndarray, np.ndarray, np.ndarray | None], Booster]


class Probe(NamedTuple):
    """What a booster made of one table."""

    importance: np.ndarray
    eer: float


@dataclass(frozen=True)
class Holdout:
    """The clips of ``X`` followed by those of ``X_val``, with masks of their roles."""

    targets: np.ndarray
    weights: np.ndarray | None
    fitted: np.ndarray
    held_out: np.ndarray
    train: Train
    importance_type: str

    def check(self) -> None:
        """Raise unless both sides hold both classes."""
        if any(len(np.unique(self.targets[side])) < 2 for side in (self.fitted, self.held_out)):
            raise UnavailableError(
                "there are no held-out clips of each class. Fit on more clips or groups, or pass "
                "X_val. Clips that the front-end was tuned on do not count."
            )

    def probe(self, table: np.ndarray) -> Probe:
        """Fit a booster on a table with a row for each clip, and score the held-out rows."""
        self.check()
        weights = None if self.weights is None else self.weights[self.fitted]
        booster = self.train(table[self.fitted], self.targets[self.fitted], weights)
        scores = booster.log_odds(table[self.held_out])
        targets = self.targets[self.held_out]
        eer = Curve([scores[targets], scores[~targets]]).equal_error(warn=False).rate
        return Probe(booster.importance(self.importance_type), eer)

    def subset(self, rows: np.ndarray) -> Self:
        """Return the same split of the clips at these rows."""
        weights = None if self.weights is None else self.weights[rows]
        masks = {name: getattr(self, name)[rows] for name in ("targets", "fitted", "held_out")}
        return replace(self, weights=weights, **masks)


def rank_columns(importance: np.ndarray, n_best: int) -> list[int]:
    """Return the most important columns, best first, as far as they have any importance."""
    best = np.argsort(-importance, kind="stable")[:n_best]
    return best[importance[best] > 0].tolist()


def hold_out_groups(
    targets: np.ndarray,
    groups: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    among: np.ndarray,
) -> np.ndarray:
    """Return a mask of whole groups, with about this share of each class as far as they allow."""
    numbers, names = pd.factorize(groups, use_na_sentinel=False)
    counts = np.zeros((len(names), 2))
    np.add.at(counts, (numbers, targets.astype(int)), 1)
    shares, taken, chosen = counts / counts.sum(0), np.zeros(2), []
    for group in rng.permutation(np.setdiff1d(numbers, numbers[~among])):
        after = taken + shares[group]
        is_nearer = np.abs(after - fraction).sum() < np.abs(taken - fraction).sum()
        adds_a_class = np.count_nonzero(after) > np.count_nonzero(taken)
        if (is_nearer or adds_a_class) and after.max() < 1 - 1e-9:
            taken = after
            chosen.append(group)
    return np.isin(numbers, chosen)
