"""Layer norm with what surrounds it, as one kernel once a job is long enough to compile it.

Matrix products gain nothing from compiling, so this one small function is all that is compiled.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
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
        return _compiled(hidden.flatten(0, -2), *settings).view(hidden.shape)


@contextmanager
def compiling(wanted: bool) -> Iterator[None]:
    """Use compiled norms for a while, if they are wanted."""
    token = _compiling.set(wanted)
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


def _compile_for_any_row_count() -> Callable[..., Tensor]:
    """Return a kernel that serves every batch and length.

    Only a private call can leave the width fixed, so that the compiler can specialise on it. If
    that call is gone, every size is left open.
    """
    try:
        from torch._dynamo import maybe_mark_dynamic

        maybe_mark_dynamic(torch.empty(2, 2), 0)
    except (ImportError, AttributeError, TypeError):
        return torch.compile(_normalize, dynamic=True)
    kernel = torch.compile(_normalize, dynamic=False)

    def run(rows: Tensor, *settings: Any) -> Tensor:
        maybe_mark_dynamic(rows, 0)
        return kernel(rows, *settings)

    return run


class _Compiled:
    """Runs ``_normalize`` compiled, or as it is once compiling has failed."""

    def __init__(self) -> None:
        self.kernel: Callable[..., Tensor] | None = None
        self.has_failed = False

    def __call__(self, rows: Tensor, *settings: Any) -> Tensor:
        if not self.has_failed:
            try:
                self.kernel = self.kernel or _compile_for_any_row_count()
                return self.kernel(rows, *settings)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self.has_failed = True
                warnings.warn(
                    f"torch.compile failed, so iwax goes on without: {error}", stacklevel=1
                )
        return _normalize(rows, *settings)


_compiled = _Compiled()
