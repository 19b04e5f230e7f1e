"""Read, load, copy and identify any network's weights."""

import hashlib
import pickle
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from iwax.nn.replay import Replayed


def read_tensors(path: Path, remedy: str) -> Any:
    """Read a file of ``torch.save`` without running any code in it."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise ValueError(
            f"{path} is damaged, holds more than tensors, or predates PyTorch 1.6. {remedy}"
        ) from error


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
    with torch.inference_mode(False):
        return {name: tensor.cpu() for name, tensor in network.state_dict().items()}


def fingerprint(network: torch.nn.Module) -> bytes:
    """Digest the weights, the same on any device and about as fast as reading them."""
    return Watcher().look(network)[0]


class Watcher:
    """Notices changes to a network's weights, cheaply enough to look before every read.

    Version counters alone would miss a change made through ``.data``. The sum of a tensor's bits
    notices a single value changing, and a sample of them notices a reordering.
    """

    def __init__(self) -> None:
        self._sampler: tuple[object, Any] = None, None

    def look(self, network: torch.nn.Module) -> tuple[bytes, int]:
        """Return the fingerprint, and a count of in-place edits, which shows even a lone swap."""
        parameters = _list_parameters(network)
        places = [(parameter.data_ptr(), parameter.shape) for parameter in parameters]
        if places != self._sampler[0]:
            self._sampler = places, Replayed(partial(_sample, parameters), parameters[0].device)
        sample = self._sampler[1]().cpu().numpy()
        return hashlib.sha256(sample.data).digest(), sum(p._version for p in parameters)


@torch.no_grad()
def _sample(parameters: list[torch.nn.Parameter]) -> torch.Tensor:
    parts = []
    for parameter in parameters:
        bits = parameter.float().reshape(-1).view(torch.int32)
        parts += [bits.sum(0, keepdim=True, dtype=torch.int32), bits[:: len(bits) // 61 + 1]]
    return torch.cat(parts)


def _list_parameters(network: torch.nn.Module) -> list[torch.nn.Parameter]:
    """Act as ``parameters()`` much faster, by not making up their names.

    The order must be the same, since training checkpoints are named after the fingerprint.
    """
    waiting: list[Any] = [network]
    found = []
    while waiting:
        module = waiting.pop()
        found += module._parameters.values()
        waiting += [child for child in reversed(module._modules.values()) if child is not None]
    return list({id(p): p for p in found if p is not None}.values())


def digest(network: torch.nn.Module) -> str:
    """Return the SHA-256 of every weight: slower than :func:`fingerprint`, and beyond doubt."""
    hashed = hashlib.sha256()
    for tensor in network.state_dict().values():
        hashed.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()
