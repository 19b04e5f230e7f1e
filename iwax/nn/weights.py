"""Read, load, copy and identify any network's weights."""

import hashlib
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch


def read_tensors(path: Path, remedy: str) -> Any:
    """Read a file of ``torch.save`` without running any code in it."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise ValueError(f"{path} is damaged, or holds more than tensors. {remedy}") from error


def take(weights: dict[str, torch.Tensor], prefix: str) -> dict[str, torch.Tensor]:
    """Remove the tensors under a prefix, and return them without it."""
    names = [name for name in weights if name.startswith(prefix)]
    return {name.removeprefix(prefix): weights.pop(name) for name in names}


def load_strictly(network: torch.nn.Module, weights: Mapping[str, torch.Tensor]) -> None:
    """Give a network its own copy of ``weights``, or name the tensors that do not fit."""
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    faults = {
        "missing": shapes.keys() - weights.keys(),
        "unexpected": weights.keys() - shapes.keys(),
        "misshapen": {
            name for name in shapes.keys() & weights.keys() if weights[name].shape != shapes[name]
        },
    }
    if found := [
        f"{len(names)} {fault}, such as {min(names)}" for fault, names in faults.items() if names
    ]:
        raise ValueError(
            f"The tensors do not fit: {'; '.join(found)}. Download or export them again."
        )
    with torch.inference_mode(False):  # tensors made under it could never be trained
        copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in weights.items()}
        network.load_state_dict(copies, assign=True)


def cpu_weights(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return a state dict that opens on any machine."""
    return {name: tensor.cpu() for name, tensor in network.state_dict().items()}


def fingerprint(network: torch.nn.Module) -> bytes:
    """Digest the weights, the same on any device and about as fast as reading them.

    Version counters would miss a change made through ``.data``. The sum of a tensor's bits
    notices a single value changing, and a sample of them notices a reordering.
    """
    digests: list[torch.Tensor] = []
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.ndim == 1 and parameter.dtype == torch.float32:
                digests.append(parameter)  # whole, which saves a GPU a launch
                continue
            values = parameter.float().reshape(-1)
            total = values.view(torch.int32).sum(0, keepdim=True, dtype=torch.int32)
            digests += [total.view(torch.float32), values[:: len(values) // 61 + 1]]
        return hashlib.sha256(torch.cat(digests).cpu().numpy().data).digest()


def digest(network: torch.nn.Module) -> str:
    """Return the SHA-256 of every weight: slower than :func:`fingerprint`, and beyond doubt."""
    hashed = hashlib.sha256()
    for tensor in network.state_dict().values():
        hashed.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()
