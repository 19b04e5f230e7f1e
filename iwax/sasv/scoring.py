"""Cosine scores of trials, averaged over each speaker's enrolment clips."""

import numpy as np
from scipy.sparse import csr_array

_TRIALS_AT_ONCE = 2048  # so that the gathered vectors stay in the processor's cache
_MIN_DEVIATION = 1e-6


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1."""
    return vectors / np.fmax(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the mean row of each group, where groups are numbered from 0."""
    weights = (1 / np.bincount(groups)[groups]).astype(values.dtype)
    return csr_array((weights, (groups, np.arange(len(groups))))) @ values


def score_trials(
    enrolled: np.ndarray,
    owners: np.ndarray,
    tested: np.ndarray,
    trials: tuple[np.ndarray, np.ndarray],
    cohort: tuple[np.ndarray, int] | None = None,
) -> np.ndarray:
    """Return the mean cosine of each trial's clip with its speaker's enrolment clips.

    All vectors have unit length. ``owners`` numbers the speaker of each enrolled one, and
    ``trials`` holds speaker numbers and rows of ``tested``. With a cohort, and how many of its
    nearest to use, the scores are AS-normalised. Both are linear in the enrolled vectors, so
    those are averaged first.
    """
    speakers, rows = trials
    cosines = _pair_products(group_means(enrolled, owners), tested, trials)
    if cohort is None:
        return cosines
    (mean, deviation), (test_mean, test_deviation) = (
        _nearest(v, *cohort) for v in (enrolled, tested)
    )
    scaled = _pair_products(group_means(enrolled / deviation[:, None], owners), tested, trials)
    from_enrolment = scaled - group_means(mean / deviation, owners)[speakers]
    return (from_enrolment + (cosines - test_mean[rows]) / test_deviation[rows]) / 2


def _pair_products(
    models: np.ndarray, tested: np.ndarray, trials: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    (speakers, rows), products = trials, np.empty(len(trials[0]))
    for start in range(0, len(products), _TRIALS_AT_ONCE):
        part = slice(start, start + _TRIALS_AT_ONCE)
        products[part] = np.vecdot(models[speakers[part]], tested[rows[part]])
    return products


def _nearest(vectors: np.ndarray, cohort: np.ndarray, n_nearest: int) -> np.ndarray:
    """Return the mean and the deviation of each vector's highest cosines with the cohort."""
    n_nearest, moments = min(n_nearest, len(cohort)), []
    for start in range(0, len(vectors), _TRIALS_AT_ONCE):
        cosines = vectors[start : start + _TRIALS_AT_ONCE] @ cohort.T
        highest = np.partition(cosines, -n_nearest, axis=1)[:, -n_nearest:]
        moments.append([highest.mean(1), np.fmax(highest.std(1), _MIN_DEVIATION)])
    return np.hstack(moments)
