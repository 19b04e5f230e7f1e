"""Occlusion: fade one patch of a clip at a time, and see how far the score falls."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch

from iwax._utils import progress
from iwax.audio import Audio
from iwax.detection import Unwrapped
from iwax.explain.fading import REFERENCE, Fader

_HOP_BANDS, _HOP_COLUMNS = 16, 16  # a patch is two hops each way: 32 mel bands by half a second
_BATCH_SIZE = 64


def trace_occlusion(model: Unwrapped, audio: Audio) -> Iterator[dict[str, Any]]:
    """Yield the fields of the attribution of each clip, which is at most a window long."""
    for waveform in audio.waveforms():
        fader = Fader(waveform, torch.device("cpu"))
        bands, moments = (
            _triangles(fader.shape[0], _HOP_BANDS),
            _triangles(fader.shape[1], _HOP_COLUMNS),
        )
        patches = [np.outer(band > 0, moment > 0) for band, moment in product(bands, moments)]
        masks = torch.tensor(np.array([np.zeros(fader.shape), np.ones(fader.shape), *patches]))
        scores = []
        for fades in progress(masks.float().split(_BATCH_SIZE), "Occluding"):
            clips = Audio(list(fader(fades))).with_filters(*audio.filters)
            scores += model.assess(clips).window_scores.tolist()
        whole, on_floor, *occluded = scores
        falls = (whole - np.array(occluded)).reshape(len(bands), len(moments))
        # Each cell lies in four patches, and a patch's fall goes mostly to its middle.
        values = bands.T @ falls @ moments / (4 * _HOP_BANDS * _HOP_COLUMNS)
        yield {
            "values": values,
            "reference": REFERENCE,
            "total": whole - on_floor,
            "gap": whole - on_floor - float(values.sum()),
            "grid": fader.grid,
        }


def _triangles(n_cells: int, hop: int) -> np.ndarray:
    """Return triangular weights of shape (n_patches, n_cells), which add up to 1 in each cell."""
    centres = np.arange(0, n_cells + hop, hop) - 0.5
    return np.fmax(0, 1 - np.abs(np.arange(n_cells) - centres[:, None]) / hop)
