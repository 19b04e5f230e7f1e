"""What the two analyses share: clips to fit on, clips held out, and a booster fitted between."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from iwax._utils import choose_held_out
from iwax.classifier.boosting import Booster
from iwax.classifier.inputs import Features
from iwax.extractor.leakage import guarded
from iwax.metrics.curve import Curve


class UnavailableError(Exception):
    """The input cannot give an analysis. The message says why."""


class Probe(NamedTuple):
    """What a booster made of one table."""

    importance: np.ndarray
    eer: float


@dataclass(frozen=True)
class Holdout:
    """The clips of ``X`` followed by those of ``X_val``, with masks of their roles."""

    targets: np.ndarray
    weights: np.ndarray | None  # of the clips of X alone
    fitted: np.ndarray
    held_out: np.ndarray
    train: Callable[..., Booster]
    importance_type: str

    def probe(self, table: np.ndarray, **params: Any) -> Probe:
        """Fit a booster on a table with a row for each clip, and score the held-out rows."""
        fitted = self.fitted
        if any(len(np.unique(self.targets[side])) < 2 for side in (fitted, self.held_out)):
            raise UnavailableError(
                "there are no held-out clips of each class. Fit on more clips, or pass X_val. "
                "Clips that the front-end was tuned on do not count."
            )
        weights = None if self.weights is None else self.weights[np.flatnonzero(fitted)]
        booster = self.train(table[fitted], self.targets[fitted], weights, **params)
        scores = booster.log_odds(table[self.held_out])
        targets = self.targets[self.held_out]
        eer = Curve([scores[targets], scores[~targets]]).equal_error(warn=False).rate
        return Probe(booster.importance(self.importance_type), eer)

    def subset(self, rows: np.ndarray) -> Self:
        """Return the same split of fewer clips."""
        weights = None if self.weights is None else self.weights[rows[rows < len(self.weights)]]
        masks = {name: getattr(self, name)[rows] for name in ("targets", "fitted", "held_out")}
        return replace(self, weights=weights, **masks)


def split_clips(
    parts: list[Features],
    targets: np.ndarray,
    tuned: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the clips to fit on and to hold out. ``tuned`` marks clips of ``X``."""
    if len(parts) == 1:
        held_out = choose_held_out(targets, fraction, rng, among=~tuned)
        return ~held_out, held_out
    fitted = np.arange(len(targets)) < len(tuned)
    held_out = ~fitted
    if guarded(parts[1]):
        held_out[~fitted] = ~parts[1].tuned_on
    return fitted, held_out
