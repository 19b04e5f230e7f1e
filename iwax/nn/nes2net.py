"""Nes2Net-X, the nested Res2Net back-end. Attribute names follow the published checkpoints."""

import torch
from torch import Tensor, nn

_N_GROUPS = 8  # at both levels of the nesting
_DILATION = 2


class _Res2NetBlock(nn.Module):
    """Each group of channels joins a stack, and every step convolves the whole stack again."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow, steps = width // _N_GROUPS, range(_N_GROUPS - 1)
        self.conv1, self.bn1 = nn.Conv1d(width, width, 1), nn.BatchNorm1d(width)
        self.convs = nn.ModuleList(
            nn.Conv2d(narrow, narrow, (3, 1), dilation=(_DILATION, 1), padding=(_DILATION, 0))
            for _ in steps
        )
        self.bns = nn.ModuleList(nn.BatchNorm2d(narrow) for _ in steps)
        self.weighted_sum = nn.ParameterList(torch.ones(1, 1, 1, step + 2) for step in steps)
        self.conv3, self.bn3 = nn.Conv1d(width, width, 1), nn.BatchNorm1d(width)
        self.se = nn.Sequential(
            nn.AdaptiveAvgPool1d(1),
            nn.Conv1d(width, width, 1),
            nn.ReLU(),
            nn.Conv1d(width, width, 1),
            nn.Sigmoid(),
        )

    def forward(self, inputs: Tensor) -> Tensor:
        *groups, last = self.bn1(self.conv1(inputs).relu()).chunk(_N_GROUPS, 1)
        stack, sums = last[..., None], []
        steps = zip(groups, self.convs, self.bns, self.weighted_sum, strict=True)
        for group, conv, norm, weights in steps:
            stack = norm(conv(torch.cat([stack, group[..., None]], 3)).relu())
            sums.append((stack * weights).sum(3))
        change = self.bn3(self.conv3(torch.cat([*sums, last], 1)).relu())
        return inputs + change * self.se(change)


class Nes2NetX(nn.Module):
    """From any number of frames to an embedding, which ``out_layer`` turns into two logits."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow, steps = width // _N_GROUPS, range(_N_GROUPS - 1)
        self.Build_in_Res2Nets = nn.ModuleList(_Res2NetBlock(narrow) for _ in steps)
        self.bns = nn.ModuleList(nn.BatchNorm1d(narrow) for _ in steps)
        self.bn, self.out_layer = nn.BatchNorm1d(width), nn.Linear(width, 2)

    def embed(self, frames: Tensor) -> Tensor:
        """Return embeddings of shape (batch, width), for frames (batch, n_frames, width)."""
        *groups, last = frames.mT.chunk(_N_GROUPS, 1)
        outputs: list[Tensor] = []
        for group, block, norm in zip(groups, self.Build_in_Res2Nets, self.bns, strict=True):
            outputs.append(norm(block(group + outputs[-1] if outputs else group).relu()))
        return self.bn(torch.cat([*outputs, last], 1)).relu().mean(2)
