"""From a ``device`` setting to a device of this machine."""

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
    return torch.device("cuda", torch.cuda.current_device()) if asked.index is None else asked
