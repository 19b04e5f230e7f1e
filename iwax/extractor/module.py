"""The torch face of the extractor: a module whose weights load at first need."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from sklearn.base import BaseEstimator
from torch import Tensor

from iwax._utils import check_count
from iwax.extractor.engine import Engine
from iwax.nn import backbone
from iwax.nn.devices import resolve_device, usable_device
from iwax.nn.fused import inference_copy
from iwax.nn.weights import Watcher, cpu_weights, digest, fingerprint


class LazyBackbone(BaseEstimator, torch.nn.Module):
    """Loads, runs and copies the network that a subclass's settings name."""

    checkpoint: str | os.PathLike[str]
    n_layers: int
    standardize: Any
    device: str | torch.device
    precision: str
    batch_size: int | str
    # An extractor that was pickled by iwax 0.1 has neither.
    torch_compile: bool | str = "auto"
    cache_dir: str | os.PathLike[str] | None = None

    # Set when the weights load.
    _preprocessor_standardizes: bool | None = None
    _checkpoint_fingerprint: bytes | None = None
    _engine: tuple[object, Engine] | None = None
    _digest: str | None = None
    _watcher: Watcher | None = None

    @property
    def network(self) -> Any:
        """The ``transformers`` model, for freezing layers and the like."""
        self._load()
        return self._modules["network"]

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
        network = self.network
        waveforms = torch.as_tensor(waveforms, device=network.device)
        width, _ = backbone.frame_geometry(network.config)
        if waveforms.ndim != 2 or waveforms.shape[1] < width or not waveforms.is_floating_point():
            raise ValueError(
                f"waveforms must be floats of shape (batch, at least {width} samples), got "
                f"{waveforms.dtype} of shape {tuple(waveforms.shape)}. Or call transform."
            )
        return backbone.stock_frames(network, self._standardized(waveforms.to(network.dtype)))

    # What FrameFeatures reads.

    def _standardizes(self) -> bool:
        if self.standardize != "auto":
            return self.standardize
        if self._preprocessor_standardizes is None:
            raise ValueError(
                f"The preprocessor of {self.checkpoint} could not be read. "
                "Set standardize=True or standardize=False."
            )
        return self._preprocessor_standardizes

    def _standardized(self, waveforms: Tensor) -> Tensor:
        return backbone.standardize(waveforms) if self._standardizes() else waveforms

    def _signature(self) -> tuple[bytes, bool]:
        self._watcher = self._watcher or Watcher()
        weights, self._n_edits = self._watcher.look(self.network)
        return weights, self._standardizes()

    def _engine_for(self, signature: tuple[bytes, bool], for_backend: bool) -> Engine:
        if signature != self._signature():
            raise RuntimeError(
                "The extractor's weights or settings changed after this view was made. "
                "Call transform again."
            )
        settings = self.network.device, self.precision, self.batch_size, self.torch_compile
        key = (signature, self._n_edits, for_backend, settings)
        if self._engine is None or self._engine[0] != key:
            make_copy = partial(inference_copy, self.network, for_backend=for_backend)
            self._engine, self._digest = (key, Engine(make_copy, *settings)), None
        return self._engine[1]

    def _identity(self) -> list[Any]:
        """Describe all that decides the current engine's features, for the cache."""
        network = self.network
        self._digest = self._digest or digest(network)
        config = backbone.describe_config(network.config)
        return [self._digest, self._standardizes(), config, repr(network)]

    # Loading at first need. Every method of a parent module reaches one of the four overrides.

    @property
    def _is_loaded(self) -> bool:
        return "network" in vars(self).get("_modules", ())

    def _load(self) -> None:
        if not self._is_loaded:
            check_count("n_layers", self.n_layers)
            device = resolve_device(self.device)
            checkpoint = os.fspath(self.checkpoint)
            self._adopt(backbone.load_backbone(checkpoint, int(self.n_layers)), device)
            self._preprocessor_standardizes = backbone.expects_standardized_input(checkpoint)
            self._checkpoint_fingerprint = fingerprint(self.network)

    def _adopt(self, network: torch.nn.Module, device: torch.device) -> None:
        with torch.inference_mode(False):
            self._modules["network"] = network.to(device).train(self.training)
        self._engine = self._watcher = None

    def named_modules(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        """Load the weights, then act as :meth:`torch.nn.Module.named_modules`."""
        self._load()
        return super().named_modules(*args, **kwargs)

    def named_children(self) -> Iterator[tuple[str, torch.nn.Module]]:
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

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._engine = self._watcher = None  # after to("cpu"), its copies must not stay on the GPU
        return super()._apply(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_loaded:
            if name in {"checkpoint", "n_layers"} and str(value) != str(getattr(self, name)):
                if fingerprint(self.network) != self._checkpoint_fingerprint:
                    raise ValueError(
                        f"Changing {name} would drop this extractor's trained or restored "
                        "weights. Make a new W2V2Extractor instead."
                    )
                del self._modules["network"]
                self._engine = self._watcher = None
            elif name == "device" and value != self.device:
                self._adopt(self.network, resolve_device(value))
        super().__setattr__(name, value)

    # Copies.

    def __getstate__(self) -> dict[str, Any]:
        # The network itself does not pickle, and CUDA tensors would not open on a CPU.
        state = super().__getstate__() | {"_modules": {}, "_engine": None, "_watcher": None}
        if self._is_loaded:
            network = self.network
            state["network"] = {
                "config": backbone.describe_config(network.config),
                "weights": cpu_weights(network),
                "frozen": {name for name, p in network.named_parameters() if not p.requires_grad},
                "device": network.device,
            }
            if network.device == usable_device(self.device):  # not moved by to()
                state["network"]["device"] = self.device
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.pop("network", None)
        super().__setstate__(state)
        if saved:
            self._restore(saved["config"], saved["weights"], saved["device"])
            for name, parameter in self.network.named_parameters():
                parameter.requires_grad_(name not in saved["frozen"])

    def _restore(
        self, config: dict[str, Any], weights: dict[str, Tensor], device: str | torch.device
    ) -> None:
        self._adopt(backbone.build_backbone(config, weights), usable_device(device))
