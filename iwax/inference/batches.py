"""Where windows lie in their clips, and batches of values computed from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from iwax.audio import WINDOW_SAMPLES
from iwax.audio.waveform import Window

PLACE = np.dtype([("row", int), ("start", int), ("end", int), ("is_last", bool)])
"""A window's clip, its first sample and the one after its last, and whether the clip ends there."""


class Batch(NamedTuple):
    """Some windows' places, of shape (batch,), and arrays of shape (batch, ...) about them."""

    places: np.ndarray
    values: list[np.ndarray]


def places_of(windows: Sequence[Window]) -> np.ndarray:
    """Return the places of these windows."""
    return np.array([(w.row, w.start, w.start + w.n_samples, w.is_last) for w in windows], PLACE)


def whole_clips(rows: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the places of clips that are one window each, such as the rows of an array."""
    return np.array([(row, 0, WINDOW_SAMPLES, True) for row in rows], PLACE)
