"""The shift check: how far clips lie from those that a model was fitted on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from sklearn.cluster import KMeans
from sklearn.covariance import ledoit_wolf
from sklearn.preprocessing import StandardScaler

from iwax.audio import Audio

_MIN_CLIPS, _MAX_CLIPS, _MAX_DIMENSIONS = 20, 4000, 4096
_N_FOLDS, _N_CLUSTERS = 5, 40
_QUANTILE = 0.95  # of held-out training clips' distances, which becomes a shift score of 1
_N_NAMED = 3
UNAVAILABLE = (
    f"This model has no shift check. Call fit or fit_shift on {_MIN_CLIPS} or more varied clips, "
    f"with embeddings of at most {_MAX_DIMENSIONS:,} values."
)

_is_quiet = ContextVar("is_quiet", default=False)  # warning filters are shared by all threads


class ShiftWarning(UserWarning):
    """Many of the clips being scored are unlike the training clips."""


@contextmanager
def without_shift_warning() -> Iterator[None]:
    """Hold the warning back in this thread, for scoring clips that we altered on purpose."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def sample_clips(n_clips: int) -> np.ndarray:
    """Return the rows of as many clips as :func:`fit_domain` would use, in order."""
    return np.sort(np.random.default_rng(0).permutation(n_clips)[:_MAX_CLIPS])


def fit_domain(
    embeddings: np.ndarray, tuned: np.ndarray, origins: np.ndarray | None = None
) -> np.ndarray | None:
    """Return the embeddings' centre as row 0, above a matrix that whitens them, or else None.

    Its scale puts the threshold at 1. A network draws the clips that it was ``tuned`` on
    together, so the others set the threshold where there are enough. Rows of the same one of
    ``origins`` are a clip and its altered copies.
    """
    rows = sample_clips(len(embeddings))
    embeddings, unseen = embeddings[rows], ~tuned[rows]
    origins = rows if origins is None else origins[rows]
    _, firsts, clips = np.unique(origins, return_index=True, return_inverse=True)
    n_distinct = len({row.tobytes() for row in embeddings[firsts]})
    if n_distinct < _MIN_CLIPS or embeddings.shape[1] > _MAX_DIMENSIONS:
        return None
    folds = _fold_by_cluster(embeddings[firsts], min(_N_CLUSTERS, n_distinct // 4))[clips]
    held_out = np.empty(len(embeddings))
    for fold in np.unique(folds):
        is_in = folds == fold
        held_out[is_in] = distances(_whiten(embeddings[~is_in]), embeddings[is_in])
    threshold = np.quantile(held_out[unseen] if unseen.sum() >= _MIN_CLIPS else held_out, _QUANTILE)
    domain = _whiten(embeddings)
    domain[1:] /= threshold
    return domain


def distances(domain: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Return the Mahalanobis distance of each row of ``embeddings``."""
    # For a few rows, BLAS would wake threads that then spin on the network's cores.
    return np.linalg.norm(np.einsum("ij,jk->ik", embeddings - domain[0], domain[1:]), axis=1)


def warn_of_clips(shift_scores: np.ndarray | None, audio: Audio | None) -> None:
    """Warn if over a quarter of the clips are past the threshold, and name the farthest."""
    if shift_scores is not None and (n_shifted := _count_if_many(shift_scores)):
        farthest = np.argsort(-shift_scores)[: min(n_shifted, _N_NAMED)]
        # Python shows each text only once, so the names also keep one call from muting the next.
        names = ", ".join(
            f"{audio.name(row) if audio else f'row {row}'} ({shift_scores[row]:.3f})"
            for row in farthest
        )
        _warn(f"{n_shifted:,} of {len(shift_scores):,} clips", f" The farthest: {names}.")


def warn_of_windows(shift_scores: np.ndarray | None, name: str) -> None:
    """Warn if over a quarter of one recording's windows are past the threshold."""
    if shift_scores is not None and (n_shifted := _count_if_many(shift_scores)):
        _warn(f"{n_shifted:,} of {len(shift_scores):,} windows of {name}", "")


def _count_if_many(shift_scores: np.ndarray) -> int:
    n_shifted = int((shift_scores > 1).sum())
    return n_shifted if n_shifted >= len(shift_scores) / 4 + 0.5 and not _is_quiet.get() else 0


def _warn(subject: str, details: str) -> None:
    warnings.warn(
        f"{subject} are unlike the training clips, so their scores may be no better than chance, "
        f"however sure they look.{details} Fit on such audio, or measure the error rate on it.",
        ShiftWarning,
        stacklevel=4,
    )


def _fold_by_cluster(embeddings: np.ndarray, n_clusters: int) -> np.ndarray:
    """Hold similar clips out together, as a stand-in for speakers, who are seldom known here."""
    clusters = KMeans(n_clusters, random_state=0)
    return clusters.fit_predict(StandardScaler().fit_transform(embeddings)) % _N_FOLDS


def _whiten(embeddings: np.ndarray) -> np.ndarray:
    centre, scale = embeddings.mean(0, np.float64), embeddings.std(0, np.float64)
    scale[scale == 0] = 1
    standardized = ((embeddings - centre) / scale).astype(np.float32)
    covariance, identity = ledoit_wolf(standardized, assume_centered=True)[0], np.eye(len(centre))
    root = cholesky(covariance + 1e-4 * identity)
    return np.vstack([centre, solve_triangular(root, identity) / scale[:, None]], dtype=np.float32)
