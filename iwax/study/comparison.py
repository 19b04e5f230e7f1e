"""Fit boosters again and again, and turn their scores into the study's rows."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from iwax._labels import SPOOF
from iwax._utils import progress
from iwax.classifier import BOOSTERS, Booster
from iwax.datasets import Corpus
from iwax.metrics import bootstrap_interval, paired_test, rank_sum_tests
from iwax.metrics.curve import Curve
from iwax.study.grouping import can_resample

PAPER_BOOSTING: dict[str, Any] = {"n_estimators": 700, "max_depth": 7, "learning_rate": 0.1}
_XGBOOST_DEFAULTS = {"min_child_weight": 1, "reg_lambda": 1, "max_bin": 256}

Scores = dict[str, list[np.ndarray]]
"""By split, the spoof scores of the fit on all clips and then of each repeat."""


class Fits(NamedTuple):
    """A booster fitted on all training clips, then one for each repeat."""

    boosters: list[Booster]

    @property
    def f_scores(self) -> np.ndarray:
        """How often the first splits on each column."""
        return self.boosters[0].importance("weight").astype(int)

    def score(self, tables: dict[str, np.ndarray]) -> Scores:
        """Score each split's table."""
        return {split: [b.log_odds(t) for b in self.boosters] for split, t in tables.items()}


@dataclass(frozen=True)
class Comparison:
    """The labels, speakers and resamples that all of a study's systems share."""

    train: Corpus
    splits: dict[str, Corpus]
    boosting: dict[str, Any]
    n_repeats: int
    seed: int

    def fit(self, table: np.ndarray, *, repeat: bool = True, library: str = "xgboost") -> Fits:
        """Fit on the training clips. A repeat draws each class's rows with replacement."""
        targets, rng = self.train.labels == SPOOF, np.random.default_rng(self.seed)
        classes = np.flatnonzero(targets), np.flatnonzero(~targets)
        draws = [
            np.concatenate([rng.choice(rows, len(rows)) for rows in classes])
            for _ in range(self.n_repeats * repeat)
        ]
        params = PAPER_BOOSTING | _XGBOOST_DEFAULTS | {"seed": self.seed} | self.boosting
        train = BOOSTERS[library].train
        samples: Any = progress([slice(None), *draws], "Repeats")
        return Fits([train(table[rows], targets[rows], None, **params) for rows in samples])

    def rates(self, systems: dict[Any, Scores]) -> pd.DataFrame:
        """Return a row for each system and split."""
        rows = []
        for system, split in progress(list(product(systems, self.splits)), "Intervals"):
            scores, corpus = systems[system][split], self.splits[split]
            interval = bootstrap_interval(corpus.labels, scores[0], **self._resampling(corpus))
            repeats = pd.Series(self.repeated_eers(systems[system], split), dtype=float)
            rows.append((system, split, *interval, repeats.mean(), repeats.std()))
        return pd.DataFrame(rows, columns=["system", "split", "eer", "low", "high", "mean", "std"])

    def repeated_eers(self, scores: Scores, split: str) -> list[float]:
        """Return the EER of each repeat."""
        return [_eer(self.splits[split].labels, values) for values in scores[split][1:]]

    def rank_sums(self, families: list[dict[str, Scores]]) -> pd.DataFrame:
        """Test every pair within each family, on each split."""
        tables = [
            rank_sum_tests({n: self.repeated_eers(s, split) for n, s in family.items()}).assign(
                split=split
            )
            for family, split in product(families, self.splits)
            if self.n_repeats > 1 and len(family) > 1
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def paired(self, systems: dict[str, Scores], baseline: str) -> pd.DataFrame:
        """Test each system against the baseline, over speakers."""
        rows = []
        for system, (split, corpus) in product(systems, self.splits.items()):
            if system != baseline:
                pair = systems[system][split][0], systems[baseline][split][0]
                test = paired_test(corpus.labels, *pair, **self._resampling(corpus))
                rows.append((system, baseline, split, *test))
        columns = ["first", "second", "split", "difference", "low", "high", "p_value"]
        return pd.DataFrame(rows, columns=columns)

    def _resampling(self, corpus: Corpus) -> dict[str, Any]:
        groups = corpus.speakers if has_speakers(corpus) else np.arange(len(corpus))
        return {"groups": groups, "metric": _eer, "random_state": self.seed}


def has_speakers(corpus: Corpus) -> bool:
    """Tell whether there are enough speakers to resample."""
    return can_resample(corpus.speakers, corpus.labels)


def _eer(labels: Any, spoof_scores: np.ndarray) -> float:
    is_spoof = labels == SPOOF
    return Curve([-spoof_scores[~is_spoof], -spoof_scores[is_spoof]]).equal_error(warn=False).rate
