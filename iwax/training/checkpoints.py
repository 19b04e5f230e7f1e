"""The file from which a run resumes."""

import hashlib
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from iwax._files import locked, remove_drafts, writing_atomically
from iwax.nn.weights import fingerprint, read_tensors
from iwax.training.clips import TrainingSet
from iwax.training.settings import Training


def checkpoint_file(
    model: torch.nn.Module, data: TrainingSet, settings: Training, n_processes: int
) -> Path | None:
    """Return a file named after all that decides the result, so that no other run can use it."""
    if settings.checkpoint_dir is None:
        return None
    params = settings.get_params(deep=False) | {"checkpoint_dir": None, "augment": None}
    filters = [band_filter.kernel.tobytes() for band_filter in data.train.audio.filters]
    digest = hashlib.sha256(repr([params, n_processes, filters, repr(model)]).encode())
    digest.update(fingerprint(model) + cloudpickle.dumps(settings.augment))
    for clips in (data.train, data.validation):
        digest.update(clips.hashes.tobytes() + clips.targets.tobytes())
    folder = Path(settings.checkpoint_dir).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"run-{digest.hexdigest()[:16]}.pt"


def read_checkpoint(file: Path | None) -> dict[str, Any] | None:
    """Return what the last finished epoch left, if anything."""
    if file is None or not file.exists():
        return None
    return read_tensors(file, "Delete it to train from the start.")


def write_checkpoint(file: Path, state: dict[str, Any]) -> None:
    """Replace the file in one step, so that a kill leaves the last epoch's whole."""
    with locked(file.with_suffix(".lock")):  # the same run may have been started twice
        remove_drafts(file)
        with writing_atomically(file) as draft:
            torch.save(state, draft)
