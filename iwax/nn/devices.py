"""Where a network runs, and in which modes."""

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

_CPU = torch.device("cpu")


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that was asked for, or raise if iwax cannot run on it here."""
    if device == "auto":
        return usable_device(device)
    chosen, obstacle = _choose_device(device)
    if obstacle or chosen.type != torch.device(device).type:
        reason = f" {obstacle}" if obstacle else ""
        raise ValueError(
            f"device={device!r} is not available here.{reason} Set device='auto' or 'cpu'."
        )
    return chosen


def usable_device(device: str | torch.device) -> torch.device:
    """Return the device that was asked for, or else one that works, so that any model opens.

    A missing GPU is passed over silently, and a device that iwax cannot run on with a warning.
    """
    chosen, obstacle = _choose_device(device)
    if obstacle:
        warnings.warn(f"{obstacle} iwax uses {chosen} instead.", stacklevel=1)
    return chosen


def _choose_device(device: str | torch.device) -> tuple[torch.device, str | None]:
    """Return a device that works, and what is wrong with the one asked for, unless it is absent."""
    try:
        asked = torch.device("cuda" if device == "auto" else device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"device must be 'auto', 'cpu' or like 'cuda:0', got {device!r}."
        ) from error
    if asked.type == "cpu":
        return asked, None
    if asked.type != "cuda":
        return _CPU, f"The device type {asked.type!r} is not supported, only 'cpu' and 'cuda'."
    n_gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (asked.index or 0) >= n_gpus:
        return _CPU, None

    index = asked.index
    if index is None:  # torchrun and accelerate launch number the processes of a machine
        index = max(0, int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))) % n_gpus
    if _has_kernels(index):
        return torch.device("cuda", index), None
    major, minor = torch.cuda.get_device_capability(index)
    obstacle = (
        f"torch {torch.__version__} has no kernels for the GPU cuda:{index}, of compute capability "
        f"{major}.{minor}. To use it, install a build of torch that has."
    )
    others = [other for other in range(n_gpus) if _has_kernels(other)]
    return (torch.device("cuda", others[0]) if others else _CPU), obstacle


def _has_kernels(index: int) -> bool:
    """Apply CUDA's rules of compatibility to the architectures that torch was compiled for."""
    names = " ".join(torch.cuda.get_arch_list())
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", names)
    if not targets:  # a ROCm build names its architectures otherwise
        return True
    gpu = torch.cuda.get_device_capability(index)
    for kind, major, minor, suffix in targets:
        target = int(major), int(minor)
        if suffix == "a":  # uses features of that very architecture
            runs = gpu == target
        elif kind == "sm" or suffix == "f":  # a binary, or code for one family
            runs = gpu >= target and gpu[0] == target[0]
        else:  # PTX, which the driver compiles for any later GPU
            runs = gpu >= target
        if runs:
            return True
    return False


def true_float32(device: torch.device) -> AbstractContextManager[None]:
    """Keep cuDNN from running float32 convolutions and LSTMs with 10-bit fractions, its default.

    Nothing is changed for work on a CPU.
    """
    return _WITHOUT_TF32 if device.type == "cuda" else nullcontext()


class _WithoutTF32(AbstractContextManager[None]):
    """cuDNN's flags serve the whole process, so the first thread in sets them for all.

    The last one out puts them back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self._changed: list[tuple[Any, str]] = []

    def __enter__(self) -> None:
        with self._lock:
            if self._n_users == 0:
                self._set_flags()
            self._n_users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._n_users -= 1
            while self._n_users == 0 and self._changed:
                level, before = self._changed.pop()
                level.fp32_precision = before

    def _set_flags(self) -> None:
        # An unset flag follows the level above it, and stops doing so once it has a value. So set
        # the upper level first, and a lower one only if it does not follow.
        backends: Any = torch.backends
        for level in (backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn):
            if (before := level.fp32_precision) != "ieee":
                is_inherited = level is backends.cudnn and before == backends.fp32_precision
                self._changed.append((level, "none" if is_inherited else before))
                level.fp32_precision = "ieee"


_WITHOUT_TF32 = _WithoutTF32()


@contextmanager
def evaluating(network: torch.nn.Module) -> Iterator[None]:
    """Run without dropout for a while, whatever mode the user left the network in."""
    modes = {module: module.training for module in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
