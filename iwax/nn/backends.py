"""Small back-ends of published detectors.

Like AASIST's, each has ``embed``, from some layers' frames of shape (batch, n_frames, width) to
one vector a clip, and ``out_layer``, from that vector to two logits.
"""

from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SLS_POOL, _SLS_UNITS = 3, 1024


class MeanBackend(nn.Module):
    """AntiDeepfake's back-end: a linear layer on the mean of the frames."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.out_layer = nn.Linear(width, 2)

    def embed(self, frames: Tensor) -> Tensor:
        """Return embeddings of shape (batch, width)."""
        return frames.mean(1)


class ProjectedMeanBackend(nn.Module):
    """The head of the ``transformers`` audio classifiers, on one state or on a weighted sum."""

    def __init__(self, width: int, n_projected: int, n_states: int) -> None:
        super().__init__()
        self.layer_weights = nn.Parameter(torch.zeros(n_states)) if n_states > 1 else None
        self.projector, self.out_layer = nn.Linear(width, n_projected), nn.Linear(n_projected, 2)

    def embed(self, *states: Tensor) -> Tensor:
        """Return embeddings of shape (batch, n_projected)."""
        means = [frames.mean(1) for frames in states]  # all else is linear, so this can come first
        if self.layer_weights is None:
            return self.projector(means[0])
        return self.projector(torch.stack(means, 2) @ self.layer_weights.softmax(0))


class SLS(nn.Module):
    """Sensitive layer selection: a gated sum of the layers, read as an image of a fixed size."""

    def __init__(self, width: int, n_frames: int) -> None:
        super().__init__()
        self.fc0, self.first_bn = nn.Linear(width, 1), nn.BatchNorm2d(1)
        self.fc1 = nn.Linear((n_frames // _SLS_POOL) * (width // _SLS_POOL), _SLS_UNITS)
        self.out_layer = nn.Sequential(nn.Linear(_SLS_UNITS, 2), nn.SELU())

    def mix(self, *states: Tensor) -> Tensor:
        """Return the gated sum, of shape (batch, n_frames, width)."""
        gated = (self.fc0(frames.mean(1, keepdim=True)).sigmoid() * frames for frames in states)
        return reduce(torch.add, gated)

    def embed(self, *states: Tensor) -> Tensor:
        """Return embeddings of shape (batch, 1024)."""
        image = F.selu(self.first_bn(self.mix(*states)[:, None]))
        return F.selu(self.fc1(F.max_pool2d(image, _SLS_POOL).flatten(1)))
