"""Turn estimators into JSON values and data files, and back, without running code from either."""

import inspect
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from iwax import sasv
from iwax._migrations import migrate
from iwax.audio import AddNoise, RawBoost, Reverberate, SincBandFilter, conditions
from iwax.calibration import LLRCalibrator
from iwax.classifier import BOOSTERS, IWAXClassifier
from iwax.detection.frames import FrameHead
from iwax.detectors import AASISTDetector, PublishedDetector, SpectrogramDetector
from iwax.extractor import Pooling, W2V2Extractor
from iwax.extractor.readout import Position, SideBySide
from iwax.metrics import Costs
from iwax.training import FineTune, Training

Class = TypeVar("Class", bound=type)
Json: TypeAlias = "bool | int | float | str | list[Any] | dict[str, Any] | None"
WriteFile = Callable[[str, Callable[[Path], object]], str]
"""Takes a suffix and a function that writes to a path, and returns the name of the file."""
ReadFile = Callable[[str], bytes]
"""Takes such a name, and returns the file's contents."""

# Their parameters come and go between releases, so only those that the user set are saved.
_SKLEARN_STEPS = (StandardScaler, LogisticRegression)
_CLASSES = {
    cls.__name__: cls
    for cls in [
        *(Pipeline, FrozenEstimator, SincBandFilter, W2V2Extractor, IWAXClassifier),
        *(AASISTDetector, LLRCalibrator, Training, FineTune, RawBoost, AddNoise, Reverberate),
        *(SpectrogramDetector, sasv.ResNetEmbedder, sasv.WavLMEmbedder, sasv.PrecomputedEmbedder),
        *(sasv.SpeakerVerifier, sasv.SASVGate, sasv.SASVCascade),
        *(PublishedDetector, Pooling, Position, SideBySide, FrameHead),
        *conditions.Condition.__subclasses__(),
        *_SKLEARN_STEPS,
    ]
}
_MAX_VALUES_IN_JSON = 4096
_FILE_KEYS = {"file", "tensors", "large_array"}  # a data file is named under no other key


class UnsupportedModelError(ValueError):
    """The model is whole, but this release cannot open it."""


def register(cls: Class) -> Class:
    """Let :func:`~iwax.save` and :func:`~iwax.load` handle a class of your own.

    Its parameters and its attributes that end in an underscore are saved, so they must be data:
    numbers, text, arrays, tables, state dicts, or other registered objects.

    Parameters
    ----------
    cls : type
        An estimator, or a dataclass such as a read-out. Register it wherever you load the model.

    Returns
    -------
    cls : type
        The same class, so that this works as a decorator.
    """
    known = _CLASSES.get(cls.__name__, cls)
    if known.__module__ != cls.__module__:
        raise ValueError(f"{known.__module__} has a class called {cls.__name__}. Rename yours.")
    _CLASSES[cls.__name__] = cls
    return cls


def encode(model: BaseEstimator, write_file: WriteFile, *, front_end: bool = True) -> Json:
    """Return the manifest's entry for a model, and write its weights and trees."""
    return _Writer(write_file, front_end).encode(model)


def decode(manifest: dict[str, Any], read_file: ReadFile) -> BaseEstimator:
    """Build the model that a manifest describes."""
    return _Reader(read_file, manifest["format"]).decode(manifest["model"])


def file_names(node: Json) -> Iterator[str]:
    """Yield the data files that an entry refers to, and no text that only looks like one."""
    if isinstance(node, list):
        for item in node:
            yield from file_names(item)
    elif isinstance(node, dict):
        for key, item in node.items():
            if key in _FILE_KEYS and isinstance(item, str):
                yield item
            else:
                yield from file_names(item)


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

    def __init__(self, write_file: WriteFile, front_end: bool) -> None:
        self.write_file, self.writes_front_end = write_file, front_end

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
                file = self.write_file(cls.suffix, lambda path: path.write_bytes(value.to_bytes()))
                return {"booster": {"library": library, "file": file}}
        if type(value) not in _CLASSES.values():
            if callable(value) and template:  # the user's augmentation, which scoring never needs
                return {"function": getattr(value, "__name__", type(value).__name__)}
            raise TypeError(
                f"Cannot save a {type(value).__name__}: a saved model holds only "
                f"{', '.join(_CLASSES)}. Use iwax.persistence.register, or else joblib.dump."
            )
        return {"estimator": self._encode_estimator(value, template)}

    def _encode_estimator(self, estimator: Any, template: bool) -> dict[str, Any]:
        if hasattr(estimator, "get_params"):
            params = estimator.get_params(deep=False)
        else:
            params = {field.name: getattr(estimator, field.name) for field in fields(estimator)}
        fitted = {name: value for name, value in vars(estimator).items() if name.endswith("_")}
        if isinstance(estimator, Pipeline):
            params["memory"] = None  # a cache on this machine, which would unpickle its files
        if isinstance(estimator, W2V2Extractor):
            params["cache_dir"] = None  # a loaded model must not choose where to write
        if isinstance(estimator, _SKLEARN_STEPS):
            defaults = type(estimator)().get_params()
            params = {name: p for name, p in params.items() if repr(p) != repr(defaults[name])}
            # A scaler's partial_fit needs its count to come back as NumPy's, not as a float.
            fitted |= {name: np.array(v) for name, v in fitted.items() if isinstance(v, np.generic)}
        clones_params = template or isinstance(estimator, IWAXClassifier | Training)
        node = {
            "class": type(estimator).__name__,
            "params": {name: self.encode(p, template=clones_params) for name, p in params.items()},
            "fitted": {name: self.encode(value) for name, value in fitted.items()},
        }
        # What set_output chose. scikit-learn has no public way to ask.
        if output := vars(estimator).get("_sklearn_output_config", {}).get("transform"):
            node["output"] = output
        if isinstance(estimator, W2V2Extractor) and not self.writes_front_end:
            if not estimator.matches_checkpoint:
                raise ValueError(
                    "front_end=False would lose the extractor's trained, edited or restored "
                    "weights. Save with front_end=True."
                )
        elif isinstance(estimator, W2V2Extractor) and (estimator.is_loaded or not template):
            network = estimator.export_front_end()
            file = self._write_tensors(network.pop("weights"))
            node["network"] = network | {"file": file}
        return node

    def _write_tensors(self, tensors: dict[str, torch.Tensor]) -> str:
        packed = {name: tensor.contiguous() for name, tensor in tensors.items()}
        return self.write_file(
            "safetensors", lambda path: safetensors.torch.save_file(packed, path)
        )


class _Reader:
    """The inverse of :class:`_Writer`."""

    def __init__(self, read_file: ReadFile, saved_format: int) -> None:
        self.read_file, self.saved_format = read_file, saved_format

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
                if (name := contents["library"]) not in BOOSTERS:
                    raise UnsupportedModelError(f"It needs the head {name!r}. Add it to BOOSTERS.")
                return BOOSTERS[name].from_bytes(self.read_file(contents["file"]))
            case "estimator":
                return self._decode_estimator(contents)
        raise ValueError(f"it has an entry of the unknown kind {kind!r}")

    def _decode_each(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in nodes.items()}

    def _decode_estimator(self, node: dict[str, Any]) -> Any:
        if node["class"] not in _CLASSES:
            raise UnsupportedModelError(
                f"It names the class {node['class']!r}, and only {', '.join(_CLASSES)} load. "
                "Register it if it is yours, or upgrade iwax if a newer one saved it."
            )
        params, fitted = self._decode_each(node["params"]), self._decode_each(node["fitted"])
        has_cache = params.get("memory") or params.get("cache_dir")
        if has_cache or not all(re.fullmatch(r"[a-z]\w*_", name) for name in fitted):
            raise ValueError(f"its {node['class']} has settings that iwax.save never writes")
        cls = _CLASSES[node["class"]]
        state = migrate(cls, params | fitted, self.saved_format)
        fitted = {name: state.pop(name) for name in list(state) if name.endswith("_")}
        estimator: Any = cls(**_known_params(cls, state) if cls in _SKLEARN_STEPS else state)
        vars(estimator).update(fitted)
        if output := node.get("output"):
            estimator.set_output(transform=output)
        if network := node.get("network"):
            estimator.import_front_end(network | {"weights": self._read_tensors(network["file"])})
        return estimator

    def _read_tensors(self, name: str) -> dict[str, torch.Tensor]:
        return safetensors.torch.load(self.read_file(name))


def _known_params(cls: type, params: dict[str, Any]) -> dict[str, Any]:
    """Leave out the parameters that the installed scikit-learn does not have."""
    known = inspect.signature(cls).parameters
    if unknown := {name: value for name, value in params.items() if name not in known}:
        warnings.warn(
            f"The saved {cls.__name__} was fitted with {unknown}, which this scikit-learn does "
            "not take. It keeps what it learnt. Check its settings before you fit it again.",
            stacklevel=1,
        )
    return {name: value for name, value in params.items() if name in known}
