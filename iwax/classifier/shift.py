"""The shift check: how far clips lie from those that a model was fitted on."""

import warnings
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from sklearn.cluster import KMeans
from sklearn.covariance import ledoit_wolf
from sklearn.preprocessing import StandardScaler

_MIN_CLIPS, _MAX_CLIPS, _MAX_CHANNELS = 20, 4000, 4096
_N_FOLDS, _N_CLUSTERS = 5, 40
_QUANTILE = 0.95
UNAVAILABLE = (
    f"This model has no shift check. Fit it again, on {_MIN_CLIPS} or more varied clips of at most "
    f"{_MAX_CHANNELS:,} channels."
)


class ShiftWarning(UserWarning):
    """Many of the clips being scored are unlike the training clips."""


def quietly() -> AbstractContextManager[Any]:
    """Hold the warning back, for scoring clips that we altered on purpose."""
    return warnings.catch_warnings(action="ignore", category=ShiftWarning)


def fit_domain(means: np.ndarray, tuned: np.ndarray) -> np.ndarray | None:
    """Return the centre of the clips' mean frames above a matrix that whitens them, or None.

    Its scale puts the threshold at 1. A front-end draws the clips that it was ``tuned`` on
    together, so the others set the threshold where there are enough.
    """
    if means.shape[1] > _MAX_CHANNELS:
        return None
    rows = np.random.default_rng(0).permutation(len(means))[:_MAX_CLIPS]
    means, unseen = means[rows], ~tuned[rows]
    n_distinct = len({row.tobytes() for row in means})
    if n_distinct < _MIN_CLIPS:
        return None
    folds = _fold_by_likeness(means, min(_N_CLUSTERS, n_distinct // 4))
    held_out = np.empty(len(means))
    for fold in np.unique(folds):
        held_out[folds == fold] = distances(_whiten(means[folds != fold]), means[folds == fold])
    threshold = np.quantile(held_out[unseen] if unseen.sum() >= _MIN_CLIPS else held_out, _QUANTILE)
    domain = _whiten(means)
    domain[1:] /= threshold
    return domain


def distances(domain: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return the Mahalanobis distance of each row of ``means``."""
    return np.linalg.norm((means - domain[0]) @ domain[1:], axis=1)


class Monitor:
    """Gathers the distances of windows while clips are scored."""

    def __init__(self) -> None:
        self.batches: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, rows: np.ndarray, window_distances: np.ndarray) -> None:
        """Note a batch of windows."""
        self.batches.append((rows, window_distances))

    def by_clip(self) -> np.ndarray:
        """Return each clip's mean distance."""
        rows, window_distances = map(np.concatenate, zip(*self.batches, strict=True))
        return np.bincount(rows, window_distances) / np.bincount(rows)

    def warn(self) -> None:
        """Warn if over a quarter of the clips are past the threshold."""
        if self.batches and (shifted := self.by_clip() > 1).sum() >= len(shifted) / 4 + 0.5:
            warnings.warn(
                f"{shifted.sum():,} of {len(shifted):,} clips are unlike the training clips, so "
                "their scores may be no better than chance, however sure they look. shift_scores "
                "says which. Fit on audio like this, or measure the error rate on it.",
                ShiftWarning,
                stacklevel=3,
            )


def _fold_by_likeness(means: np.ndarray, n_clusters: int) -> np.ndarray:
    """Hold similar clips out together, as a stand-in for speakers, who are seldom known here."""
    clusters = KMeans(n_clusters, random_state=0)
    return clusters.fit_predict(StandardScaler().fit_transform(means)) % _N_FOLDS


def _whiten(means: np.ndarray) -> np.ndarray:
    centre, scale = means.mean(0, np.float64), means.std(0, np.float64)
    scale[scale == 0] = 1
    covariance = ledoit_wolf(((means - centre) / scale).astype(np.float32), assume_centered=True)[0]
    identity = np.eye(len(centre))
    root = cholesky(covariance + 1e-4 * identity)
    return np.vstack([centre, solve_triangular(root, identity) / scale[:, None]], dtype=np.float32)
