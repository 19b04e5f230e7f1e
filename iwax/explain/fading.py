"""Take parts of a clip away by fading their cells to its noise floor.

Detectors hardly notice loudness, so scaling a clip toward silence changes nothing and then
everything, and a hole of digital silence is an artefact of its own.
"""

import numpy as np
import torch
from torch import Tensor

from iwax.explain.grid import MelGrid

# The noise floor is this quantile of a clip's cells, but at most 80 dB below its loudest.
_FLOOR_QUANTILE, _MAX_FADE = 0.1, 1e-4
REFERENCE = "the clip faded to its noise floor"


class Fader:
    """Fades the cells of one clip's mel grid, evenly in decibels and differentiably."""

    def __init__(self, waveform: np.ndarray, device: torch.device) -> None:
        self.grid, self.n_samples = MelGrid(), len(waveform)
        self.spectrogram = self.grid.analyze(torch.tensor(waveform, device=device))
        self.shares = self.grid.shares().to(device)
        self.shape = self.grid.n_mels, self.spectrogram.shape[1]
        levels = self.spectrogram.abs().clamp(min=1e-20)
        floor = torch.maximum(levels.quantile(_FLOOR_QUANTILE), _MAX_FADE * levels.max())
        self.log_gain_to_floor = (floor / levels).log().clamp(max=0)

    def __call__(self, fades: Tensor) -> Tensor:
        """Return waveforms for fades of shape (batch, n_mels, n_times), from 0 (none) to 1."""
        gains = (self.shares @ fades * self.log_gain_to_floor).exp()
        return self.grid.synthesize(self.spectrogram * gains, self.n_samples)

    def everywhere(self, fades: Tensor) -> Tensor:
        """Return each of these numbers as the fade of every cell."""
        return fades.float()[:, None, None].repeat(1, *self.shape)
