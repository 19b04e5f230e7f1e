"""From frames of shape (batch, channels, time) to their means, then their deviations."""

import torch
from torch import Tensor, nn


class StatisticsPooling(nn.Module):
    """Every frame counts alike."""

    def forward(self, frames: Tensor) -> Tensor:
        """Return values of shape (batch, 2 * channels)."""
        variance, mean = torch.var_mean(frames.float(), 2)
        return torch.cat([mean, (variance + 1e-7).sqrt()], 1)


class AttentivePooling(nn.Module):
    """Each channel weighs the frames. With global context, it sees the plain statistics too."""

    def __init__(self, channels: int, *, global_context: bool = False, floor: float = 1e-7) -> None:
        super().__init__()
        self.context, self.floor = StatisticsPooling() if global_context else None, floor
        self.linear1 = nn.Conv1d(3 * channels if global_context else channels, 128, 1)
        self.linear2 = nn.Conv1d(128, channels, 1)

    def forward(self, frames: Tensor) -> Tensor:
        """Return values of shape (batch, 2 * channels)."""
        seen = frames = frames.float()
        if self.context is not None:
            statistics = self.context(frames)[:, :, None].expand(-1, -1, frames.shape[2])
            seen = torch.cat([frames, statistics], 1)
        weights = self.linear2(self.linear1(seen).tanh()).float().softmax(2)
        mean = (weights * frames).sum(2)
        variance = (weights * frames**2).sum(2) - mean**2
        return torch.cat([mean, variance.clamp(min=self.floor).sqrt()], 1)
