"""Wavelet prompts: learnt tokens that join the frames at the input of every layer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class WaveletPrompts(nn.Module):
    """Each layer's plain tokens, and the parameters of its wavelet tokens."""

    def __init__(self, n_layers: int, width: int, n_plain: int, n_wavelet: int) -> None:
        super().__init__()
        limit = math.sqrt(3 / width)
        self.plain = nn.Parameter(torch.empty(n_layers, n_plain, width).uniform_(-limit, limit))
        self.wavelet = nn.Parameter(torch.empty(n_layers, n_wavelet, width).uniform_(-limit, limit))

    def forward(self, batch_size: int) -> Tensor:
        """Return tokens of shape (n_layers, batch_size, n_tokens, width), wavelet ones first."""
        tokens = torch.cat([haar(self.wavelet), self.plain], 1)
        return F.dropout(tokens[:, None].expand(-1, batch_size, -1, -1), 0.1, self.training)


def haar(matrices: Tensor) -> Tensor:
    """Apply one level of the orthonormal 2-D Haar transform to the last two axes."""
    a, b, c, d = (matrices[..., row::2, column::2] for row in (0, 1) for column in (0, 1))
    bands = torch.stack([a + b + c + d, a + b - c - d, a - b + c - d, a - b - c + d], -3)
    return bands.reshape(matrices.shape) / 2
