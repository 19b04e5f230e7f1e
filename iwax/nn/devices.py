"""Where a network runs, and in which modes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that was asked for, or raise if this machine lacks it."""
    usable = usable_device(device)
    if device != "auto" and usable.type != torch.device(device).type:
        raise ValueError(f"device={device!r} is not available here. Set device='auto' or 'cpu'.")
    return usable


def usable_device(device: str | torch.device) -> torch.device:
    """Return the device that was asked for, or the CPU if this machine lacks that GPU."""
    try:
        asked = torch.device("cuda" if device == "auto" else device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"device must be 'auto', 'cpu' or like 'cuda:0', got {device!r}."
        ) from error
    if asked.type != "cuda":
        return asked
    if not torch.cuda.is_available() or (asked.index or 0) >= torch.cuda.device_count():
        return torch.device("cpu")
    if asked.index is not None:
        return asked
    # torchrun and accelerate launch number the processes of a machine.
    index = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    return torch.device("cuda", max(0, index) % torch.cuda.device_count())


@contextmanager
def true_float32() -> Iterator[None]:
    """Keep cuDNN from running float32 convolutions and LSTMs with 10-bit fractions, its default."""
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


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
