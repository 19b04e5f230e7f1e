"""AASIST's encoders, each on the one graph back-end."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwax.audio import SAMPLE_RATE
from iwax.audio.filter import sinc_kernel
from iwax.nn.graph import GraphBackend
from iwax.nn.weights import rebuild

_CHANNELS = (1, 32, 32, 64, 64, 64, 64)
_LIGHT_CHANNELS = (1, 32, 32, 24, 24, 24, 24)
_IWAX_CHANNELS_PER_NODE = 81  # its encoder pools the channels by 3, four times


class _ResidualBlock(nn.Module):
    def __init__(
        self, channels: tuple[int, int], kernel: tuple[int, int], pool: tuple[int, int] | None
    ) -> None:
        super().__init__()
        before, after = channels
        self.pool = pool
        if before > 1:  # AASIST never applies it, but every checkpoint has it
            self.bn1 = nn.BatchNorm2d(before)
        along_three = (kernel[0] - 2, kernel[1] - 2)
        self.conv1 = nn.Conv2d(before, after, kernel, padding=1)
        self.bn2 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, kernel, padding=along_three)
        skip_kernel = (1 + 2 * along_three[0], 1 + 2 * along_three[1])
        self.conv_downsample = (
            nn.Identity()
            if before == after
            else nn.Conv2d(before, after, skip_kernel, padding=along_three)
        )

    def forward(self, image: Tensor) -> Tensor:
        change = self.conv2(F.selu(self.bn2(self.conv1(self._activate(image))), inplace=True))
        image = change.add_(self.conv_downsample(image))
        return F.max_pool2d(image, self.pool) if self.pool else image

    def _activate(self, image: Tensor) -> Tensor:
        return image


class _PreActivatedBlock(_ResidualBlock):
    def _activate(self, image: Tensor) -> Tensor:
        return F.selu(self.bn1(image)) if hasattr(self, "bn1") else image


def _encoder(
    channels: tuple[int, ...],
    kernel: tuple[int, int],
    pools: list[tuple[int, int] | None],
    block: type[_ResidualBlock] = _ResidualBlock,
) -> nn.Sequential:
    blocks = map(block, pairwise(channels), [kernel] * len(pools), pools)
    return _channels_last(nn.Sequential(*map(nn.Sequential, blocks)))


def _channels_last(module: Any) -> Any:
    """Keep every activation in the layout that convolutions are fastest on."""
    return module.to(memory_format=torch.channels_last)


def _peaks(image: Tensor) -> tuple[Tensor, Tensor]:
    magnitude = image.abs()
    return magnitude.amax(3), magnitude.amax(2)


class RawAASIST(GraphBackend):
    """AASIST or AASIST-L, on waveforms of shape (batch, 64600) that are not standardised."""

    filters: Tensor

    def __init__(self, *, light: bool = False) -> None:
        channels = _LIGHT_CHANNELS if light else _CHANNELS
        # 70 filters, pooled by 3, leave 23 spectral nodes.
        super().__init__(23, channels[-1], (0.4, 0.5, 0.7) if light else (0.5, 0.7, 0.5))
        mel_spaced = np.geomspace(700, 700 + SAMPLE_RATE / 2, 71) - 700
        bank = [sinc_kernel(*band, np.hamming(129), SAMPLE_RATE) for band in pairwise(mel_spaced)]
        self.register_buffer(
            "filters", torch.from_numpy(np.array(bank, np.float32))[:, None], persistent=False
        )
        self.first_bn = nn.BatchNorm2d(1)
        self.encoder = _encoder(channels, (2, 3), [(1, 3)] * 6)

    def nodes(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the peaks of the encoded filter bank's output along each axis."""
        image = F.max_pool2d(F.conv1d(inputs[:, None], self.filters).abs()[:, None], 3)
        return _peaks(self.encoder(F.selu(self.first_bn(image))))


class IWAXAASIST(GraphBackend):
    """iWAX's back-end, which reads frames of shape (batch, n_frames, width) as one image."""

    def __init__(self, width: int) -> None:
        super().__init__(max(1, width // _IWAX_CHANNELS_PER_NODE), 64, (0.5, 0.7, 0.5))
        self.encoder = _encoder(_CHANNELS, (3, 2), [None, (3, 2), None, (3, 2), (3, 2), (3, 2)])

    def nodes(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the peaks of the encoded frames along each axis."""
        inputs = F.pad(inputs, (0, max(0, _IWAX_CHANNELS_PER_NODE - inputs.shape[2])))
        return _peaks(self.encoder(inputs.mT.contiguous()[:, None]))


class ProjectedAASIST(GraphBackend):
    """The back-end of Tak et al., which first projects the frames to 128 channels."""

    _block = _ResidualBlock

    def __init__(self, width: int) -> None:
        super().__init__(42, 64, (0.5, 0.5, 0.5))  # 128 channels, pooled by 3, leave 42 nodes
        self.LL = nn.Linear(width, 128)
        self.first_bn, self.first_bn1 = nn.BatchNorm2d(1), nn.BatchNorm2d(64)
        self.encoder = _encoder(_CHANNELS, (2, 3), [None] * 6, self._block)
        self.attention = nn.Sequential(
            nn.Conv2d(64, 128, 1), nn.SELU(), nn.BatchNorm2d(128), nn.Conv2d(128, 64, 1)
        )

    def nodes(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return attention-weighted sums of the encoded frames along each axis."""
        image = F.selu(self.first_bn(F.max_pool2d(self._project(inputs).mT[:, None], 3)))
        image = F.selu(self.first_bn1(self.encoder(image)))
        logits = self.attention(image)
        return (image * logits.softmax(3)).sum(3), (image * logits.softmax(2)).sum(2)

    def _project(self, frames: Tensor) -> Tensor:
        return self.LL(frames)


class SpectraAASIST(ProjectedAASIST):
    """Spectra-AASIST's back-end, with a deeper projection, learnt positions and four branches."""

    branches = "1234"
    stacks_with_selu = False
    _block = _PreActivatedBlock

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.second_projection = nn.Linear(128, 128)
        self.pos_T = nn.Parameter(torch.randn(1, 400, 128))

    def _project(self, frames: Tensor) -> Tensor:
        projected = self.second_projection(F.selu(self.LL(frames)))
        return (projected + self.pos_T[:, : frames.shape[1]]).abs()


ENCODERS = {"iwax": IWAXAASIST, "projected": ProjectedAASIST}


def _build_aasist(weights: Mapping[str, Tensor], width: int | None = None) -> GraphBackend:
    """Build the variant that these weights are of. ``width`` is that of a front-end's frames."""
    if width is None:
        return RawAASIST(light=weights["pos_S"].shape[-1] == _LIGHT_CHANNELS[-1])
    return ENCODERS["projected" if "LL.weight" in weights else "iwax"](width)


def restore_aasist(
    weights: Mapping[str, Tensor], width: int | None = None, *, copy: bool = True
) -> GraphBackend:
    """Rebuild that variant with its weights, in eval mode."""
    network = rebuild(lambda: _build_aasist(weights, width), weights, copy=copy)
    _channels_last(network.encoder)
    return network
