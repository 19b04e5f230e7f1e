"""``load_pretrained``: a trained detector from the package, the hub, a folder or a file."""

import os
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import torch
from sklearn.base import BaseEstimator

from iwax._labels import SPOOF, label_meaning
from iwax._steps import final_estimator, sign_of
from iwax.detectors import AASISTDetector, PublishedDetector
from iwax.nn.devices import resolve_device
from iwax.nn.published.aasist import is_aasist
from iwax.nn.published.families import CLASSIFIER, FAMILIES, family_of, family_of_front_end
from iwax.nn.published.files import find_weights, naming, open_source, read_json, read_weights
from iwax.nn.published.hub import Repository
from iwax.nn.published.systems import read_system
from iwax.persistence.codec import file_names
from iwax.persistence.folder import MANIFEST, load

_BUNDLED = "iwax-base"


def load_pretrained(
    name: str | os.PathLike[str] = _BUNDLED,
    *,
    revision: str | None = None,
    spoof_label: str | int | None = None,
    device: str | torch.device = "auto",
) -> Any:
    """Load a trained detector, which is recognised by its files and the names of its tensors.

    It reads AntiDeepfake, Spectra-AASIST, XLSR-AASIST, Nes2Net-X, XLSR-SLS, AASIST, the
    ``transformers`` audio classifiers over wav2vec 2.0, WavLM and HuBERT, and whatever
    :func:`~iwax.save` wrote. No code from the model runs. Only the files that it needs download,
    and only once.

    Parameters
    ----------
    name : str or path-like, default="iwax-base"
        A model on the Hugging Face hub, a folder or a file. The default comes with iwax.
    revision : str, default=None
        The hub's branch, tag or commit. By default the newest on its main branch.
    spoof_label : str or int, default=None
        Which of a ``transformers`` classifier's labels means spoof, by name or number, or which of
        a saved model's classes. It is needed only where the names do not say.
    device : str or torch.device, default="auto"
        Where every part of the model runs. "auto" is CUDA where there is one, and else the CPU.

    Returns
    -------
    detector : estimator
        Fitted. Other people's models come as a :class:`~iwax.detectors.PublishedDetector` or an
        :class:`~iwax.detectors.AASISTDetector`, with the classes "bonafide" and "spoof".

    Raises
    ------
    ValueError
        If the layout is unknown, a tensor is missing, extra or misshapen, or the order of the
        labels is not certain.

    Examples
    --------
    >>> detector = load_pretrained("AASIST.pth")  # doctest: +SKIP
    >>> detector.predict(["call.m4a"])  # doctest: +SKIP
    array(['bonafide'], dtype='<U8')
    """
    resolve_device(device)
    if name == _BUNDLED:
        with resources.as_file(resources.files("iwax.persistence") / _BUNDLED) as folder:
            return _load_saved(folder, spoof_label, device)

    repository, file = open_source(name, revision)
    file = file or find_weights(repository, MANIFEST)
    if file.name == MANIFEST:
        _download_data_files(repository, file)
        return _load_saved(file.parent, spoof_label, device)

    weights = read_weights(repository, file)
    family = family_of(weights)
    if family is not CLASSIFIER and spoof_label is not None and label_meaning(spoof_label) != SPOOF:
        raise ValueError(f"{name} has no labels for spoof_label to choose from. Leave it out.")
    if family is None and is_aasist(weights) and not family_of_front_end(weights):
        return AASISTDetector.from_checkpoint(file, device=device)
    with naming(name):
        if family is None:
            raise ValueError(
                f"Its layout is unknown, with tensors such as {sorted(weights)[:3]}. Give a "
                f"detector of one of these kinds: {', '.join(FAMILIES)}, AASIST."
            )
        architecture, weights = read_system(family, weights, repository, spoof_label)
    return PublishedDetector(device=device).set_system(os.fspath(name), architecture, weights)


def _download_data_files(repository: Repository, manifest: Path) -> None:
    """Fetch what a manifest names. The hub's cache puts the files of one commit in one folder."""
    if not repository.is_local:
        for name in sorted(set(file_names(read_json(manifest).get("model")))):
            repository.require(Path(name).name)


def _load_saved(folder: Path, spoof_label: str | int | None, device: str | torch.device) -> Any:
    model = load(folder)
    for part in _list_parts(model):
        if "device" in vars(part):
            part.device = device
    if spoof_label is not None:
        final_estimator(model).spoof_label = spoof_label
        sign_of(model)  # it raises unless the label is one of the classes
    return model


def _list_parts(value: object) -> Iterator[Any]:
    """Yield every estimator inside a value, whether as a setting or as a fitted attribute."""
    if isinstance(value, BaseEstimator):
        yield value
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _list_parts(item)
