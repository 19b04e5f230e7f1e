"""Layer norm with what surrounds it, as one kernel once a job is long enough to compile it.

Matrix products gain nothing from compiling, so this one small function is all that is compiled.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_compiling = ContextVar("compiling", default=False)


class Norm:
    """A layer norm over the last axis, with an optional bias before it and GELU after it."""

    def __init__(
        self, norm: Any, dtype: torch.dtype, *, offset: Tensor | None = None, gelu: bool = False
    ) -> None:
        self.weight, self.bias = (p.detach().to(dtype) for p in (norm.weight, norm.bias))
        self.offset = None if offset is None else offset.detach().to(dtype)
        self.eps, self.gelu = norm.eps, gelu

    def __call__(self, hidden: Tensor) -> Tensor:
        """Return the normalised values, and leave ``hidden`` as it is."""
        settings = self.offset, self.weight, self.bias, self.eps, self.gelu
        if not _compiling.get():
            return _normalize(hidden, *settings)
        rows = hidden.flatten(0, -2)
        torch._dynamo.maybe_mark_dynamic(rows, 0)  # one kernel serves every batch and length
        return _compiled()(rows, *settings).view(hidden.shape)


@contextmanager
def compiling(wanted: bool, device: torch.device) -> Iterator[None]:
    """Use compiled norms for a while, if they are wanted and this machine can build them."""
    token = _compiling.set(wanted and _has_compiler(device))
    try:
        yield
    finally:
        _compiling.reset(token)


def _normalize(
    hidden: Tensor, offset: Tensor | None, weight: Tensor, bias: Tensor, eps: float, gelu: bool
) -> Tensor:
    hidden = hidden if offset is None else hidden + offset
    hidden = F.layer_norm(hidden, weight.shape, weight, bias, eps)
    return torch.ops.aten.gelu_(hidden) if gelu else hidden


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(_normalize, dynamic=False)


@cache
def _has_compiler(device: torch.device) -> bool:
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        warnings.warn(f"torch.compile failed, so extraction goes on without: {error}", stacklevel=1)
        return False
    return True
