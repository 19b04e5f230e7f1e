"""What the two analyses share: clips to fit on, clips held out, and a booster fitted between."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iwax.classifier.base import Booster
from iwax.classifier.chance import Trials
from iwax.extractor.frames import UnavailableError
from iwax.metrics.curve import Curve

Train = Callable[[np.ndarray, np.ndarray, np.ndarray | None], Booster]


class Probe(NamedTuple):
    """What a booster made of one table."""

    importance: np.ndarray
    eer: float
    scores: np.ndarray


@dataclass(frozen=True)
class Holdout:
    """The clips of ``X`` followed by those of ``X_val``, with masks of their roles."""

    targets: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray
    fitted: np.ndarray
    held_out: np.ndarray
    train: Train
    importance_type: str

    @property
    def trials(self) -> Trials:
        """The held-out clips, as evidence against chance."""
        return Trials.from_clips(self.targets[self.held_out], self.groups[self.held_out])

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
        return Probe(booster.importance(self.importance_type), eer, scores)

    def p_values(self, probes: list[Probe]) -> np.ndarray:
        """Test whether each probe beats chance, allowing for their number."""
        return self.trials.p_values(np.array([probe.scores for probe in probes]))

    def subset(self, rows: np.ndarray) -> Self:
        """Return the same split of the clips at these rows."""
        weights = None if self.weights is None else self.weights[rows]
        names = "targets", "groups", "fitted", "held_out"
        return replace(self, weights=weights, **{name: getattr(self, name)[rows] for name in names})


def rank_columns(importance: np.ndarray, n_best: int) -> list[int]:
    """Return the most important columns, best first, as far as they have any importance."""
    best = np.argsort(-importance, kind="stable")[:n_best]
    return best[importance[best] > 0].tolist()


def number_groups(groups: ArrayLike | None, n_clips: int) -> np.ndarray:
    """Return each clip's group as a number. A clip that ``groups`` does not reach is its own."""
    numbers = np.arange(n_clips)
    if groups is not None:
        known = pd.factorize(np.ravel(groups), use_na_sentinel=False)[0]
        numbers[: len(known)] = known
    return numbers


def hold_out_groups(
    targets: np.ndarray,
    numbers: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    among: np.ndarray,
) -> np.ndarray:
    """Return a mask of whole groups, with about this share of each class as far as they allow."""
    counts = np.zeros((numbers.max() + 1, 2))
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
