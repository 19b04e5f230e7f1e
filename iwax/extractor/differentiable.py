"""The extractor's way from windows to states as a module, for gradients and export."""

import torch
from torch import Tensor, nn

from iwax.extractor.features import FrameFeatures
from iwax.extractor.module import LazyFrontEnd
from iwax.nn.frontend import VARIANCE_FLOOR, Layer, standardize


class States(nn.Module):
    """From filtered windows to some layers' frames.

    With a view of one clip as ``at``, every window is standardised by that clip's mean and
    deviation, so that fading a part of it does not raise the rest.
    """

    def __init__(
        self, extractor: LazyFrontEnd, layers: tuple[Layer, ...], at: FrameFeatures | None = None
    ) -> None:
        super().__init__()
        self.front_end, self.layers, self.at = extractor.front_end, layers, at
        self.standardizes, self.moments = extractor.standardizes, None
        if at is not None and self.standardizes:
            variance, mean = torch.var_mean(torch.tensor(at.audio[0]), correction=0)
            self.moments = float(mean), float(variance + VARIANCE_FLOOR) ** 0.5

    def forward(self, windows: Tensor) -> list[Tensor]:
        """Return each layer's frames, of shape (batch, n_frames, n_channels)."""
        if self.moments is not None:
            windows = (windows - self.moments[0]) / self.moments[1]
        elif self.standardizes:
            windows = standardize(windows)
        windows = windows if self.at is None else self.at.apply_bands(windows)
        return self.front_end(windows, self.layers)
