"""The matrix products of the fused pass, in floats and in 8-bit integers."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TYPICAL_ROWS = 201  # oneDNN lays weights out for a number of rows: here, one window's frames
_POINTWISE = [0, 0], [1, 1], [1, 1]  # a convolution's padding, stride and dilation
_ZERO_LEVEL = 128


class Linear:
    """A linear layer, perhaps with GELU after it."""

    def __init__(self, weight: Tensor, bias: Any, dtype: torch.dtype, gelu: bool = False) -> None:
        self.weight, self.gelu = weight.to(dtype).contiguous(), gelu
        self.bias: Any = None if bias is None else bias.to(dtype)
        # CUDA's fused GELU is the tanh form, whose error only half precision hides.
        self.fuses_gelu = gelu and dtype != torch.float32 and _works(_addmm_gelu)
        # F.linear goes to MKL, which runs at half of oneDNN's speed on AMD processors.
        self.onednn = self.weight.is_cpu and dtype == torch.float32 and _works(_onednn_gelu)
        if self.onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_ROWS)

    def __call__(self, hidden: Tensor) -> Tensor:
        """Map (batch, time, inputs) to (batch, time, outputs)."""
        if self.onednn:  # its own GELU would slow the whole product by a fifth on AVX2
            hidden = _onednn_linear(hidden, self.weight, self.bias)
        elif self.fuses_gelu:
            rows = _addmm_gelu(hidden.flatten(0, 1), self.weight, self.bias)
            return rows.unflatten(0, hidden.shape[:2])
        else:
            hidden = F.linear(hidden, self.weight, self.bias)
        return gelu_(hidden) if self.gelu else hidden

    def accumulate(self, total: Tensor, hidden: Tensor) -> None:
        """Add the product, without a bias, to a contiguous tensor."""
        if self.onednn:
            total.add_(self(hidden))
        else:
            total.flatten(0, 1).addmm_(hidden.flatten(0, 1), self.weight.T)


class GroupedLinear:
    """Many small linear layers without biases, from weights of shape (groups, outputs, inputs)."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self.onednn = weight.is_cpu and dtype == torch.float32 and _works(_grouped_gelu)
        self.weight = _pack_groups(weight) if self.onednn else weight.to(dtype).mT.contiguous()

    def __call__(self, rows: Tensor) -> Tensor:
        """Map (n_rows, groups, inputs) to (n_rows, groups, outputs)."""
        if self.onednn:
            return _multiply_groups(rows, self.weight)
        return torch.bmm(rows.transpose(0, 1), self.weight).transpose(0, 1)


class Int8Linear:
    """A linear layer or a convolution over time, with float32 around a product of 8-bit integers.

    Each row of the input and of the weights has its own scale.
    """

    def __init__(self, weight: Tensor, bias: Any, gelu: bool = False, stride: int = 1) -> None:
        rows = torch.atleast_3d(weight).mT.flatten(1)
        self.width, self.stride, self.gelu = rows.shape[1], stride, gelu
        self.bias = torch.zeros_like(rows[:, 0]) if bias is None else bias
        levels, scales = _quantize(rows[None], self.width, 1, limits_pairs=_saturates())
        self.product = _int8_product((levels[0] ^ _ZERO_LEVEL).view(torch.int8), scales.flatten())

    def __call__(self, hidden: Tensor) -> Tensor:
        """Map (batch, time, inputs) to (batch, time, outputs)."""
        levels, scales = _quantize(hidden, self.width, self.stride)
        product = self.product(levels)
        hidden = torch.addcmul(self.bias, product, scales, out=product)
        return gelu_(hidden) if self.gelu else hidden

    def accumulate(self, total: Tensor, hidden: Tensor) -> None:
        """Add the product, without a bias, to a tensor."""
        levels, scales = _quantize(hidden, self.width, self.stride)
        total.addcmul_(self.product(levels), scales)


def gelu_(hidden: Tensor) -> Tensor:
    """Apply GELU in place."""
    return torch.ops.aten.gelu_(hidden)


def fits_int8(weight: Tensor) -> bool:
    """Tell whether :class:`Int8Linear` can take this weight, with this build of torch."""
    return weight.is_cpu and weight[0].numel() % 4 == 0 and _works(_int8_gelu, tolerance=0.1)


def _quantize(
    hidden: Tensor, width: int, stride: int, *, limits_pairs: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the levels and scales of each ``width`` values, from every ``stride``-th frame on."""
    from iwax.nn.quantize import quantize  # only int8 pays for importing the compiler

    values, step = hidden.flatten(1).contiguous(), stride * hidden.shape[2]
    shape = len(values), (values.shape[1] - width) // step + 1
    levels, scales = values.new_empty(*shape, width, dtype=torch.uint8), values.new_empty(shape)
    for one, *outputs in zip(values.numpy(force=True), levels.numpy(), scales.numpy(), strict=True):
        quantize(one, step, limits_pairs, *outputs)
    return levels, scales[..., None]


def _int8_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function from unsigned levels to their float32 product with the scaled weights."""
    packed = torch.ops.onednn.qlinear_prepack(weight, [_TYPICAL_ROWS, weight.shape[1]])
    weights = packed, scales, torch.zeros_like(scales, dtype=torch.int32)
    bias = -_ZERO_LEVEL * weight.sum(1) * scales  # quicker than oneDNN's own zero point
    plain_output: Any = 1.0, 0, torch.float32, "none", [], ""
    multiply = torch.ops.onednn.qlinear_pointwise
    return lambda levels: multiply(levels, 1.0, 0, *weights, bias, *plain_output)


@cache
def _saturates() -> bool:
    """Tell whether neighbouring products are added in 16 bits, as on x86 without VNNI."""
    weight = torch.full((64, 64), 127, dtype=torch.int8, device="cpu")
    levels = weight.view(torch.uint8) + _ZERO_LEVEL
    found = _int8_product(weight, torch.ones_like(weight[0], dtype=torch.float32))(levels)
    return bool((found != 64 * 127**2).any())


def _pack_groups(weight: Tensor) -> Tensor:
    n_groups, _, n_inputs = weight.shape
    kernel, image = weight.flatten(0, 1)[:, :, None, None], [1, n_groups * n_inputs, 1, 2]
    return torch.ops.mkldnn._reorder_convolution_weight(kernel, *_POINTWISE, n_groups, image)


def _multiply_groups(rows: Tensor, kernel: Tensor) -> Tensor:
    """Run a batch of matrix products as a grouped convolution, since torch.bmm goes to MKL."""
    image, n_groups = rows.flatten(1)[None, None].permute(0, 3, 1, 2), rows.shape[1]
    settings: Any = *_POINTWISE, n_groups, "none", [], ""
    image = torch.ops.mkldnn._convolution_pointwise(image, kernel, None, *settings)
    return image[0, :, 0].T.unflatten(1, (n_groups, -1))


def _grouped_gelu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    halves = _multiply_groups(torch.stack([rows, rows], 1), _pack_groups(weight.view(2, 4, -1)))
    return F.gelu(halves.flatten(1) + bias)


def _addmm_gelu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch._addmm_activation(bias, rows, weight.T, use_gelu=True)


def _onednn_linear(rows: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def _onednn_gelu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    return F.gelu(_onednn_linear(rows, packed, bias))


def _int8_gelu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return Int8Linear(weight, bias, gelu=True)(rows[None])[0]


@cache
def _works(
    linear_gelu: Callable[[Tensor, Tensor, Tensor], Tensor], tolerance: float = 1e-3
) -> bool:
    """Probe a private operator once: another build of torch may lack it, or have changed it."""
    weight = torch.linspace(-1, 1, 64, dtype=torch.float32, device="cpu").reshape(8, 8)
    rows, bias = weight[:2], weight[3]
    try:
        found = linear_gelu(rows, weight, bias)
        return torch.allclose(found, F.gelu(F.linear(rows, weight, bias)), atol=tolerance)
    except (AttributeError, RuntimeError, TypeError):
        return False
