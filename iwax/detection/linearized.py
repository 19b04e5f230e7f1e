"""A head that has no gradient, as a linear function around one clip."""

import numpy as np
import torch
from torch import Tensor, nn

from iwax.extractor.differentiable import States
from iwax.extractor.readout import Readout


class Linearized(nn.Module):
    """From filtered windows to log-odds that are exact at one clip, whose read-out is ``row``.

    ``contributions`` are each column's share of that clip's log-odds, and last the log-odds that
    they start from: those of the average training clip.
    """

    def __init__(
        self,
        states: States,
        readout: Readout,
        row: np.ndarray,
        slopes: np.ndarray,
        contributions: np.ndarray,
    ) -> None:
        super().__init__()
        self.states, self.readout, self.contributions = states, readout, contributions
        self.row, self.slopes = (
            torch.tensor(values, dtype=torch.float32, device=states.front_end.device)
            for values in (row, slopes)
        )

    def forward(self, windows: Tensor) -> Tensor:
        """Return log-odds of shape (batch,)."""
        change = (self.readout(self.states(windows)) - self.row) @ self.slopes
        return float(self.contributions.sum()) + change
