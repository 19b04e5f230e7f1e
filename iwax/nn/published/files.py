"""Read files of tensors without running any code in them."""

import json
from pathlib import Path

import safetensors.torch
from torch import Tensor

from iwax.nn.published.hub import Repository
from iwax.nn.weights import read_tensors

Weights = dict[str, Tensor]

# In the order of preference. An index lists the shards of a large model.
_WEIGHT_FILES = (
    "model.safetensors",
    "pytorch_model.bin",
    "model.safetensors.index.json",
    "pytorch_model.bin.index.json",
)


def read_state_dict(file: Path) -> Weights:
    """Return the tensors of a safetensors or ``torch.save`` file, mapped where that is possible."""
    saved: object
    if file.suffix == ".safetensors":
        try:
            saved = safetensors.torch.load_file(file)
        except safetensors.SafetensorError as error:
            raise ValueError(f"{file} is damaged ({error}). Download it again.") from error
    else:
        saved = read_tensors(file, "Give a file of a plain state dict.", mmap=True)
    if isinstance(saved, dict):  # training scripts keep it beside the optimizer's state
        saved = saved.get("state_dict", saved.get("model", saved))
    if not isinstance(saved, dict) or not all(isinstance(t, Tensor) for t in saved.values()):
        raise ValueError(f"{file} is not a state dict. Give a file that is.")
    return {str(name).removeprefix("module."): tensor for name, tensor in saved.items()}


def read_weights(repository: Repository) -> Weights:
    """Return the tensors that ``save_pretrained`` wrote, from one file or from its shards."""
    file = repository.require(*_WEIGHT_FILES)
    if file.suffix != ".json":
        return read_state_dict(file)
    weights: Weights = {}
    for shard in sorted(set(read_json(file)["weight_map"].values())):
        weights |= read_state_dict(repository.require(Path(shard).name))
    return weights


def read_json(file: Path) -> dict:
    """Return a file's JSON object."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{file} is damaged ({error}). Download it again.") from error


def take(weights: Weights, prefix: str) -> Weights:
    """Remove the tensors under a prefix, and return them without it."""
    names = [name for name in weights if name.startswith(prefix)]
    return {name.removeprefix(prefix): weights.pop(name) for name in names}
