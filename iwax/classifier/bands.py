"""The band analysis: how well each frequency band alone tells the classes apart."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from iwax._utils import progress
from iwax.audio import SAMPLE_RATE
from iwax.classifier.chance import LEVEL
from iwax.classifier.holdout import Holdout, rank_columns
from iwax.extractor.frames import Frames, UnavailableError
from iwax.extractor.readout import Readout, name_columns

NYQUIST_HZ = SAMPLE_RATE / 2
DEFAULT_EDGES_HZ = (0, 128, 256, 512, 1024, 2048, 4096, NYQUIST_HZ)
N_COMPARED_CHANNELS, N_NAMED = 30, 3
ATTRIBUTES = ("band_importance_", "band_intervals_", "bands_", "band_results_")
_COLUMNS = ["low_hz", "high_hz", "eer", "top30_overlap", "filtered_out", "top_columns", "p_value"]


def check_bands(bands: Any) -> np.ndarray:
    """Return the edges in Hz, of shape (n_bands, 2)."""
    if isinstance(bands, str) and bands == "auto":
        bands = list(pairwise(DEFAULT_EDGES_HZ))
    try:
        edges = np.array([(low, high) for low, high in bands], float)
    except (TypeError, ValueError):
        edges = np.empty((0, 2))
    if not len(edges) or not all(0 <= low < high <= NYQUIST_HZ for low, high in edges):
        raise ValueError(
            "bands must be 'auto', None or a list of (low_hz, high_hz) pairs with "
            f"0 <= low_hz < high_hz <= {NYQUIST_HZ:g}, got {bands!r}."
        )
    return edges


def sample_clips(
    holdout: Holdout, n_clips: int, held_out_fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the sorted rows of at most ``n_clips``, with the classes as even as they can be.

    An EER weighs both classes alike, so the rarer class sets its noise.
    """
    sides = [holdout.held_out, holdout.fitted]
    quotas = _share_out(n_clips, held_out_fraction, *(int(side.sum()) for side in sides))
    chosen = []
    for side, quota in zip(sides, quotas, strict=True):
        classes = [np.flatnonzero(side & (holdout.targets == target)) for target in (False, True)]
        counts = _share_out(quota, 0.5, *map(len, classes))
        chosen += [rng.permutation(rows)[:n] for rows, n in zip(classes, counts, strict=True)]
    return np.sort(np.concatenate(chosen))


def analyze_bands(
    holdout: Holdout,
    frames: Frames,
    full_band_table: np.ndarray,
    edges: np.ndarray,
    readout: Readout,
) -> dict[str, Any]:
    """Return the classifier's band attributes, by name. ``frames`` are of the holdout's clips."""
    lowest, highest = frames.passband
    passed = edges.clip(lowest, highest)
    is_empty = passed[:, 0] >= passed[:, 1]
    if is_empty.all():
        raise UnavailableError(f"no band lies in the filters' {lowest:g} to {highest:g} Hz.")
    full_band = top_channels(holdout.probe(full_band_table).importance)
    tables = frames.read_bands(edges[~is_empty].tolist(), readout).swapaxes(0, 1)
    if not full_band:
        raise UnavailableError("the boosters made no splits. Fit on more, or more varied, clips.")

    probes = [holdout.probe(table) for table in progress(tables, "Bands")]
    eers = np.array([probe.eer for probe in probes])
    p_values = holdout.p_values(probes)
    is_real = p_values <= LEVEL
    lowest_eers, highest_eers = holdout.trials.eer_intervals(eers).T
    importance, low, high = np.zeros((3, len(edges)))
    importance[~is_empty] = is_real * _importance(eers)
    low[~is_empty] = is_real * _importance(highest_eers)
    high[~is_empty] = _importance(lowest_eers)

    bands = np.where(is_empty[:, None], edges, passed)
    names = np.array(name_columns(readout.columns(frames.geometry)))
    best = [", ".join(names[rank_columns(probe.importance, N_NAMED)]) for probe in probes]
    measured = {
        "eer": eers,
        "p_value": p_values,
        "top30_overlap": [len(full_band & top_channels(probe.importance)) for probe in probes],
        "top_columns": np.where(is_real, best, ""),
    }
    results = (
        pd.DataFrame({"low_hz": bands[:, 0], "high_hz": bands[:, 1], "filtered_out": is_empty})
        .join(pd.DataFrame(measured, np.flatnonzero(~is_empty)))
        .fillna({"top30_overlap": 0, "top_columns": ""})
        .astype({"top30_overlap": int})
    )
    return {
        "band_importance_": importance,
        "band_intervals_": np.column_stack([low, high]),
        "bands_": bands,
        "band_results_": results[_COLUMNS],
    }


def _importance(eers: np.ndarray) -> np.ndarray:
    return np.fmax(0, 1 - 2 * eers)


def _share_out(total: int, share: float, n_first: int, n_second: int) -> tuple[int, int]:
    """Split ``total`` between two groups by ``share``; what one cannot fill goes to the other."""
    first = min(n_first, max(round(share * total), total - n_second))
    return first, min(n_second, total - first)


def top_channels(importance: np.ndarray) -> set[int]:
    """Return the 30 most important channels, as far as they have any importance."""
    return set(rank_columns(importance, N_COMPARED_CHANNELS))
