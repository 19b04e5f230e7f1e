"""A fast inference pass over the weights of a ``Wav2Vec2Model`` or ``HubertModel``.

Activations stay (batch, time, channels) from the first convolution to the last layer, so
nothing is transposed around a layer norm.
"""

import copy
import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedConfig

from iwax.audio import WINDOW_SAMPLES
from iwax.nn.backbone import is_pre_norm, measure, run_layers
from iwax.nn.frontend import OUTPUT, Forward, Layer, StatesForward, float_type
from iwax.nn.norms import Norm
from iwax.nn.products import GroupedLinear, Int8Linear, Linear, fits_int8, gelu_
from iwax.nn.replay import Replayed

_N_STRETCHED = 4  # convolutions
_STRETCH_VALUES = 202 * 512  # frames times channels of the last of those, for each thread
_CHANNELS_WORTH_FIVE_PRODUCTS = 128

_Product = Linear | Int8Linear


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
        self.final_norm = Norm(network.encoder.layer_norm, float_type(dtype)) if pre_norm else None
        self.prompts = None if prompts is None else copy.deepcopy(prompts).eval()
        self.layers: list[_Layer] = []
        self.deferred_biases: list[Tensor | None] = [None]  # after each number of layers
        for layer in network.encoder.layers[:n_layers]:
            # Prompts replace part of the residual stream, so no bias may be pending there.
            fused = _Layer(layer, dtype, pre_norm, self.deferred_biases[-1], defers=prompts is None)
            self.layers.append(fused)
            self.deferred_biases.append(fused.deferred_bias)

    def __call__(self, windows: Tensor, layers: Sequence[Layer] = (OUTPUT,)) -> list[Tensor]:
        hidden = _in_turn(self.stem, windows)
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
    encoder, projection, floats = network.encoder, network.feature_projection, float_type(dtype)
    steps: list[Forward] = [
        _Convolutions(network.feature_extractor.conv_layers, dtype),
        Norm(projection.layer_norm, floats),
        Linear(projection.projection.weight, projection.projection.bias, floats),
        _AddPosition(encoder.pos_conv_embed.conv, floats, measure(network).n_frames),
    ]
    return steps if is_pre_norm(network) else [*steps, Norm(encoder.layer_norm, floats)]


def _linear(weight: Tensor, bias: Any, dtype: torch.dtype, *, gelu: bool = False) -> _Product:
    if dtype == torch.int8 and fits_int8(weight):
        return Int8Linear(weight, bias, gelu)
    return Linear(weight, bias, float_type(dtype), gelu)


class _Convolutions:
    """The strided convolutions, from the waveform to frames.

    On a CPU, the first few run on one stretch of the window at a time. Their outputs then stay in
    the processor's cache, and need no fresh memory from the system.
    """

    def __init__(self, layers: Any, dtype: torch.dtype) -> None:
        self.first = _FirstConvolution(layers[0], float_type(dtype))
        # The last two are 3% of the work, and the most sensitive to rounding.
        steps = [_Convolution(layer, dtype) for layer in layers[1:-2]]
        steps += [_Convolution(layer, float_type(dtype)) for layer in layers[1:][-2:]]
        self.early, self.late = steps[: _N_STRETCHED - 1], steps[_N_STRETCHED - 1 :]
        self.stretch_frames = _STRETCH_VALUES // layers[0].conv.out_channels
        self.width = self.hop = 1  # of the last early layer's frames, in the first layer's
        for layer in layers[1:_N_STRETCHED]:
            self.width += (layer.conv.kernel_size[0] - 1) * self.hop
            self.hop *= layer.conv.stride[0]

    def __call__(self, windows: Tensor) -> Tensor:
        patches, project = self.first(windows)
        n_patches = patches.shape[1]
        stretch = self.stretch_frames * self.hop * torch.get_num_threads()
        step = stretch if windows.is_cpu else n_patches
        parts = [
            _in_turn(self.early, project(patches[:, start : start + step + self.width - self.hop]))
            for start in range(0, n_patches - self.width + 1, step)
        ]
        return _in_turn(self.late, torch.cat(parts, 1) if parts[1:] else parts[0])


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
            self.from_basis = Linear(weight, norm.bias, dtype, gelu=True)

    def __call__(self, windows: Tensor) -> tuple[Tensor, Forward]:
        """Return normalised patches, and a function that turns any stretch of them into frames."""
        patches = F.pad(windows, (0, self.padding)).unfold(1, self.weight.shape[1], self.stride)
        if not self.normalizes_over_time:
            short = F.linear(patches.contiguous(), *self.to_basis)
            # F.rms_norm gives each of these tiny rows a block of threads, and is far slower.
            mean_square = torch.linalg.vector_norm(short, dim=2, keepdim=True) ** 2 / short.shape[2]
            return short.mul_((mean_square + self.norm.eps).rsqrt()).to(self.dtype), self.from_basis
        # A channel's variance follows from the patches' covariance, so the norm folds into the
        # weights. It takes float64: on a narrow band, the sum nearly cancels.
        patches, weight = patches.double(), self.weight.double().T
        patches = patches - patches.mean(1, keepdim=True)
        covariance = patches.mT @ patches / patches.shape[1]
        variance = (covariance @ weight * weight).sum(1, keepdim=True)
        weight = (weight * self.norm.weight * (variance + self.norm.eps).rsqrt()).to(self.dtype)
        patches = patches.to(self.dtype)
        if len(windows) == 1 and windows.is_cpu:
            return patches, Linear(weight[0].T, self.norm.bias, self.dtype, gelu=True)
        return patches, lambda stretch: gelu_(torch.baddbmm(self.norm.bias, stretch, weight))


class _Convolution:
    """A strided convolution and what follows it, in the form that is fastest on its device."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        weight, bias, (stride,) = layer.conv.weight, layer.conv.bias, layer.conv.stride
        self.finish: Forward = gelu_
        if hasattr(layer, "layer_norm"):  # cuDNN would add the bias in a pass of its own
            self.finish = Norm(layer.layer_norm, float_type(dtype), offset=bias, gelu=True)
            bias = None
        self.convolve: Forward
        if dtype == torch.int8 and fits_int8(weight):
            self.convolve = Int8Linear(weight, bias, stride=stride)
        elif weight.is_cpu and float_type(dtype) == torch.float32:
            if (weight.shape[2], stride) == (3, 2) and len(weight) >= _CHANNELS_WORTH_FIVE_PRODUCTS:
                self.convolve = _FiveProducts(weight, bias)
            else:
                linear = Linear(weight.mT.flatten(1), bias, torch.float32)
                self.convolve = partial(_convolve_as_rows, linear, weight.shape[2], stride)
        else:
            weight = weight[:, :, None].to(dtype, memory_format=torch.channels_last)
            bias = None if bias is None else bias.to(dtype)
            self.convolve = partial(_convolve_as_image, weight, bias, stride)

    def __call__(self, hidden: Tensor) -> Tensor:
        return self.finish(self.convolve(hidden))


def _convolve_as_rows(linear: Linear, n_taps: int, stride: int, hidden: Tensor) -> Tensor:
    return linear(hidden.unfold(1, n_taps, stride).mT.flatten(2).contiguous())


def _convolve_as_image(weight: Tensor, bias: Tensor | None, stride: int, hidden: Tensor) -> Tensor:
    """Run a 1-D convolution as a channels-last 2-D one, which reads the activations in place."""
    image = F.conv2d(hidden[:, None].permute(0, 3, 1, 2), weight, bias, (1, stride))
    return image.permute(0, 2, 3, 1)[:, 0]


class _FiveProducts:
    """A convolution of width 3 and stride 2, with five products for two outputs instead of six.

    For taps a, b, c and frames x0 to x4, the outputs are a (x0 - x2) + b x1 + (a + c) x2 and
    c (x4 - x2) + b x3 + (a + c) x2. They share their last term, as in Winograd's algorithm.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        a, b, c = weight.unbind(2)
        self.shared = Linear(a + c, bias, weight.dtype)
        self.halves = [Linear(torch.cat([outer, b], 1), None, weight.dtype) for outer in (a, c)]

    def __call__(self, hidden: Tensor) -> Tensor:
        n_outputs = (hidden.shape[1] - 1) // 2
        x0, x1, x2, x3, x4 = (hidden[:, start::4] for start in range(5))
        shared = self.shared(x2[:, : (n_outputs + 1) // 2].contiguous())
        outputs = hidden.new_empty(len(hidden), n_outputs, shared.shape[2])
        for parity, (outer, inner) in enumerate([(x0, x1), (x4, x3)]):
            if n := outputs[:, parity::2].shape[1]:
                rows = hidden.new_empty(len(hidden), n, 2, hidden.shape[2])
                torch.sub(outer[:, :n], x2[:, :n], out=rows[:, :, 0])
                rows[:, :, 1] = inner[:, :n]
                own = self.halves[parity](rows.flatten(2))
                torch.add(own, shared[:, :n], out=outputs[:, parity::2])
        return outputs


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
            """Return the cosine and sine of each bin, of shape (2, n_bins, stop - start)."""
            turns = torch.outer(torch.arange(self.n_bins), torch.arange(start, stop)) % size
            angles = turns.double() * (2 * math.pi / size)
            return torch.stack([angles.cos(), angles.sin()]).to(weight)

        analysis = waves(0, n_frames + -n_frames % 8) / math.sqrt(size)
        synthesis = analysis[..., :n_frames].clone()
        synthesis[:, 1:-1] *= 2  # these bins also stand for their mirror images
        self.analysis = analysis.flatten(0, 1).to(dtype)
        self.synthesis = synthesis.flatten(0, 1).T.to(dtype).contiguous()

        by_group = weight.unflatten(0, (self.groups, -1))
        lags = waves(-(taps // 2), taps - taps // 2)
        spectrum = torch.einsum("pfk,goik->fgpoi", lags, by_group)  # real, then imaginary outputs
        self.spectrum = GroupedLinear(spectrum.flatten(0, 1).flatten(1, 2), dtype)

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
        return gelu_(positions[:, :n_frames].contiguous()).add_(hidden)

    def _convolve(self, hidden: Tensor) -> Tensor:
        """Return a whole block of frames, from at most as many."""
        batch, n_frames, channels = hidden.shape
        padded = F.pad(hidden, (0, 0, 0, self.analysis.shape[1] - n_frames))
        bins = torch.bmm(self.analysis.expand(batch, -1, -1), padded)
        products = self.spectrum(bins.view(2 * batch, self.n_bins * self.groups, -1))
        # Each part of the input times each part of the weights: a complex product's four terms.
        real, imaginary = products.unflatten(0, (batch, 2)).unflatten(3, (2, -1)).unbind(1)
        parts = real[:, :, 0] + imaginary[:, :, 1], imaginary[:, :, 0] - real[:, :, 1]
        bins = torch.stack(parts, 1)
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
        first = feed_forward.intermediate_dense
        widen = _linear(first.weight, first.bias, dtype, gelu=True)
        self.pre_norm = pre_norm
        self.blocks: list[tuple[Norm, Forward, _Product]] = []
        halves: list[tuple[Any, Forward, Any]] = [
            (layer.layer_norm, _Attention(attention, dtype), attention.out_proj),
            (layer.final_layer_norm, widen, feed_forward.output_dense),
        ]
        for norm, body, last in halves:
            norm = Norm(norm, float_type(dtype), offset=bias if pre_norm else last.bias)
            self.blocks.append((norm, body, _linear(last.weight, None, dtype)))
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
        parts = attention.q_proj, attention.k_proj, attention.v_proj
        weight, bias = torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts])
        self.project = _linear(weight, bias, dtype)

    def __call__(self, hidden: Tensor) -> Tensor:
        heads = self.project(hidden).unflatten(-1, (3, self.n_heads, -1))
        query, key, value = heads.permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


def _in_turn(steps: Sequence[Forward], hidden: Tensor) -> Tensor:
    for step in steps:
        hidden = step(hidden)
    return hidden
