"""``AASISTDetector``: the AASIST graph network, trained here or published."""

import copy
import os
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from torch import Tensor, nn

from iwax._labels import BONAFIDE, SPOOF
from iwax._steps import list_steps
from iwax._utils import check_option
from iwax.audio import Audio, as_audio
from iwax.detection import Scorer, WindowScores
from iwax.detection.base import Windows
from iwax.detectors.base import NetworkDetector, to_log_odds
from iwax.extractor import FrameFeatures, W2V2Extractor
from iwax.extractor.differentiable import States
from iwax.extractor.readout import OfFrames
from iwax.nn.aasist import RawAASIST, restore_aasist
from iwax.nn.devices import resolve_device
from iwax.nn.frontend import OUTPUT
from iwax.nn.graph import GraphBackend
from iwax.nn.published.aasist import read_aasist
from iwax.nn.weights import cpu_weights
from iwax.training import FineTune, Training
from iwax.training.clips import prepare_clips
from iwax.training.networks import fit_network


class _Preset(NamedTuple):
    checkpoint: str
    n_layers: int
    standardize: bool
    method: str


_PRESETS = {
    "aasist": None,
    "aasist_l": None,
    "w2v2_aasist": _Preset("facebook/wav2vec2-xls-r-1b", 12, False, "top_layers"),
    "wpt_aasist": _Preset("facebook/wav2vec2-large-xlsr-53", 24, True, "wavelet_prompts"),
}


class AASISTDetector(NetworkDetector[GraphBackend]):
    """The AASIST graph network, on raw audio or on a fine-tuned wav2vec 2.0 front-end.

    Parameters
    ----------
    architecture : {"aasist", "aasist_l", "w2v2_aasist", "wpt_aasist"}, default="aasist"
        Raw AASIST and its light form; the iWAX paper's baseline, on 12 layers of XLS-R 1B
        without standardisation; or wavelet prompts on the 24 layers of XLSR-53, with it.
    checkpoint : str or path-like, default=None
        A front-end on the Hugging Face hub or in a folder, in place of the architecture's own.
    n_layers : int, default=None
        How many of its transformer layers to keep. By default the architecture's number.
    standardize : "auto" or bool, default=None
        Whether each window gets zero mean and unit variance. By default as the architecture has it.
    training : Training or FineTune, default=None
        Changes to the architecture's published recipe.
    windows : {"all", "disjoint", "first"}, default="all"
        Whether a clip's score comes from its overlapping windows that hold speech, from every
        window without overlap, or from the first alone.
    spoof_label : label, default=None
        The spoof class, where the labels do not say.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and else the CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    history_ : DataFrame
        Each epoch's learning rate, losses and validation EER. A published model has none.
    weights_ : dict of str to Tensor
        The state of ``network_``, whose two logits are of ``classes_`` in reverse.
    extractor_ : W2V2Extractor or None
        The tuned front-end.

    Examples
    --------
    >>> detector = AASISTDetector.from_checkpoint("AASIST.pth")  # doctest: +SKIP
    >>> detector.predict(["call.m4a"])  # doctest: +SKIP
    array(['bonafide'], dtype='<U8')
    """

    def __init__(
        self,
        architecture: str = "aasist",
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        n_layers: int | None = None,
        standardize: Literal["auto"] | bool | None = None,
        training: Training | None = None,
        windows: Windows = "all",
        spoof_label: Any = None,
        device: str | torch.device = "auto",
    ) -> None:
        self.architecture = architecture
        self.checkpoint = checkpoint
        self.n_layers = n_layers
        self.standardize = standardize
        self.training = training
        self.windows = windows
        self.spoof_label = spoof_label
        self.device = device

    @classmethod
    def from_checkpoint(cls, path: str | os.PathLike[str], **params: Any) -> Self:
        """Load a published AASIST file, or one in the iWAX or wavelet prompt authors' layout.

        A missing, extra or misshapen tensor is refused by name, and no code in the file runs.

        Parameters
        ----------
        path : str or path-like
            A state dict saved by ``torch.save``.
        **params
            For the constructor. Pass ``checkpoint`` if the file's front-end is not XLS-R; only
            its configuration is read.

        Returns
        -------
        detector : AASISTDetector
            Fitted, with the classes "bonafide" and "spoof".
        """
        checkpoint = params.get("checkpoint")
        architecture, weights, front_end = read_aasist(path, checkpoint and os.fspath(checkpoint))
        detector, extractor = cls(architecture, **params), None
        if front_end is not None:
            detector.n_layers = front_end.geometry.n_layers
            extractor = detector._make_extractor()
            extractor.finetune = None
            extractor.set_front_end(front_end, resolve_device(detector.device))
        weights = {name: tensor.clone() for name, tensor in weights.items()}  # the file may go
        return detector._set_system(np.array([BONAFIDE, SPOOF]), weights, extractor)

    @classmethod
    def from_extractor(cls, extractor: W2V2Extractor, **params: Any) -> Self:
        """Return the system that a fine-tuning run trained, without training again.

        Parameters
        ----------
        extractor : W2V2Extractor
            Fitted with ``finetune``. It is copied. If filters came before it in a Pipeline,
            put them before the detector too.
        **params
            For the constructor, such as ``windows``.

        Returns
        -------
        detector : AASISTDetector
            Fitted.
        """
        extractor = list_steps(extractor)[-1]
        if not extractor.is_tuned:
            raise ValueError(
                "This extractor has no back-end. Fit it with finetune=FineTune() first."
            )
        names = "checkpoint", "n_layers", "standardize", "device"
        shared = {name: getattr(extractor, name) for name in names}
        shared["training"] = clone(extractor.finetune, safe=False)
        is_prompted = extractor.front_end.backend_layer != OUTPUT
        detector = cls("wpt_aasist" if is_prompted else "w2v2_aasist", **shared | params)
        return detector._set_tuned_system(copy.deepcopy(extractor))

    def as_module(self, at: Any = None) -> Scorer:
        """Return the system as a differentiable module, which shares its weights.

        Parameters
        ----------
        at : audio of one clip, default=None
            If given, a front-end standardises every window by this clip's mean and deviation.

        Returns
        -------
        module : Scorer
            From filtered windows of shape (batch, 64600) to the log-odds of ``classes_[1]``.
        """
        backend, extractor = self._scoring_network(), self.extractor_

        def head(embeddings: Tensor) -> Tensor:
            return to_log_odds(backend.out_layer(embeddings))

        if extractor is None:
            return Scorer(backend, backend.embed, head)
        view = None if at is None else FrameFeatures(as_audio(at), extractor)
        states = States(extractor, (extractor.front_end.backend_layer,), view)
        parts = nn.ModuleList([states, backend])
        return Scorer(parts, lambda windows: backend.embed(states(windows)[0]), head)

    def _score_windows(self, audio: Audio, hop: int | None) -> Iterator[WindowScores]:
        if self.extractor_ is None:
            yield from super()._score_windows(audio, hop)
            return
        backend, layer = self._scoring_network(), self.extractor_.front_end.backend_layer

        def log_odds_then_embedding(frames: Tensor) -> Tensor:
            embeddings = backend.embed(frames)
            return torch.column_stack([to_log_odds(backend.out_layer(embeddings)), embeddings])

        frames = FrameFeatures(audio, self.extractor_)
        reducer = OfFrames(log_odds_then_embedding, (layer,))
        for places, (values,) in frames.read_windows([reducer], hop):
            yield WindowScores(places, values[:, 0], values[:, 1:])

    def _check_params(self) -> None:
        check_option("architecture", self.architecture, _PRESETS)
        if not isinstance(self.training, Training | None):
            raise TypeError(
                f"training must be a Training, a FineTune or None, got {self.training!r}."
            )
        sets_front_end = self.checkpoint or self.n_layers or self.standardize
        if _PRESETS[self.architecture]:
            self._make_extractor()
        elif sets_front_end or isinstance(self.training, FineTune):
            raise ValueError(
                f"architecture={self.architecture!r} has no front-end to set or fine-tune. Use "
                "'w2v2_aasist', or from_checkpoint for published weights."
            )

    def _train(
        self, X: Audio, y: ArrayLike, groups: ArrayLike | None, X_val: Any, y_val: ArrayLike | None
    ) -> np.ndarray:
        if _PRESETS[self.architecture]:
            extractor = self._make_extractor().fit(X, y, groups, X_val=X_val, y_val=y_val)
            self._set_tuned_system(extractor)
            return extractor.tuned_hashes_
        settings, light = (self.training or Training()).resolved(), self.architecture == "aasist_l"
        device = resolve_device(self.device)
        data = prepare_clips(X, y, groups, X_val, y_val, settings)
        network, self.history_ = fit_network(lambda: RawAASIST(light=light), data, settings, device)
        self._set_system(data.classes, cpu_weights(network), None)
        return data.train.hashes

    def _rebuild(self, *, copy: bool) -> GraphBackend:
        width = None if self.extractor_ is None else self.extractor_.front_end.geometry.n_channels
        return restore_aasist(self.weights_, width, copy=copy)

    def _device(self) -> torch.device:
        return super()._device() if self.extractor_ is None else self.extractor_.front_end.device

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "device" and getattr(self, "extractor_", None) is not None:
            self.extractor_.device = value
        super().__setattr__(name, value)

    def _make_extractor(self) -> W2V2Extractor:
        preset: Any = _PRESETS[self.architecture]
        finetune = self.training or Training()
        if not isinstance(finetune, FineTune):
            finetune = FineTune(preset.method, **vars(finetune))
        if (finetune.method == "wavelet_prompts") != (preset.method == "wavelet_prompts"):
            raise ValueError(
                f"architecture={self.architecture!r} does not go with method={finetune.method!r}: "
                "'wpt_aasist' is the one with wavelet prompts. Change one of them."
            )
        return W2V2Extractor(
            self.checkpoint or preset.checkpoint,
            n_layers=preset.n_layers if self.n_layers is None else self.n_layers,
            standardize=preset.standardize if self.standardize is None else self.standardize,
            finetune=clone(finetune),
            device=self.device,
        )

    def _set_tuned_system(self, extractor: W2V2Extractor) -> Self:
        self.history_ = extractor.history_
        extractor.device = self.device
        return self._set_system(extractor.classes_, extractor.backend_weights_, extractor)

    def _set_system(
        self, classes: np.ndarray, weights: dict[str, Tensor], extractor: W2V2Extractor | None
    ) -> Self:
        self.classes_, self.weights_, self.shift_model_ = classes, weights, None
        self.extractor_: Any = extractor
        return self
