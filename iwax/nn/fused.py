"""A fast inference pass over the weights of a ``Wav2Vec2Model`` or ``HubertModel``.

Activations stay (batch, time, channels) from the first convolution to the last layer, so
nothing is transposed around a layer norm.
"""

import copy
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedConfig

from iwax.audio import WINDOW_SAMPLES
from iwax.nn.backbone import is_pre_norm, measure, run_layers
from iwax.nn.frontend import OUTPUT, Forward, Layer, StatesForward
from iwax.nn.norms import Norm
from iwax.nn.replay import Replayed

_TYPICAL_ROWS = 201  # oneDNN lays weights out for a number of rows: here, one window's frames


def supports(config: PreTrainedConfig) -> bool:
    """Tell whether the fused pass computes what an unedited model of this architecture does."""
    is_plain_hubert = (
        config.model_type == "hubert"
        and config.feat_proj_layer_norm
        and not config.conv_pos_batch_norm
    )
    return (
        (config.model_type == "wav2vec2" or is_plain_hubert)
        and config.hidden_act == config.feat_extract_activation == "gelu"
        and getattr(config, "adapter_attn_dim", None) is None
    )


def inference_pass(
    network: Any, dtype: torch.dtype, prompts: nn.Module | None = None
) -> StatesForward:
    """Return the fused form of :meth:`FrontEnd.forward`, for float32 audio of any length."""
    fused = _Fused(network, dtype, len(network.encoder.layers), prompts)
    replayed = cache(lambda layers: Replayed(partial(fused, layers=layers), network.device))

    def run(windows: Tensor, layers: Sequence[Layer]) -> list[Tensor]:
        if windows.shape[1] != WINDOW_SAMPLES:  # a graph for every length would fill a GPU
            return fused(windows, layers)
        return replayed(tuple(layers))(windows)

    return run


def frozen_stem(network: Any, dtype: torch.dtype, n_layers: int) -> Forward:
    """Return the fused pass from float32 windows to the output of the first ``n_layers``."""
    fused = _Fused(network, dtype, n_layers)
    return lambda windows: fused(windows, [n_layers])[0]


class _Fused:
    def __init__(
        self, network: Any, dtype: torch.dtype, n_layers: int, prompts: nn.Module | None = None
    ) -> None:
        pre_norm = is_pre_norm(network)
        self.stem = _stem_steps(network, dtype)
        self.final_norm = Norm(network.encoder.layer_norm, dtype) if pre_norm else None
        self.prompts = None if prompts is None else copy.deepcopy(prompts).eval()
        self.layers: list[_Layer] = []
        self.deferred_biases: list[Tensor | None] = [None]  # after each number of layers
        for layer in network.encoder.layers[:n_layers]:
            # Prompts replace part of the residual stream, so no bias may be pending there.
            fused = _Layer(layer, dtype, pre_norm, self.deferred_biases[-1], defers=prompts is None)
            self.layers.append(fused)
            self.deferred_biases.append(fused.deferred_bias)

    def __call__(self, windows: Tensor, layers: Sequence[Layer] = (OUTPUT,)) -> list[Tensor]:
        hidden = windows
        for step in self.stem:
            hidden = step(hidden)
        prompts = None if self.prompts is None else self.prompts(len(hidden))
        wanted: dict[Layer, list[Tensor]] = {
            layer: [] for layer in layers if isinstance(layer, str)
        }
        steps = [partial(step, wanted.get(f"ff{k}")) for k, step in enumerate(self.layers, 1)]
        states = run_layers(
            hidden.contiguous(), steps, self.final_norm, layers, prompts, self._snapshot
        )
        states |= {layer: values[:, -hidden.shape[1] :] for layer, (values,) in wanted.items()}
        return [states[layer] for layer in layers]

    def _snapshot(self, n_layers: int, hidden: Tensor) -> Tensor:
        bias = self.deferred_biases[n_layers]
        if bias is not None:
            return hidden + bias.to(hidden.dtype)
        return hidden if n_layers == len(self.layers) else hidden.clone()


def _stem_steps(network: Any, dtype: torch.dtype) -> list[Forward]:
    first, *others = network.feature_extractor.conv_layers
    encoder, projection = network.encoder, network.feature_projection
    steps: list[Forward] = [
        _FirstConvolution(first, dtype),
        *(_Convolution(layer, dtype) for layer in others),
        Norm(projection.layer_norm, dtype),
        _Linear.of([projection.projection], dtype),
        _AddPosition(encoder.pos_conv_embed.conv, dtype, measure(network).n_frames),
    ]
    return steps if is_pre_norm(network) else [*steps, Norm(encoder.layer_norm, dtype)]


class _Linear:
    """A linear layer, perhaps with GELU after it, in one kernel."""

    def __init__(self, weight: Tensor, bias: Any, dtype: torch.dtype, gelu: bool = False) -> None:
        self.weight, self.gelu = weight.to(dtype).contiguous(), gelu
        self.bias: Any = None if bias is None else bias.to(dtype)
        # CUDA's fused GELU is the tanh form, whose error only half precision hides.
        self.fuses_gelu = gelu and dtype != torch.float32 and _works(_addmm_gelu)
        # F.linear goes to MKL, which runs at half of oneDNN's speed on AMD processors.
        self.onednn = self.weight.is_cpu and dtype == torch.float32 and _works(_onednn_gelu)
        if self.onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_ROWS)

    @classmethod
    def of(cls, layers: list[Any], dtype: torch.dtype, *, gelu: bool = False) -> Self:
        """Join layers that read the same input."""
        weight = torch.cat([layer.weight for layer in layers]) if layers[1:] else layers[0].weight
        return cls(weight, torch.cat([layer.bias for layer in layers]), dtype, gelu)

    def __call__(self, hidden: Tensor) -> Tensor:
        if self.onednn:
            activation: Any = ("gelu", [], "none") if self.gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(hidden, self.weight, self.bias, *activation)
        if self.fuses_gelu:
            rows = _addmm_gelu(hidden.flatten(0, 1), self.weight, self.bias)
            return rows.unflatten(0, hidden.shape[:2])
        hidden = F.linear(hidden, self.weight, self.bias)
        return _gelu_(hidden) if self.gelu else hidden

    def accumulate(self, total: Tensor, hidden: Tensor) -> None:
        """Add the product, without a bias, to a contiguous tensor."""
        if self.onednn:
            total.add_(self(hidden))
        else:
            total.flatten(0, 1).addmm_(hidden.flatten(0, 1), self.weight.T)


class _FirstConvolution:
    """The convolution of the waveform, as a matrix product over its overlapping patches.

    Its output is the largest in the network. The norm folds into the few samples of a patch, so
    that output is written only once.
    """

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        conv, norm = layer.conv, layer.layer_norm
        self.dtype, self.stride = dtype, conv.stride[0]
        self.padding = 8 - conv.kernel_size[0] % 8  # tensor cores want multiples of 8
        self.weight = F.pad(conv.weight[:, 0], (0, self.padding))
        self.norm = Norm(norm, dtype)
        self.normalizes_over_time = isinstance(norm, torch.nn.GroupNorm)
        if not self.normalizes_over_time:
            affine = self.weight.double().cpu()
            affine[:, -1] = 0 if conv.bias is None else conv.bias
            # In an orthogonal basis, the variance over channels is a short vector's mean square.
            basis, coordinates = torch.linalg.qr(affine - affine.mean(0))
            scale = math.sqrt(len(basis) / len(coordinates))
            coordinates = (coordinates / scale).to(self.weight)
            self.to_basis = F.pad(coordinates[:, :-1], (0, 1)), coordinates[:, -1].contiguous()
            weight = scale * basis.to(self.weight) * norm.weight[:, None]
            self.from_basis = _Linear(weight, norm.bias, dtype, gelu=True)

    def __call__(self, windows: Tensor) -> Tensor:
        patches = F.pad(windows, (0, self.padding)).unfold(1, self.weight.shape[1], self.stride)
        if not self.normalizes_over_time:
            short = F.linear(patches.contiguous(), *self.to_basis)
            # F.rms_norm gives each of these tiny rows a block of threads, and is far slower.
            mean_square = torch.linalg.vector_norm(short, dim=2, keepdim=True) ** 2 / short.shape[2]
            return self.from_basis(short.mul_((mean_square + self.norm.eps).rsqrt()).to(self.dtype))
        # A channel's variance follows from the patches' covariance, so the norm folds into the
        # weights. It takes float64: on a narrow band, the sum nearly cancels.
        patches, weight = patches.double(), self.weight.double().T
        patches = patches - patches.mean(1, keepdim=True)
        covariance = patches.mT @ patches / patches.shape[1]
        variance = (covariance @ weight * weight).sum(1, keepdim=True)
        weight = weight * self.norm.weight * (variance + self.norm.eps).rsqrt()
        return _gelu_(torch.baddbmm(self.norm.bias, patches.to(self.dtype), weight.to(self.dtype)))


class _Convolution:
    """A 1-D convolution as a channels-last 2-D one, which reads the activations in place."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        conv = layer.conv
        self.weight = conv.weight[:, :, None].to(dtype, memory_format=torch.channels_last)
        self.bias = None if conv.bias is None else conv.bias.to(dtype)
        self.stride = (1, conv.stride[0])
        self.finish: Forward = _gelu_
        if hasattr(layer, "layer_norm"):  # cuDNN would add the bias in a pass of its own
            self.finish = Norm(layer.layer_norm, dtype, offset=self.bias, gelu=True)
            self.bias = None

    def __call__(self, hidden: Tensor) -> Tensor:
        image = F.conv2d(hidden[:, None].permute(0, 3, 1, 2), self.weight, self.bias, self.stride)
        return self.finish(image.permute(0, 2, 3, 1)[:, 0])


class _AddPosition:
    """The long grouped position convolution, as a product of spectra.

    The transforms are matrix products too, since FFTs of this length have no half precision.
    They are made for one window's frames. Longer input goes through in overlapping blocks of that
    size (overlap-save).
    """

    def __init__(self, conv: Any, dtype: torch.dtype, n_frames: int) -> None:
        weight = conv.weight.float()  # folds the weight norm
        self.groups, self.bias, taps = conv.groups, conv.bias.to(dtype), weight.shape[-1]
        self.taps = taps
        self.block_frames = n_frames = max(n_frames, 3 * taps // 2)
        # The circular convolution may wrap only into the zero padding.
        self.n_bins = 8 * math.ceil((n_frames + taps // 2 + 2) / 16)
        size = 2 * (self.n_bins - 1)

        def waves(start: int, stop: int) -> Tensor:
            """Return the cosine and sine of each bin, of shape (n_bins, 2, stop - start)."""
            turns = torch.outer(torch.arange(self.n_bins), torch.arange(start, stop)) % size
            angles = turns.double() * (2 * math.pi / size)
            return torch.stack([angles.cos(), angles.sin()], 1).to(weight)

        analysis = waves(0, n_frames + -n_frames % 8) / math.sqrt(size)
        synthesis = analysis[..., :n_frames].clone()
        synthesis[1:-1] *= 2  # these bins also stand for their mirror images
        self.analysis = analysis.flatten(0, 1).to(dtype)
        self.synthesis = synthesis.flatten(0, 1).T.to(dtype).contiguous()

        by_group = weight.unflatten(0, (self.groups, -1))
        lags = waves(-(taps // 2), taps - taps // 2)
        real, imaginary = torch.einsum("fpk,goik->pfgio", lags, by_group).to(dtype)
        rows = [torch.cat([real, -imaginary], -1), torch.cat([imaginary, real], -1)]
        self.spectrum = torch.cat(rows, -2).flatten(0, 1)

    def __call__(self, hidden: Tensor) -> Tensor:
        batch, n_frames, channels = hidden.shape
        if n_frames <= self.block_frames:
            positions = self._convolve(hidden)
        else:
            step, before = self.block_frames - self.taps, self.taps // 2
            padded = F.pad(hidden, (0, 0, before, self.taps - before + -n_frames % step))
            blocks = padded.unfold(1, self.block_frames, step).mT.flatten(0, 1)
            positions = self._convolve(blocks)[:, before : before + step]
            positions = positions.reshape(batch, -1, channels)
        return _gelu_(positions[:, :n_frames].contiguous()).add_(hidden)

    def _convolve(self, hidden: Tensor) -> Tensor:
        """Return a whole block of frames, from at most as many."""
        batch, n_frames, channels = hidden.shape
        padded = F.pad(hidden, (0, 0, 0, self.analysis.shape[1] - n_frames))
        bins = torch.bmm(self.analysis.expand(batch, -1, -1), padded)
        bins = bins.view(batch, self.n_bins, 2, self.groups, -1).permute(1, 3, 0, 2, 4)
        bins = torch.bmm(bins.reshape(len(self.spectrum), batch, -1), self.spectrum)
        bins = bins.view(self.n_bins, self.groups, batch, 2, -1).permute(2, 0, 3, 1, 4)
        synthesis = self.synthesis.expand(batch, -1, -1)
        return torch.baddbmm(self.bias, synthesis, bins.reshape(batch, -1, channels))


class _Layer:
    """A transformer layer whose output projections accumulate into the residual stream in place.

    Adding their biases would take a pass of its own, so each is deferred to the next layer norm,
    which adds it as it reads. A pre-norm stream never receives them, and so their sum is handed on.
    """

    def __init__(
        self, layer: Any, dtype: torch.dtype, pre_norm: bool, bias: Tensor | None, *, defers: bool
    ) -> None:
        attention, feed_forward = layer.attention, layer.feed_forward
        widen = _Linear.of([feed_forward.intermediate_dense], dtype, gelu=True)
        self.pre_norm = pre_norm
        self.blocks: list[tuple[Norm, Forward, _Linear]] = []
        halves: list[tuple[Any, Forward, Any]] = [
            (layer.layer_norm, _Attention(attention, dtype), attention.out_proj),
            (layer.final_layer_norm, widen, feed_forward.output_dense),
        ]
        for norm, body, last in halves:
            norm = Norm(norm, dtype, offset=bias if pre_norm else last.bias)
            self.blocks.append((norm, body, _Linear(last.weight, None, dtype)))
            if pre_norm:
                bias = last.bias if bias is None else bias + last.bias
        self.deferred_bias: Tensor | None = bias if defers else None
        self.added_bias: Tensor | None = None if defers else bias

    def __call__(self, feed_forward_record: list[Tensor] | None, hidden: Tensor) -> Tensor:
        for norm, body, product in self.blocks:
            inner = body(norm(hidden) if self.pre_norm else hidden)
            product.accumulate(hidden, inner)
            hidden = hidden if self.pre_norm else norm(hidden)
        if feed_forward_record is not None:
            feed_forward_record.append(inner)
        return hidden if self.added_bias is None else hidden.add_(self.added_bias)


class _Attention:
    def __init__(self, attention: Any, dtype: torch.dtype) -> None:
        self.n_heads = attention.num_heads
        self.project = _Linear.of([attention.q_proj, attention.k_proj, attention.v_proj], dtype)

    def __call__(self, hidden: Tensor) -> Tensor:
        heads = self.project(hidden).unflatten(-1, (3, self.n_heads, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _gelu_(hidden: Tensor) -> Tensor:
    return torch.ops.aten.gelu_(hidden)


def _addmm_gelu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._addmm_activation(bias, rows, weight.T, use_gelu=True)


def _onednn_gelu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    return torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "gelu", [], "none")


@cache
def _works(linear_gelu: Callable[[Tensor, Tensor, Tensor], Tensor]) -> bool:
    """Probe a private operator once: another build of torch may lack it, or have changed it."""
    weight = torch.linspace(-1, 1, 64, dtype=torch.float32, device="cpu").reshape(8, 8)
    rows, bias = weight[:2], weight[3]
    try:
        found = linear_gelu(rows, weight, bias)
        return torch.allclose(found, F.gelu(F.linear(rows, weight, bias)), atol=1e-3)
    except (AttributeError, RuntimeError, TypeError):
        return False
