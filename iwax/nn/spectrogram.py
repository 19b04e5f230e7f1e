"""Mel spectrograms, and the three networks of Lim, Chae and Lee (2022) that read them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwax._utils import import_extra
from iwax.audio import SAMPLE_RATE

ARCHITECTURES = ("cnn", "cnn_lstm", "cnn_lstm_perm")


class MelImage(nn.Module):
    """Waveforms to images of shape (batch, n_mels, n_times), from 0 (silence) to 1 (the peak)."""

    def __init__(self, n_mels: int, n_fft: int, hop_length: int, top_db: float) -> None:
        super().__init__()
        self.top_db = top_db
        self.mel = import_extra("torchaudio.transforms", "A mel spectrogram").MelSpectrogram(
            SAMPLE_RATE,
            n_fft,
            hop_length=hop_length,
            n_mels=n_mels,
            power=1,
            norm="slaney",
            mel_scale="slaney",
        )

    def extra_repr(self) -> str:
        """Return the settings that the weights do not show."""
        return f"top_db={self.top_db}, n_fft={self.mel.n_fft}, hop_length={self.mel.hop_length}"

    def forward(self, waveforms: Tensor) -> Tensor:
        """Return decibels below each clip's peak, mapped to [0, 1]."""
        with torch.autocast(waveforms.device.type, enabled=False):
            magnitudes = self.mel(waveforms)
            peaks = magnitudes.amax((1, 2), keepdim=True).clamp(min=1e-30)
            return (1 + 20 / self.top_db * (magnitudes / peaks).log10()).clamp(min=0)


class Branch(nn.Module):
    """A convolution, ReLU and pooling, then perhaps an LSTM along the image's last axis."""

    def __init__(
        self, shape: tuple[int, int], n_filters: int, n_units: int, pool_stride: int, bias: bool
    ) -> None:
        super().__init__()
        height, width = ((size - 4) // pool_stride + 1 for size in shape)
        self.pool_stride = pool_stride
        self.conv = nn.Conv2d(1, n_filters, 3, bias=bias)
        self.lstm = (
            nn.LSTM(n_filters * height, n_units, bias=bias, batch_first=True) if n_units else None
        )
        self.n_outputs = width * (n_units or n_filters * height)

    def convolve(self, images: Tensor) -> Tensor:
        """Return the filters' outputs, channels last in memory, where pooling is fastest."""
        return self.conv(images[..., None].contiguous().permute(0, 3, 1, 2))

    def pool(self, filtered: Tensor) -> Tensor:
        """Return the sequence of shape (batch, steps, features) that the filters' outputs give."""
        return F.max_pool2d(filtered, 2, self.pool_stride).relu().permute(0, 3, 2, 1).flatten(2)

    def forward(self, images: Tensor) -> Tensor:
        """Return every step's outputs, flattened."""
        sequence = self.pool(self.convolve(images))
        return (sequence if self.lstm is None else self.lstm(sequence)[0]).flatten(1)


class SpectrogramNetwork(nn.Module):
    """Images of shape (batch, n_mels, n_times) to two logits."""

    def __init__(
        self,
        architecture: str,
        shape: tuple[int, int],
        *,
        n_filters: int = 8,
        lstm_units: int = 64,
        dense_units: int = 256,
        pool_stride: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        shapes = [shape, (shape[1], shape[0])] if architecture == "cnn_lstm_perm" else [shape]
        n_units = 0 if architecture == "cnn" else lstm_units
        branches = [Branch(size, n_filters, n_units, pool_stride, bias) for size in shapes]
        self.branches = nn.ModuleList(branches)
        self.dense = nn.Linear(sum(branch.n_outputs for branch in branches), dense_units, bias=bias)
        self.output = nn.Linear(dense_units, 2, bias=bias)

    def embed(self, images: Tensor) -> Tensor:
        """Return the dense layer's output, before ReLU. A second branch reads the transpose."""
        views = zip(self.branches, (images, images.mT), strict=False)
        return self.dense(torch.cat([branch(view) for branch, view in views], 1))

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits."""
        return self.output(self.embed(images).relu())


class Centred(nn.Module):
    """Trains a network with each wide layer's input centred on its mean in the first batch.

    Those inputs are all positive, so Adam's first steps would push every unit the same way and
    silence most. The means fold into the biases afterwards, which leaves the plain network.
    """

    started: Tensor

    def __init__(self, network: SpectrogramNetwork) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("started", torch.tensor(0))
        self._layers: list[tuple[Any, Tensor, Tensor, Any]] = []
        for layer in network.modules():
            own = {name.removesuffix("_ih_l0"): p for name, p in layer.named_parameters("", False)}
            if "bias" in own and layer is not network.output:
                layer.register_buffer("centre", torch.zeros(own["weight"].shape[1]))
                hook = layer.register_forward_pre_hook(self._subtract)
                self._layers.append((layer, own["weight"], own["bias"], hook))

    def forward(self, images: Tensor) -> Tensor:
        """Return the network's logits."""
        logits = self.network(images)
        self.started.fill_(1)
        return logits

    @torch.no_grad()
    def finish(self) -> SpectrogramNetwork:
        """Return the plain network that computes the same."""
        for layer, weight, bias, hook in self._layers:
            bias -= weight.reshape(*weight.shape[:2], -1).sum(2) @ layer.centre
            hook.remove()
            del layer.centre
        return self.network

    def _subtract(self, layer: Any, inputs: tuple[Tensor]) -> Tensor:
        if not self.started:
            layer.centre.copy_(inputs[0].detach().reshape(-1, len(layer.centre)).mean(0))
        return inputs[0] - layer.centre
