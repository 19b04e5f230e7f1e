"""What the head learns from: each clip's first window, and the windows of an altered copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from iwax.audio import WINDOW_SAMPLES
from iwax.audio.alteration import Augmenter
from iwax.classifier.base import Booster
from iwax.classifier.holdout import Holdout
from iwax.extractor.frames import Frames
from iwax.extractor.readout import Reducer

MAX_COPY_SAMPLES = 8 * WINDOW_SAMPLES


@dataclass(frozen=True)
class TrainingRows:
    """Read-outs and embeddings, with the clip that each row comes from and its share of it."""

    table: np.ndarray
    embeddings: np.ndarray
    origins: np.ndarray
    shares: np.ndarray

    @classmethod
    def of_clips(cls, table: np.ndarray, embeddings: np.ndarray) -> Self:
        """Return a row for each clip."""
        return cls(table, embeddings, np.arange(len(table)), np.ones(len(table)))

    def with_copies(
        self,
        frames: Frames,
        reducers: Sequence[Reducer],
        augment: Sequence[Augmenter],
        seed: int,
        weights: np.ndarray,
    ) -> Self:
        """Add an altered copy of each clip. Its windows share the copy's weight."""
        copies = frames.altered(augment, seed=seed, max_samples=MAX_COPY_SAMPLES)
        batches = list(copies.read_windows(reducers, WINDOW_SAMPLES))
        origins = np.concatenate([batch.places["row"] for batch in batches])
        return type(self)(
            np.concatenate([self.table, *(batch.values[0] for batch in batches)]),
            np.concatenate([self.embeddings, *(batch.values[1] for batch in batches)]),
            np.append(self.origins, origins),
            np.append(self.shares, (weights / np.bincount(origins))[origins]),
        )

    def weights(self, clip_weights: np.ndarray | None) -> np.ndarray:
        """Return each row's weight."""
        return self.shares if clip_weights is None else self.shares * clip_weights[self.origins]

    def fit_without_held_out(self, holdout: Holdout) -> Booster:
        """Fit a head on the clips that are not held out, and on their copies alone."""
        holdout.check()
        rows, weights = holdout.fitted[self.origins], self.weights(holdout.weights)
        return holdout.train(self.table[rows], holdout.targets[self.origins[rows]], weights[rows])
