"""Read, load, copy and identify any network's weights."""

import hashlib
import pickle
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from iwax._utils import batch_by_size
from iwax.nn.replay import Replayed

Network = TypeVar("Network", bound=torch.nn.Module)
_SAMPLES_PER_TENSOR = 61  # at most, evenly spaced. The number is arbitrary.
_VALUES_PER_GROUP = 2**22  # one core's task


def read_tensors(path: Path, remedy: str, *, mmap: bool = False) -> Any:
    """Read a file of ``torch.save`` without running any code in it."""
    try:
        mmap = mmap and zipfile.is_zipfile(path)  # the format before PyTorch 1.6 cannot be mapped
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        raise ValueError(
            f"{path} is damaged, holds more than tensors, or predates PyTorch 1.6. {remedy}"
        ) from error


def rebuild(
    make: Callable[[], Network], weights: Mapping[str, torch.Tensor], *, copy: bool = True
) -> Network:
    """Return ``make()`` on the CPU and in eval mode, holding these weights or a copy of them."""
    with torch.inference_mode(False), torch.device("meta"):  # so that nothing is initialised
        network = make()
    load_strictly(network, weights, copy=copy)
    return network.eval()


def load_strictly(
    network: torch.nn.Module, weights: Mapping[str, torch.Tensor], *, copy: bool = True
) -> None:
    """Give a network these weights or a copy of them, or name the tensors that do not fit."""
    remedy = "Download or export them again, with the configuration that they belong to."
    check_tensors(network.state_dict(), weights, remedy)
    with torch.inference_mode(False):  # tensors made under it could never be trained
        tensors = {name: tensor.detach().to("cpu", copy=copy) for name, tensor in weights.items()}
        network.load_state_dict(tensors, assign=True)


def check_tensors(
    wanted: Mapping[str, torch.Tensor], found: Mapping[str, torch.Tensor], remedy: str
) -> None:
    """Raise if any tensor is missing, unexpected or misshapen, and name one of each kind."""
    faults = {
        "missing": wanted.keys() - found.keys(),
        "unexpected": found.keys() - wanted.keys(),
        "misshapen": {name for name, t in wanted.items() if found.get(name, t).shape != t.shape},
    }
    if listed := [
        f"{len(names)} {fault}, such as {min(names)}" for fault, names in faults.items() if names
    ]:
        raise ValueError(f"The tensors do not fit: {'; '.join(listed)}. {remedy}")


def device_of(network: torch.nn.Module) -> torch.device:
    """Return the device of a network's parameters, or the CPU if it has none."""
    return next((parameter.device for parameter in network.parameters()), torch.device("cpu"))


def cpu_weights(network: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return a state dict that opens on any machine."""
    with torch.inference_mode(False):
        return {name: tensor.cpu() for name, tensor in network.state_dict().items()}


def fingerprint(network: torch.nn.Module) -> bytes:
    """Digest the weights, the same on any device and about as fast as reading them."""
    return Watcher().inspect(network)[0]


class Watcher:
    """Notices changes to a network's weights, cheaply enough to ask before every read.

    Version counters alone would miss a change made through ``.data``. The sum of a tensor's bits
    notices a single value changing, and a sample of them notices a reordering.
    On a CPU, ``map_groups`` may look at several groups of tensors at once.
    """

    def __init__(self, map_groups: Callable[..., Iterable[list[torch.Tensor]]] = map) -> None:
        self._map_groups = map_groups
        self._sampler: tuple[object, Any] = None, None

    def inspect(self, network: torch.nn.Module) -> tuple[bytes, int]:
        """Return the fingerprint, and a count of in-place edits, which shows even a lone swap."""
        parameters = list(network.parameters())
        if parameters[0].is_cpu:
            groups = batch_by_size(parameters, torch.numel, _VALUES_PER_GROUP)
            samples = [sample for (sample,) in self._map_groups(_sample, groups)]
        else:
            places = [(parameter.data_ptr(), parameter.shape) for parameter in parameters]
            if places != self._sampler[0]:
                self._sampler = places, Replayed(partial(_sample, parameters), parameters[0].device)
            samples = self._sampler[1]()
        data = torch.cat(samples).cpu().numpy().data
        return hashlib.sha256(data).digest(), sum(p._version for p in parameters)


@torch.no_grad()
def _sample(parameters: list[torch.nn.Parameter]) -> list[torch.Tensor]:
    parts = []
    for parameter in parameters:
        bits = parameter.float().reshape(-1).view(torch.int32)
        parts += [
            bits.sum(0, keepdim=True, dtype=torch.int32),
            bits[:: len(bits) // _SAMPLES_PER_TENSOR + 1],
        ]
    return [torch.cat(parts)]


def digest(network: torch.nn.Module) -> str:
    """Return the SHA-256 of every weight: slower than :func:`fingerprint`, and beyond doubt."""
    hashed = hashlib.sha256()
    for tensor in network.state_dict().values():
        hashed.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()
