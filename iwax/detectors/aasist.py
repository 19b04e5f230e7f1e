"""``AASISTDetector``: the AASIST graph network, trained here or published."""

import copy
import os
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from iwax._labels import BONAFIDE, SPOOF
from iwax._scoring import list_steps
from iwax._utils import check_option
from iwax.audio import Audio
from iwax.detectors.base import NetworkDetector
from iwax.extractor import FrameFeatures, W2V2Extractor
from iwax.extractor.engine import Batches
from iwax.nn.aasist import RawAASIST, restore_aasist
from iwax.nn.devices import resolve_device, usable_device
from iwax.nn.published import read_published
from iwax.nn.weights import cpu_weights
from iwax.training import FineTune, Training
from iwax.training.clips import prepare_clips


class _FrontEnd(NamedTuple):
    checkpoint: str
    n_layers: int
    standardize: bool
    method: str


_FRONT_ENDS = {
    "aasist": None,
    "aasist_l": None,
    "w2v2_aasist": _FrontEnd("facebook/wav2vec2-xls-r-1b", 12, False, "top_layers"),
    "wpt_aasist": _FrontEnd("facebook/wav2vec2-large-xlsr-53", 24, True, "wavelet_prompts"),
}


class AASISTDetector(NetworkDetector):
    """The AASIST graph network, on raw audio or on a fine-tuned wav2vec 2.0 front-end.

    Parameters
    ----------
    architecture : {"aasist", "aasist_l", "w2v2_aasist", "wpt_aasist"}, default="aasist"
        Raw AASIST and its light form; the iWAX paper's baseline, on 12 layers of XLS-R 1B
        without standardisation; or wavelet prompts on the 24 layers of XLSR-53, with it.
    checkpoint, n_layers, standardize : default=None
        As for :class:`~iwax.W2V2Extractor`, in place of the architecture's own.
    training : Training or FineTune, default=None
        Changes to the architecture's published recipe.
    windows, spoof_label
        As for :class:`~iwax.IWAXClassifier`.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and else the CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    history_ : DataFrame
        As for :class:`~iwax.W2V2Extractor`. A published model has none.
    weights_ : dict of str to Tensor
        The state of ``network_``.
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
        windows: Literal["all", "first"] = "all",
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
        architecture, weights, network = read_published(path, checkpoint and os.fspath(checkpoint))
        detector, extractor = cls(architecture, **params), None
        if network is not None:
            detector.n_layers = network.config.num_hidden_layers
            extractor = detector._make_extractor()
            extractor.finetune = None
            extractor._adopt(network, resolve_device(detector.device))
        return detector._keep(np.array([BONAFIDE, SPOOF]), weights, extractor)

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
        if not hasattr(extractor, "backend_weights_"):
            raise ValueError(
                "This extractor has no back-end. Fit it with finetune=FineTune() first."
            )
        extractor = copy.deepcopy(list_steps(extractor)[-1])
        shared = {
            name: getattr(extractor, name)
            for name in ("checkpoint", "n_layers", "standardize", "device")
        }
        architecture = "wpt_aasist" if hasattr(extractor.network, "prompts") else "w2v2_aasist"
        detector = cls(
            architecture, **shared | {"training": clone(extractor.finetune, safe=False)} | params
        )
        return detector._keep_tuned(extractor)

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train from the start.

        Parameters
        ----------
        X, y, groups, X_val, y_val
            As for :meth:`iwax.W2V2Extractor.fit`.

        Returns
        -------
        self : AASISTDetector
        """
        check_option("architecture", self.architecture, _FRONT_ENDS)
        self._check_scoring(y)
        if not isinstance(self.training, Training | None):
            raise TypeError(
                f"training must be a Training, a FineTune or None, got {self.training!r}."
            )
        if _FRONT_ENDS[self.architecture]:
            return self._keep_tuned(
                self._make_extractor().fit(X, y, groups, X_val=X_val, y_val=y_val)
            )

        from iwax.training.loop import train  # Accelerate is slow to import

        if (
            self.checkpoint
            or self.n_layers
            or self.standardize
            or isinstance(self.training, FineTune)
        ):
            raise ValueError(
                f"architecture={self.architecture!r} has no front-end to set or fine-tune. Use "
                "'w2v2_aasist', or from_checkpoint for published weights."
            )
        settings, light = (self.training or Training()).resolved(), self.architecture == "aasist_l"
        data = prepare_clips(X, y, groups, X_val, y_val, settings)
        device = resolve_device(self.device)
        network, self.history_ = train(lambda: RawAASIST(light=light), data, settings, device)
        return self._keep(data.classes, cpu_weights(network), None)

    @property
    def network_(self) -> torch.nn.Module:
        """A copy of the AASIST network, whose two logits are of ``classes_`` in reverse."""
        check_is_fitted(self)
        if self.extractor_ is None:
            return restore_aasist(self.weights_).to(usable_device(self.device))
        backbone = self.extractor_.network
        return restore_aasist(self.weights_, backbone.config.hidden_size).to(backbone.device)

    def _logits(self, audio: Audio, *, every: bool) -> Batches:
        if self.extractor_ is None:
            return self._run(self.network_, audio, every=every)
        self.extractor_.device = self.device  # it may have been set since the fit
        frames = FrameFeatures(audio, self.extractor_)
        return frames._batches(self.network_, every=every, for_backend=True)

    def _make_extractor(self) -> W2V2Extractor:
        preset: Any = _FRONT_ENDS[self.architecture]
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

    def _keep_tuned(self, extractor: W2V2Extractor) -> Self:
        self.history_ = extractor.history_
        return self._keep(extractor.classes_, extractor.backend_weights_, extractor)

    def _keep(
        self, classes: np.ndarray, weights: dict[str, torch.Tensor], extractor: W2V2Extractor | None
    ) -> Self:
        self.classes_, self.weights_ = classes, weights
        self.extractor_: Any = extractor
        return self
