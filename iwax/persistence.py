"""Save a model as a folder of data, and load it without running any code from it.

``iwax.json`` describes the model. Weights and trees lie beside it, in files named after their
SHA-256. So a new model never overwrites the old one's files, and replacing ``iwax.json`` is the
single step that switches between them.
"""

import hashlib
import json
import math
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from iwax import sasv
from iwax.audio import AddNoise, RawBoost, Reverberate, SincBandFilter
from iwax.calibration import LLRCalibrator
from iwax.classifier import IWAXClassifier
from iwax.classifier.boosting import BOOSTERS
from iwax.detectors import AASISTDetector, SpectrogramDetector
from iwax.extractor import W2V2Extractor
from iwax.metrics import Costs
from iwax.nn.backbone import describe_config
from iwax.training import FineTune, Training

FORMAT = 2
_MANIFEST = "iwax.json"
_CLASSES = {
    cls.__name__: cls
    for cls in [
        *(Pipeline, FrozenEstimator, SincBandFilter, W2V2Extractor, IWAXClassifier),
        *(AASISTDetector, LLRCalibrator, Training, FineTune, RawBoost, AddNoise, Reverberate),
        *(SpectrogramDetector, sasv.ResNetEmbedder, sasv.WavLMEmbedder, sasv.PrecomputedEmbedder),
        *(sasv.SpeakerVerifier, sasv.SASVGate, sasv.SASVCascade),
    ]
}
_MAX_VALUES_IN_JSON = 4096
_DATA_FILE = re.compile(r"[0-9a-f]{32}\.[a-z]+")


def save(model: Any, folder: str | os.PathLike[str]) -> None:
    """Write a fitted model, with all that it needs to predict offline.

    An earlier model in the folder is replaced only once the new one is whole. Other files
    there are left alone.

    Parameters
    ----------
    model : estimator
        One of iwax's estimators, or a ``Pipeline`` or ``FrozenEstimator`` of them.
    folder : str or path-like
        It is made if need be.

    Raises
    ------
    TypeError
        If the model holds any other class. Use ``joblib.dump`` for such a model.

    See Also
    --------
    load : Read it back.
    """
    folder = Path(folder).expanduser()
    if folder.is_file():
        raise NotADirectoryError(
            f"{folder} is a file, and a model is a folder. Choose another name."
        )
    check_is_fitted(model)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    manifest = folder / _MANIFEST
    earlier = _files_named_in(manifest)
    try:
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as name:
            staging = Path(name)
            content = {"iwax": version("iwax"), "model": _Writer(staging).encode(model)}
            document = {"format": FORMAT, "checksum": _checksum(content), **content}
            (staging / _MANIFEST).write_text(json.dumps(document, indent=1) + "\n", "utf-8")
            for file in sorted(staging.iterdir(), key=lambda file: file.name == _MANIFEST):
                with file.open("r+b") as stream:
                    os.fsync(stream.fileno())
                file.replace(folder / file.name)
    except BaseException:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
        raise
    for name in earlier - _files_named_in(manifest):
        (folder / name).unlink(missing_ok=True)


def load(folder: str | os.PathLike[str]) -> Any:
    """Read a model that :func:`save` wrote. It needs no network and no model cache.

    A model saved on a GPU opens on the CPU where there is none.

    Parameters
    ----------
    folder : str or path-like
        The model's folder.

    Returns
    -------
    model : estimator

    Raises
    ------
    ValueError
        If the model is damaged, is of a newer format, or names a class that is not iwax's.
    """
    folder = Path(folder).expanduser()
    manifest = folder / _MANIFEST
    if not manifest.is_file():
        raise FileNotFoundError(f"{folder} has no {_MANIFEST}. Give a folder that iwax.save wrote.")
    try:
        document = json.loads(manifest.read_bytes())
        if document["format"] > FORMAT:
            raise _RefusedError(
                f"{folder} is of format {document['format']}, and this iwax reads up to {FORMAT}. "
                "Upgrade iwax."
            )
        model = _Reader(folder).decode(document["model"])
        if document["checksum"] != _checksum({key: document[key] for key in ("iwax", "model")}):
            raise ValueError(f"{_MANIFEST} does not match its checksum")
    except _RefusedError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError) as error:
        raise ValueError(f"{folder} is damaged ({error}). Copy or save the model again.") from error
    return model


class _RefusedError(ValueError):
    """The folder is whole, but is not ours to open."""


@dataclass
class _UnsavedFunction:
    """Stands where the user's own augmentation was: code is never saved."""

    __name__: str

    def __call__(self, *args: Any) -> None:
        raise ValueError(
            f"{self.__name__} was not saved with the model. Set augment again to refit."
        )


class _Writer:
    """Turns a model into JSON values. An object becomes ``{kind: contents}``."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def encode(self, value: Any, *, template: bool = False) -> Any:
        """Encode a value. A template is a setting that only ``fit`` reads."""
        encode = lambda item: self.encode(item, template=template)  # noqa: E731
        match value:
            case np.generic():
                return encode(value.item())
            case float() if not math.isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case os.PathLike() | torch.device():
                return str(value)
            case list():
                return [encode(item) for item in value]
            case tuple():
                return {"tuple": encode(list(value))}
            case dict() if value and all(map(torch.is_tensor, value.values())):
                return {"tensors": self._write_tensors(value)}
            case dict():
                return {"dict": [encode(list(pair)) for pair in value.items()]}
            case np.ndarray() if value.dtype.kind == "f" and value.size > _MAX_VALUES_IN_JSON:
                return {"large_array": self._write_tensors({"values": torch.tensor(value.copy())})}
            case np.ndarray():
                return {"array": {"dtype": value.dtype.str, "values": encode(value.tolist())}}
            case pd.DataFrame():
                return {"table": {name: encode(value[name].tolist()) for name in value}}
            case Costs():
                return {"costs": {name: encode(item) for name, item in asdict(value).items()}}
            case np.random.RandomState():
                return {"random_state": encode(value.get_state())}
        for library, cls in BOOSTERS.items():
            if type(value) is cls:
                file = self._write(cls.suffix, lambda path: path.write_bytes(value.to_bytes()))
                return {"booster": {"library": library, "file": file}}
        if type(value) not in _CLASSES.values():
            if callable(value) and template:  # the user's augmentation, which scoring never needs
                return {"function": getattr(value, "__name__", type(value).__name__)}
            raise TypeError(
                f"Cannot save a {type(value).__name__}: a saved model holds only "
                f"{', '.join(_CLASSES)}. Use joblib.dump for this one."
            )
        return {"estimator": self._encode_estimator(value, template)}

    def _encode_estimator(self, estimator: Any, template: bool) -> dict[str, Any]:
        params = estimator.get_params(deep=False)
        if isinstance(estimator, Pipeline):
            params["memory"] = None  # a cache on this machine, which would unpickle its files
        if isinstance(estimator, W2V2Extractor):
            params["cache_dir"] = None  # a loaded model must not choose where to write
        clones_params = template or isinstance(estimator, IWAXClassifier | Training)
        fitted = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
        node = {
            "class": type(estimator).__name__,
            "params": {name: self.encode(p, template=clones_params) for name, p in params.items()},
            "fitted": {name: self.encode(value) for name, value in fitted.items()},
        }
        if isinstance(estimator, W2V2Extractor) and (estimator._is_loaded or not template):
            network = estimator.network
            node["network"] = {
                "config": describe_config(network.config),
                "preprocessor_standardizes": estimator._preprocessor_standardizes,
                "file": self._write_tensors(network.state_dict()),
            }
        return node

    def _write_tensors(self, tensors: dict[str, torch.Tensor]) -> str:
        packed = {name: tensor.contiguous() for name, tensor in tensors.items()}
        return self._write("safetensors", lambda path: safetensors.torch.save_file(packed, path))

    def _write(self, suffix: str, write: Callable[[Path], object]) -> str:
        draft = self.folder / "draft"
        write(draft)
        return draft.replace(self.folder / f"{_digest(draft)}.{suffix}").name


class _Reader:
    """The inverse of :class:`_Writer`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, contents),) = node.items()
        match kind:
            case "float":
                return float(contents)
            case "tuple":
                return tuple(self.decode(contents))
            case "dict":
                return dict(self.decode(contents))
            case "tensors":
                return self._read_tensors(contents)
            case "function":
                return _UnsavedFunction(contents)
            case "array":
                return np.array(self.decode(contents["values"]), contents["dtype"])
            case "large_array":
                return self._read_tensors(contents)["values"].numpy()
            case "table":
                return pd.DataFrame(self._decode_each(contents))
            case "costs":
                return Costs(**contents)
            case "random_state":
                generator = np.random.RandomState()
                generator.set_state(self.decode(contents))
                return generator
            case "booster":
                trees = self._checked(contents["file"]).read_bytes()
                return BOOSTERS[contents["library"]].from_bytes(trees)
            case "estimator":
                return self._decode_estimator(contents)
        raise ValueError(f"it has an entry of the unknown kind {kind!r}")

    def _decode_each(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in nodes.items()}

    def _decode_estimator(self, node: dict[str, Any]) -> Any:
        if node["class"] not in _CLASSES:
            raise _RefusedError(
                f"{self.folder} names the class {node['class']!r}, and only {', '.join(_CLASSES)} "
                "load. Upgrade iwax if a newer one saved it."
            )
        params, fitted = self._decode_each(node["params"]), self._decode_each(node["fitted"])
        has_cache = params.get("memory") or params.get("cache_dir")
        if has_cache or not all(re.fullmatch(r"[a-z]\w*_", name) for name in fitted):
            raise ValueError(f"its {node['class']} has settings that iwax.save never writes")
        estimator: Any = _CLASSES[node["class"]](**params)
        vars(estimator).update(fitted)
        if network := node.get("network"):
            weights = self._read_tensors(network["file"])
            estimator._restore(network["config"], weights, estimator.device)
            estimator._preprocessor_standardizes = network["preprocessor_standardizes"]
        return estimator

    def _read_tensors(self, name: str) -> dict[str, torch.Tensor]:
        mapped = safetensors.torch.load_file(self._checked(name))
        return {key: tensor.clone() for key, tensor in mapped.items()}  # the file may go

    def _checked(self, name: str) -> Path:
        path = self.folder / name
        if not _DATA_FILE.fullmatch(name) or _digest(path) != path.stem:
            raise ValueError(f"{name} does not match its checksum")
        return path


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def _files_named_in(manifest: Path) -> set[str]:
    text = manifest.read_text("utf-8", "replace") if manifest.is_file() else ""
    return set(_DATA_FILE.findall(text))
