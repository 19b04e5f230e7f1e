"""The torch face of the extractor: a module whose weights load at first need."""

import copy
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from iwax._migrations import Migrating
from iwax._utils import check_count
from iwax.inference.runner import Runner
from iwax.nn.devices import resolve_device, usable_device
from iwax.nn.frontend import FrontEnd, standardize
from iwax.nn.published import backbones
from iwax.nn.wav2vec2 import front_end_class
from iwax.nn.weights import cpu_weights, fingerprint


class LazyFrontEnd(Migrating, BaseEstimator, nn.Module):
    """Loads, runs and copies the front-end that a subclass's settings name."""

    checkpoint: str | os.PathLike[str]
    revision: str | None
    n_layers: int
    standardize: Literal["auto"] | bool
    device: str | torch.device
    precision: str
    batch_size: Literal["auto"] | int
    torch_compile: Literal["auto"] | bool
    cache_dir: str | os.PathLike[str] | None
    cache_limit: float
    allow_tuned_clips: bool
    tuned_hashes_: np.ndarray

    # Set when the weights load. Only the network is a submodule, so that it names the state dict.
    _wrap: Callable[[nn.Module], FrontEnd]
    _preprocessor_standardizes: bool | None = None
    _checkpoint_fingerprint: bytes | None = None
    _runner: Runner | None = None

    @property
    def network(self) -> Any:
        """The ``transformers`` model, for freezing layers and the like."""
        self._load()
        return self._modules["network"]

    @property
    def front_end(self) -> FrontEnd:
        """The network as a :class:`~iwax.nn.FrontEnd`, which can read any of its layers."""
        network = self.network
        return self._wrap(network)

    @property
    def runner(self) -> Runner:
        """What the lazy views run."""
        if self._runner is None or self._runner.front_end.network is not self.network:
            self._runner = Runner(self.front_end)
        resolve_device(str(self._runner.front_end.device))  # to("mps") passes by the setting
        return self._runner

    @property
    def standardizes(self) -> bool:
        """Whether each window gets zero mean and unit variance."""
        if self.standardize != "auto":
            return self.standardize
        self._load()
        if self._preprocessor_standardizes is None:
            raise ValueError(
                f"The preprocessor of {self.checkpoint} could not be read. "
                "Set standardize=True or standardize=False."
            )
        return self._preprocessor_standardizes

    @property
    def is_loaded(self) -> bool:
        """Whether the weights are in memory."""
        return "network" in vars(self).get("_modules", ())

    @property
    def matches_checkpoint(self) -> bool:
        """Whether loading ``checkpoint`` again would give the same network."""
        if not self.is_loaded:
            return True
        is_same = fingerprint(self.network) == self._checkpoint_fingerprint
        return is_same and not self.front_end.edits()

    def forward(self, waveforms: Tensor) -> Tensor:
        """Return differentiable frames, with dropout after ``train()``.

        Parameters
        ----------
        waveforms : Tensor of shape (batch, n_samples)
            Floats at 16 kHz, at least 400 of them. They move to the module's device.

        Returns
        -------
        frames : Tensor of shape (batch, n_frames, n_channels)
        """
        front_end = self.front_end
        waveforms = torch.as_tensor(waveforms, device=front_end.device)
        width = front_end.geometry.frame_width
        if waveforms.ndim != 2 or waveforms.shape[1] < width or not waveforms.is_floating_point():
            raise ValueError(
                f"waveforms must be floats of shape (batch, at least {width} samples), got "
                f"{waveforms.dtype} of shape {tuple(waveforms.shape)}. Or call transform."
            )
        waveforms = waveforms.to(next(front_end.parameters()).dtype)
        return front_end(standardize(waveforms) if self.standardizes else waveforms)[0]

    def set_front_end(self, front_end: FrontEnd, device: torch.device | None = None) -> Self:
        """Use this front-end in place of the checkpoint's, on ``device`` or else its own."""
        with torch.inference_mode(False):
            network = front_end.network.to(device or usable_device(self.device))
        self._modules["network"] = network.train(self.training)
        self._wrap = partial(type(front_end), settings=front_end.settings)
        self._checkpoint_fingerprint = self._runner = None
        return self

    def export_front_end(self) -> dict[str, Any]:
        """Return the front-end as JSON values and tensors, or raise if edits would be lost."""
        return {
            "config": self.front_end.config(),
            "preprocessor_standardizes": self._preprocessor_standardizes,
            "weights": cpu_weights(self.network),
        }

    def import_front_end(self, data: dict[str, Any], device: torch.device | None = None) -> None:
        """Take back what :meth:`export_front_end` returned."""
        config = data["config"]
        self.set_front_end(front_end_class(config).from_config(config, data["weights"]), device)
        self._preprocessor_standardizes = data["preprocessor_standardizes"]

    # Loading at first need. Every method of a parent module reaches one of the four overrides.

    def _load(self) -> None:
        if not self.is_loaded:
            check_count("n_layers", self.n_layers)
            device = resolve_device(self.device)
            front_end, self._preprocessor_standardizes = backbones.load_front_end(
                self.checkpoint, int(self.n_layers), self.revision
            )
            self.set_front_end(front_end, device)
            self._checkpoint_fingerprint = fingerprint(self.network)

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, nn.Module]]:
        """Load the weights, then act as :meth:`torch.nn.Module.named_modules`."""
        self._load()
        return super().named_modules(*args, **kwargs)

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        """Load the weights, then act as :meth:`torch.nn.Module.named_children`."""
        self._load()
        return super().named_children()

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Load the weights, then act as :meth:`torch.nn.Module.state_dict`."""
        self._load()
        return super().state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._load()
        super()._load_from_state_dict(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        self._runner = None  # after to("cpu"), its copies must not stay on the GPU
        return super()._apply(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.is_loaded and name in {"checkpoint", "revision", "n_layers"}:
            if str(value) != str(getattr(self, name)):
                if not self.matches_checkpoint:
                    raise ValueError(
                        f"Changing {name} would drop this extractor's trained, edited or restored "
                        "weights. Make a new W2V2Extractor instead."
                    )
                del self._modules["network"]
                self._runner = None
        elif self.is_loaded and name == "device" and value != self.device:
            with torch.inference_mode(False):
                self.to(resolve_device(value))
        super().__setattr__(name, value)

    # Copies.

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        copied = memo[id(self)] = type(self).__new__(type(self))
        with torch.inference_mode(False):
            copied.__dict__.update(copy.deepcopy(vars(self) | {"_runner": None}, memo))
        return copied

    def __getstate__(self) -> dict[str, Any]:
        # The network itself does not pickle, and CUDA tensors would not open on a CPU.
        state: dict[str, Any] = super().__getstate__() | {"_modules": {}, "_runner": None}
        if self.is_loaded:
            del state["_wrap"]
            device, parameters = self.front_end.device, self.network.named_parameters()
            state["network"] = self.export_front_end() | {
                "frozen": {name for name, parameter in parameters if not parameter.requires_grad},
                "device": self.device if device == usable_device(self.device) else device,
            }
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if saved := self.__dict__.pop("network", None):
            self.import_front_end(saved, usable_device(saved["device"]))
            self._checkpoint_fingerprint = state.get("_checkpoint_fingerprint")
            for name, parameter in self.network.named_parameters():
                parameter.requires_grad_(name not in saved["frozen"])
