"""ECAPA-TDNN on a learnt mix of WavLM's layers, under UniSpeech's tensor names."""

from collections import OrderedDict
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwax.nn.pooling import AttentivePooling

VARIANTS = ("unispeech", "wespeaker")
BLOCK_PARTS = ("Conv1dReluBn1", "Res2Conv1dReluBn", "Conv1dReluBn2", "SE_Connect")
_CHANNELS, _N_GROUPS = 512, 8


def _unit(before: int, kernel: int) -> nn.Module:
    conv = nn.Conv1d(before, _CHANNELS, kernel, padding=kernel // 2)
    return nn.Sequential(OrderedDict(conv=conv, relu=nn.ReLU(), bn=nn.BatchNorm1d(_CHANNELS)))


class _Res2(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        width, groups = _CHANNELS // _N_GROUPS, range(_N_GROUPS - 1)
        self.convs = nn.ModuleList(
            nn.Conv1d(width, width, 3, 1, dilation, dilation) for _ in groups
        )
        self.bns = nn.ModuleList(nn.BatchNorm1d(width) for _ in groups)

    def forward(self, frames: Tensor) -> Tensor:
        *groups, last = frames.chunk(_N_GROUPS, 1)
        outputs: list[Tensor] = []
        for group, conv, norm in zip(groups, self.convs, self.bns, strict=True):
            outputs.append(norm(conv(group + outputs[-1] if outputs else group).relu()))
        return torch.cat([*outputs, last], 1)


class _SqueezeExcite(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(_CHANNELS, 128), nn.Linear(128, _CHANNELS)

    def forward(self, frames: Tensor) -> Tensor:
        return frames * self.linear2(self.linear1(frames.mean(2)).relu()).sigmoid()[:, :, None]


def _block(dilation: int) -> nn.Module:
    parts = [_unit(_CHANNELS, 1), _Res2(dilation), _unit(_CHANNELS, 1), _SqueezeExcite()]
    return nn.Sequential(OrderedDict(zip(BLOCK_PARTS, parts, strict=True)))


class ECAPA(nn.Module):
    """States of shape (batch, n_states, n_frames, width) to embeddings."""

    def __init__(self, n_states: int, width: int, variant: str) -> None:
        super().__init__()
        self.is_unispeech = variant == "unispeech"
        self.feature_weight = nn.Parameter(torch.zeros(n_states))
        self.layer1 = _unit(width, 5)
        self.layer2, self.layer3, self.layer4 = map(_block, (2, 3, 4))
        self.conv = nn.Conv1d(3 * _CHANNELS, 3 * _CHANNELS, 1)
        self.pooling = AttentivePooling(
            3 * _CHANNELS,
            global_context=not self.is_unispeech,
            floor=1e-9 if self.is_unispeech else 1e-7,
        )
        self.bn = nn.BatchNorm1d(6 * _CHANNELS)
        self.linear = nn.Linear(6 * _CHANNELS, 256 if self.is_unispeech else 192)

    def forward(self, states: Tensor) -> Tensor:
        """Return embeddings of shape (batch, 256), or 192 wide in WeSpeaker's variant."""
        frames = torch.einsum("s,bstw->bwt", self.feature_weight.softmax(0), states).float()
        if self.is_unispeech:
            frames = F.instance_norm(frames + 1e-6)
        else:
            frames = frames - frames.mean(2, keepdim=True)
        outputs = [self.layer1(frames)]
        for block in (self.layer2, self.layer3, self.layer4):
            outputs.append(outputs[-1] + block(outputs[-1]))
        return self.linear(self.bn(self.pooling(self.conv(torch.cat(outputs[1:], 1)).relu())))


class WavLMECAPA(nn.Module):
    """Waveforms of shape (batch, n_samples) to embeddings. The backbone never has dropout."""

    def __init__(self, network: Any, variant: str) -> None:
        super().__init__()
        self.network = network
        self.head = ECAPA(network.config.num_hidden_layers + 1, network.config.hidden_size, variant)
        self.n_outputs = self.head.linear.out_features

    def train(self, mode: bool = True) -> Self:
        """Switch the head's mode."""
        super().train(mode)
        self.network.eval()
        return self

    def forward(self, waveforms: Tensor) -> Tensor:
        """Embed each layer's input and the encoder's output."""
        outputs = self.network(
            F.layer_norm(waveforms, waveforms.shape[1:]), output_hidden_states=True
        )
        return self.head(torch.stack([*outputs.hidden_states[:-1], outputs.last_hidden_state], 1))
