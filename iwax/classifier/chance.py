"""What chance explains: a permutation test of held-out scores, and an interval for their EER."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special, stats

LEVEL = 0.003  # how often an analysis may report a cue in random labels
_N_BATCHES, _BATCH_SIZE = 20, 250  # of shuffles
_QUANTILES = (0.025, 0.975)


@dataclass(frozen=True)
class Trials:
    """The independent pieces of evidence among some clips, and which of them may swap labels.

    In a group that holds both classes, each clip is a trial, and they swap among themselves. A
    group of one class is a single trial, since its clips may share a voice and no cue.
    """

    of_clip: np.ndarray
    targets: np.ndarray
    strata: np.ndarray

    @classmethod
    def from_clips(cls, targets: np.ndarray, groups: np.ndarray) -> Self:
        """Return the trials of clips with boolean targets, whose groups are numbered from 0."""
        is_mixed = np.isin(groups, groups[targets]) & np.isin(groups, groups[~targets])
        keys = np.where(is_mixed, -1 - np.arange(len(groups)), groups)
        _, first, of_clip = np.unique(keys, return_index=True, return_inverse=True)
        return cls(of_clip, targets[first], np.where(is_mixed, groups, -1)[first])

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """Test each row of ``scores``, of shape (n_boosters, n_clips), for beating chance.

        A row's rank sum is compared with the best of all rows under shuffled labels, which
        corrects for their number (the max-T method of Westfall and Young).
        """
        sizes = np.bincount(self.of_clip)
        by_clip = stats.rankdata(scores, axis=1)
        ranks = np.array([np.bincount(self.of_clip, row) / sizes for row in by_clip])
        shuffled = np.zeros((_N_BATCHES, _BATCH_SIZE, len(scores)))
        rng = np.random.default_rng(0)
        for stratum in np.unique(self.strata):
            members = self.strata == stratum
            ranks[:, members] -= ranks[:, members].mean(axis=1, keepdims=True)
            targets = np.tile(self.targets[members].astype(float), (_BATCH_SIZE, 1))
            for sums in shuffled:
                sums += rng.permuted(targets, axis=1) @ ranks[:, members].T
        spread = np.fmax(shuffled.std(axis=(0, 1)), 1e-3)  # tied scores have none
        best = (shuffled / spread).max(axis=2).reshape(-1, 1)
        observed = ranks @ self.targets / spread
        return (1 + (best >= observed - 1e-6).sum(axis=0)) / (1 + len(best))

    def eer_intervals(self, eers: np.ndarray) -> np.ndarray:
        """Return Jeffreys' 95% interval for each EER, of shape (n_boosters, 2)."""
        # An EER is the mean of two error rates, so it varies as one rate over this many trials.
        n_trials, eers = 2 * stats.hmean(np.bincount(self.targets)), eers[:, None]
        errors = eers * n_trials
        low, high = special.betaincinv(errors + 0.5, n_trials - errors + 0.5, _QUANTILES).T
        return np.column_stack([np.fmin(low, eers[:, 0]), np.fmax(high, eers[:, 0])])
