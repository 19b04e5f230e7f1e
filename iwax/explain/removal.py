"""Whether a map is faithful: the score should fall when its top cells are removed."""

from typing import Any, NamedTuple

import numpy as np
import torch

from iwax._steps import spoof_scores
from iwax._utils import progress
from iwax.detection.shift import without_shift_warning
from iwax.explain.maps import Attribution

_N_RANDOM_DRAWS = 3


class Faithfulness(NamedTuple):
    """How far the log-odds of spoof fall when cells are silenced. Negative means that they rise."""

    top: float
    """With the map's highest cells removed."""
    random: float
    """With as many random ones."""
    loudest: float
    """With as many of the loudest ones."""


def faithfulness(
    model: Any,
    attribution: Attribution | list[Attribution],
    *,
    fraction: float = 0.1,
    random_state: int | None = 0,
) -> Faithfulness:
    """Silence a map's top cells in the audio, score it again, and compare with other cells.

    Parameters
    ----------
    model : fitted estimator
        Any that scores audio.
    attribution : Attribution or list of them
        For a map of your own, use ``dataclasses.replace(attribution, values=...)``.
    fraction : float, default=0.1
        The share of cells to remove.
    random_state : int or None, default=0
        Seeds the three draws of random cells for each map.

    Returns
    -------
    falls : Faithfulness
        Means over the maps. For a faithful one, ``top`` is well above the other two.
    """
    maps = [attribution] if isinstance(attribution, Attribution) else list(attribution)
    if not maps or not all(isinstance(one, Attribution) for one in maps):
        raise TypeError("attribution must be what attribute returned, or a list of such results.")
    if not 0 < fraction < 1:
        raise ValueError(f"fraction must be between 0 and 1, like 0.1, got {fraction!r}.")
    rng, falls = np.random.default_rng(random_state), []
    for one in progress(maps, "Removing cells", unit="clip"):
        loudness = one.grid.magnitudes(one.waveform)
        if one.values.shape != loudness.shape:
            raise ValueError(f"values must have shape {loudness.shape}, got {one.values.shape}.")
        rankings = [one.values, loudness, *rng.random((_N_RANDOM_DRAWS, *loudness.shape))]
        with without_shift_warning():
            scores = spoof_scores(model, [one.waveform, *_remove_top(one, rankings, fraction)])
        top, loudest, *random = scores[0] - scores[1:]
        falls.append((top, np.mean(random), loudest))
    return Faithfulness(*np.mean(falls, axis=0).tolist())


def _remove_top(attribution: Attribution, rankings: list[np.ndarray], fraction: float) -> Any:
    grid, waveform = attribution.grid, attribution.waveform
    kept = np.ones((len(rankings), rankings[0].size), np.float32)
    for mask, ranking in zip(kept, rankings, strict=True):
        mask[np.argsort(-ranking, axis=None)[: round(fraction * len(mask))]] = 0
    by_bin = kept.reshape(-1, *rankings[0].shape)[:, grid.places.round().astype(int)]
    spectrograms = grid.analyze(torch.tensor(waveform)) * torch.tensor(by_bin)
    return grid.synthesize(spectrograms, len(waveform)).numpy()
