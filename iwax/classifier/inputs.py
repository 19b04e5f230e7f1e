"""Check what the classifier is given, and turn each kind of input into ``Frames``."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_array, check_consistent_length

from iwax.audio import is_audio
from iwax.extractor.features import FrameFeatures
from iwax.extractor.frames import ArrayFrames, Frames, TableFrames
from iwax.extractor.tables import ReadOutFrames, ReadOutTable
from iwax.nn.frontend import OUTPUT, Geometry


def as_frames(X: Any) -> Frames:
    """Return a view as it is, and an array of 2 or 3 axes as finite float32 frames."""
    if isinstance(X, Frames):
        return X
    if isinstance(X, ReadOutTable) and X.frames and np.array_equal(X, X.frames.means):
        return X.frames
    if is_audio(X):
        raise TypeError(
            "Expected features, got audio. Pass the whole model: a Pipeline with a W2V2Extractor "
            "before the classifier, or IWAXClassifier(extractor=W2V2Extractor())."
        )
    if isinstance(X, torch.Tensor):
        X = X.detach().float().cpu()
    values = check_array(X, dtype=np.float32, allow_nd=True, input_name="X")
    if values.ndim > 3 or not values.size:
        raise ValueError(
            "X must have shape (n_clips, n_channels) or (n_clips, n_frames, n_channels), "
            f"got {values.shape}."
        )
    if values.ndim == 2:
        return TableFrames(values)
    return ArrayFrames({OUTPUT: values}, Geometry(0, values.shape[2]))


def view_of(frames: Frames) -> FrameFeatures | None:
    """Return the lazy view that these frames are, or that they were read out of."""
    source = frames.view if isinstance(frames, ReadOutFrames) else frames
    return source if isinstance(source, FrameFeatures) else None


def drop_zero_weights(weights: np.ndarray | None, *inputs: Any) -> list[Any]:
    """Return the inputs and then the weights, without the clips whose weight is 0."""
    if weights is None or weights.all():
        return [*inputs, weights]
    check_consistent_length(*inputs)
    return [_take_rows(values, np.flatnonzero(weights)) for values in (*inputs, weights)]


def _take_rows(values: Any, rows: np.ndarray) -> Any:
    """Return some rows of any input, or None for None."""
    if isinstance(values, ReadOutTable):
        return as_frames(values)[rows]
    return None if values is None else _safe_indexing(values, rows)


def check_weights(sample_weight: ArrayLike, n_clips: int) -> np.ndarray:
    """Return one weight for each clip."""
    weights = check_array(sample_weight, dtype=float, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (n_clips,) or weights.min() < 0 or not weights.any():
        raise ValueError(
            f"sample_weight must be {n_clips} weights, none negative and not all zero. "
            f"Got shape {weights.shape}, from {weights.min()} to {weights.max()}."
        )
    return weights
