"""Check what the classifier is given, and read lazy and dense frames alike."""

import os
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array

from iwax._utils import fits_budget
from iwax.audio import Audio
from iwax.extractor.features import FrameFeatures, Reducer
from iwax.extractor.readout import Readout, ReadOuts

Features = FrameFeatures | np.ndarray
_DENSE_BATCH_SIZE = 64


def check_features(X: Any) -> Features:
    """Return a view as it is, and anything else as a finite float32 array of 2 or 3 axes."""
    if isinstance(X, FrameFeatures):
        return X
    if isinstance(X, Audio) or _holds_paths(X):
        raise TypeError(
            "Expected features, got audio. Put a W2V2Extractor before the classifier in a "
            "Pipeline, or pass IWAXClassifier(extractor=W2V2Extractor())."
        )
    if isinstance(X, torch.Tensor):
        X = X.detach().float().cpu()
    features = check_array(X, dtype=np.float32, allow_nd=True, input_name="X")
    if features.ndim > 3 or not features.size:
        raise ValueError(
            "X must have shape (n_clips, n_channels) or (n_clips, n_frames, n_channels), "
            f"got {features.shape}."
        )
    return features


def check_weights(sample_weight: ArrayLike, n_clips: int) -> np.ndarray:
    """Return one weight for each clip."""
    weights = check_array(sample_weight, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (n_clips,) or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"sample_weight must be {n_clips} weights, none negative and not all zero. "
            f"Got shape {weights.shape}, from {weights.min()} to {weights.max()}."
        )
    return weights


def take(values: Any, mask: np.ndarray) -> Any:
    """Return some rows of a list, array, table or view, or None for None."""
    if values is None or isinstance(values, list | tuple):
        return values and list(compress(values, mask))
    return values[mask]


def keep_if_small(parts: Sequence[Features]) -> list[Features]:
    """Compute views now if they fit the memory budget together, which saves a second pass."""
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    if isinstance(parts[0], FrameFeatures) and parts[0].extractor.cache_dir is not None:
        return list(parts)
    return [np.asarray(part) for part in parts] if fits_budget(shape) else list(parts)


def read(parts: Sequence[Features], reduce: Reducer) -> np.ndarray:
    """Reduce the frames of all parts in one pass, with the same arithmetic for lazy and dense."""
    pieces = []
    for part in parts:
        if isinstance(part, FrameFeatures):
            pieces.append(part.read(reduce))
            continue
        for start in range(0, len(part), _DENSE_BATCH_SIZE):
            batch = torch.tensor(part[start : start + _DENSE_BATCH_SIZE])
            pieces.append(reduce(batch).numpy().copy())
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def read_tables(parts: Sequence[Features], readouts: list[Readout]) -> dict[Readout, np.ndarray]:
    """Return a table of shape (n_clips, n_channels) for each read-out. 2-D input is its own."""
    if len(parts[0].shape) == 2:
        return {readouts[0]: np.concatenate(parts)}
    readouts = list(dict.fromkeys(readouts))
    stacked = read(parts, ReadOuts(tuple(readouts)))
    return dict(zip(readouts, stacked.swapaxes(0, 1), strict=True))


def _holds_paths(X: Any) -> bool:
    is_column = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    first = next(iter(X), None) if is_column and not hasattr(X, "tocsr") else X
    return isinstance(first, str | os.PathLike)
