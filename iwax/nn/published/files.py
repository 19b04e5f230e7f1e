"""Read files of tensors without running any code in them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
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
# What the hub's copies of XLSR-AASIST, SLS, Nes2Net-X and AASIST are called.
_AUTHORS_FILES = ("LA_model.pth", "MMpaper_model.pth", "nes2net_x_DF1.65.pth", "AASIST.pth")
_SUFFIXES = {".safetensors", ".pth", ".pt", ".ckpt"}


def open_source(
    source: str | os.PathLike[str], revision: str | None = None
) -> tuple[Repository, Path | None]:
    """Return the repository or folder that a name stands for, and the file if it names one."""
    path = Path(source).expanduser()
    if path.is_file():
        return Repository(path.parent), path
    if path.suffix in _SUFFIXES and not path.is_dir():
        raise FileNotFoundError(f"{source} is not a file. Give the path of a checkpoint.")
    return Repository(source, revision), None


def find_weights(repository: Repository, *preferred: str) -> Path:
    """Return the first of ``preferred`` that is there, or else the file or index of weights."""
    if not repository.is_local:
        return repository.require(*preferred, *_WEIGHT_FILES, *_AUTHORS_FILES)
    if file := repository.find(*preferred, *_WEIGHT_FILES):
        return file
    files = sorted(f for f in repository.folder.glob("[!.]*") if f.suffix.lower() in _SUFFIXES)
    if len(files) > 1:
        raise ValueError(
            f"{repository.name} holds {len(files)} checkpoints, such as {files[0].name} and "
            f"{files[1].name}. Give the path of one."
        )
    return files[0] if files else repository.require(*preferred, *_WEIGHT_FILES)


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


def read_weights(repository: Repository, file: Path) -> Weights:
    """Return the tensors of one of a repository's files, or of the shards that it lists."""
    if not file.name.endswith(".index.json"):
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


@contextmanager
def naming(source: str | os.PathLike[str]) -> Iterator[None]:
    """Say which checkpoint a ``ValueError`` is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def pop_prefixed(weights: Weights, prefix: str) -> Weights:
    """Remove the tensors under a prefix, and return them without it."""
    names = [name for name in weights if name.startswith(prefix)]
    return {name.removeprefix(prefix): weights.pop(name) for name in names}
