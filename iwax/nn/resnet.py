"""WeSpeaker's ResNet34 and ResNet293, under its tensor names."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from iwax._utils import import_extra
from iwax.nn.pooling import AttentivePooling, StatisticsPooling

DEPTHS = {"resnet34": (3, 4, 6, 3), "resnet293": (10, 20, 64, 3)}
POOLINGS = ("statistics", "attentive", "attentive_global")
_N_MELS = 80


def filterbank(waveforms: Tensor, *, dither: bool = False) -> Tensor:
    """Return Kaldi's log mel energies less their means, of shape (batch, n_frames, 80)."""
    fbank = import_extra("torchaudio.compliance.kaldi", "A ResNet embedder").fbank
    options = {"num_mel_bins": _N_MELS, "window_type": "hamming", "dither": float(dither)}
    with torch.autocast(waveforms.device.type, enabled=False):
        energies = torch.stack([fbank(clip[None] * 2**15, **options) for clip in waveforms])
    return energies - energies.mean(1, keepdim=True)


class _Block(nn.Module):
    def __init__(self, before: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        layers = [(before, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            layers = [(before, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
        self.depth, self.after = len(layers), layers[-1][1]
        for number, layer in enumerate(layers, start=1):
            self.add_module(f"conv{number}", _convolution(*layer))
            self.add_module(f"bn{number}", nn.BatchNorm2d(layer[1]))
        self.shortcut = nn.Sequential()
        if stride > 1 or before != self.after:
            self.shortcut.append(_convolution(before, self.after, 1, stride))
            self.shortcut.append(nn.BatchNorm2d(self.after))

    def forward(self, image: Tensor) -> Tensor:
        change = image
        for number in range(1, self.depth + 1):
            change = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(change))
            change = (change if number < self.depth else change.add_(self.shortcut(image))).relu_()
        return change


class SpeakerResNet(nn.Module):
    """Waveforms of shape (batch, n_samples) to embeddings of shape (batch, 256)."""

    n_outputs = 256

    def __init__(self, architecture: str, pooling: str) -> None:
        super().__init__()
        self.conv1, self.bn1 = _convolution(1, 32, 3, 1), nn.BatchNorm2d(32)
        channels = 32
        for stage, n_blocks in enumerate(DEPTHS[architecture]):
            blocks = nn.Sequential()
            for number in range(n_blocks):
                stride = 2 if stage and not number else 1
                block = _Block(channels, 32 * 2**stage, stride, architecture == "resnet293")
                blocks.append(block)
                channels = block.after
            self.add_module(f"layer{stage + 1}", blocks)
        channels *= _N_MELS // 8
        self.pool = (
            StatisticsPooling()
            if pooling == "statistics"
            else AttentivePooling(channels, global_context=pooling == "attentive_global")
        )
        self.seg_1 = nn.Linear(2 * channels, self.n_outputs)

    def forward(self, waveforms: Tensor) -> Tensor:
        """Return the embeddings. Training adds dither."""
        return self.embed(filterbank(waveforms, dither=self.training))

    def embed(self, energies: Tensor) -> Tensor:
        """Return the embeddings of filter bank energies."""
        image = energies.mT[..., None].contiguous().permute(0, 3, 1, 2)  # channels last
        image = self.bn1(self.conv1(image)).relu_()
        for stage in range(1, 5):
            image = getattr(self, f"layer{stage}")(image)
        return self.seg_1(self.pool(image.flatten(1, 2)))

    def fold_norms(self) -> None:
        """Fold each batch norm into the convolution before it, for inference alone."""
        for parent in list(self.modules()):
            parent_children = list(parent.named_children())
            for (name, conv), (norm_name, norm) in pairwise(parent_children):
                if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                    fused = fuse_conv_bn_eval(conv, norm)
                    fused.weight.data = fused.weight.contiguous(memory_format=torch.channels_last)
                    parent.add_module(name, fused)
                    parent.add_module(norm_name, nn.Identity())


def _convolution(before: int, after: int, kernel: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
