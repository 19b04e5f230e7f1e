"""``W2V2Extractor``: one object that is both a torch module and a scikit-learn transformer."""

import copy
import os
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from torch import Tensor

from iwax._utils import check_count, check_option
from iwax.audio import as_audio
from iwax.extractor.engine import PRECISIONS, Engine
from iwax.extractor.features import FrameFeatures
from iwax.extractor.readout import Readout, check_readout, read_out
from iwax.nn import backbone


class W2V2Extractor(TransformerMixin, BaseEstimator, torch.nn.Module):
    """The first layers of a wav2vec 2.0 model, as a transformer and as a trainable module.

    As a transformer, it turns audio into lazy :class:`FrameFeatures` on a fast path without
    dropout. As a module, ``extractor(waveforms)`` gives differentiable frames. Weights load at
    first need, in eval mode. Weights that you change survive ``fit``, ``clone`` and pickling.

    Parameters
    ----------
    checkpoint : str or path-like, default="facebook/wav2vec2-xls-r-1b"
        A model on the Hugging Face hub, or a folder written by ``save_pretrained``: wav2vec 2.0
        (XLS-R among them), WavLM, HuBERT, UniSpeech-SAT or data2vec.
    n_layers : int, default=12
        How many transformer layers to keep. The encoder's own layer norm stays.
    readout : None, "mean" or float, default=None
        If set, :meth:`transform` returns one vector a clip, for any ordinary estimator: the
        mean over frames, or the frame at this relative position, averaged over the clip's windows.
    standardize : "auto" or bool, default="auto"
        Whether each window gets zero mean and unit variance. "auto" follows the checkpoint's
        preprocessor, and means True for a folder without one.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and else the CPU. A call to ``to()`` wins over it.
    precision : {"auto", "float32", "float16", "bfloat16"}, default="auto"
        The arithmetic of :meth:`transform`. "auto" is float16 on CUDA and float32 on a CPU.
        A clip that overflows is redone in float32. Features are always returned as float32.
    batch_size : "auto" or int, default="auto"
        Windows in a forward pass on a GPU, where "auto" is 128. It halves whenever memory runs
        out. A CPU takes one window at a time, which is fastest there.

    Examples
    --------
    >>> extractor = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=2)
    >>> features = extractor.transform(["a.flac", "b.mp3"])  # doctest: +SKIP
    >>> features.shape, features.read_out("mean").shape  # doctest: +SKIP
    ((2, 201, 768), (2, 768))
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str] = "facebook/wav2vec2-xls-r-1b",
        *,
        n_layers: int = 12,
        readout: Readout | None = None,
        standardize: Literal["auto"] | bool = "auto",
        device: str | torch.device = "auto",
        precision: str = "auto",
        batch_size: Literal["auto"] | int = "auto",
    ) -> None:
        super().__init__()
        self.training = False
        self.checkpoint = checkpoint
        self.n_layers = n_layers
        self.readout = readout
        self.standardize = standardize
        self.device = device
        self.precision = precision
        self.batch_size = batch_size

    # Set when the weights load.
    _preprocessor_standardizes: bool | None = None
    _checkpoint_fingerprint: bytes | None = None
    _engine: tuple[object, Engine] | None = None

    @property
    def network(self) -> Any:
        """The ``transformers`` model, for freezing layers and the like."""
        self._load()
        return self._modules["network"]

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Check the settings, load the weights and return the extractor. It learns nothing."""
        if self.readout is not None:
            check_readout(self.readout)
        check_option("standardize", self.standardize, ["auto", True, False])
        check_option("precision", self.precision, PRECISIONS)
        if self.batch_size != "auto":
            check_count("batch_size", self.batch_size)
        self._load()
        return self

    def transform(self, X: Any) -> Any:
        """Return the clips' frames as a lazy view, or their read-outs.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`Audio` view.

        Returns
        -------
        features : FrameFeatures of shape (n_clips, n_frames, n_channels)
            Or, if ``readout`` is set, an ndarray of shape (n_clips, n_channels).
        """
        features = FrameFeatures(as_audio(X), self.fit())
        readout = self.readout
        if readout is None:
            return features
        sums = np.zeros((len(features), features.shape[2]), np.float32)
        counts = np.zeros((len(features), 1), np.float32)
        for rows, vectors in features.iter_windows(lambda frames: read_out(frames, readout)):
            np.add.at(sums, rows, vectors)
            np.add.at(counts, rows, 1)
        sums /= counts
        return sums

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
        return network(self._standardized(waveforms.to(network.dtype))).last_hidden_state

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
        if self._standardizes():
            return F.layer_norm(waveforms, waveforms.shape[-1:], eps=1e-7)
        return waveforms

    def _signature(self) -> tuple[bytes, bool]:
        return backbone.fingerprint(self.network), self._standardizes()

    def _engine_for(self, signature: tuple[bytes, bool]) -> Engine:
        if signature != self._signature():
            raise RuntimeError(
                "The extractor's weights or settings changed after this view was made. "
                "Call transform again."
            )
        key = (signature, self.network.device, self.precision, self.batch_size)
        if self._engine is None or self._engine[0] != key:
            self._engine = key, Engine(self.network, self.precision, self.batch_size)
        return self._engine[1]

    # Loading at first need. Every method of a parent module reaches one of the four overrides.

    @property
    def _is_loaded(self) -> bool:
        return "network" in vars(self).get("_modules", ())

    def _load(self) -> None:
        if not self._is_loaded:
            check_count("n_layers", self.n_layers)
            device = _resolve_device(self.device)
            checkpoint = os.fspath(self.checkpoint)
            self._adopt(backbone.load_backbone(checkpoint, int(self.n_layers)), device)
            self._preprocessor_standardizes = backbone.expects_standardized_input(checkpoint)
            self._checkpoint_fingerprint = backbone.fingerprint(self.network)

    def _adopt(self, network: torch.nn.Module, device: torch.device) -> None:
        with torch.inference_mode(False):
            self._modules["network"] = network.to(device).train(self.training)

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

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_loaded:
            if name in {"checkpoint", "n_layers"} and str(value) != str(getattr(self, name)):
                if backbone.fingerprint(self.network) != self._checkpoint_fingerprint:
                    raise ValueError(
                        f"Changing {name} would drop this extractor's trained or restored "
                        "weights. Make a new W2V2Extractor instead."
                    )
                del self._modules["network"]
                self._engine = None
            elif name == "device" and value != self.device:
                self._adopt(self.network, _resolve_device(value))
        super().__setattr__(name, value)

    # Copies.

    def __sklearn_clone__(self) -> Self:
        if self._is_loaded:
            return copy.deepcopy(self).eval()
        return super().__sklearn_clone__()

    def __getstate__(self) -> dict[str, Any]:
        # The network itself does not pickle, and CUDA tensors would not open on a CPU.
        state = super().__getstate__() | {"_modules": {}, "_engine": None}
        if self._is_loaded:
            network = self.network
            state["network"] = {
                "config": backbone.describe_config(network.config),
                "weights": {name: value.cpu() for name, value in network.state_dict().items()},
                "frozen": {name for name, p in network.named_parameters() if not p.requires_grad},
                "device": network.device,
            }
            if network.device == _usable_device(self.device):  # not moved by to()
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
        self._adopt(backbone.build_backbone(config, weights), _usable_device(device))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def _resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that was asked for, or raise if this machine lacks it."""
    usable = _usable_device(device)
    if device != "auto" and usable.type != torch.device(device).type:
        raise ValueError(f"device={device!r} is not available here. Set device='auto' or 'cpu'.")
    return usable


def _usable_device(device: str | torch.device) -> torch.device:
    """Return the device that was asked for, or the CPU if this machine lacks that GPU."""
    try:
        asked = torch.device("cuda" if device == "auto" else device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"device must be 'auto', 'cpu' or like 'cuda:0', got {device!r}."
        ) from error
    if asked.type != "cuda":
        return asked
    if not torch.cuda.is_available() or (asked.index or 0) >= torch.cuda.device_count():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device()) if asked.index is None else asked
