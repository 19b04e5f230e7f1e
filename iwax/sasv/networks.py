"""The paper's speaker embedders as transformers: published, or trained on the one loop."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from iwax._utils import check_option
from iwax.audio import SAMPLE_RATE
from iwax.nn import backbone
from iwax.nn.devices import resolve_device
from iwax.nn.ecapa import VARIANTS, WavLMECAPA
from iwax.nn.published import speakers
from iwax.nn.published.backbones import load_config, load_front_end
from iwax.nn.published.files import naming
from iwax.nn.resnet import DEPTHS, POOLINGS, SpeakerResNet
from iwax.nn.weights import cpu_weights, rebuild
from iwax.sasv.embedders import MIN_SAMPLES, call_module, embed_clips
from iwax.training import Training
from iwax.training.clips import prepare_speakers
from iwax.training.networks import NetworkOwner, fit_network
from iwax.training.objectives import AngularMargin
from iwax.training.settings import resolve_plain

_NO_WEIGHTS = (
    "This %(name)s has no weights, and random ones would verify nobody. Use "
    "%(name)s.from_checkpoint(...), or fit it on clips labelled by speaker."
)


class _SpeakerCosines(nn.Module):
    """An embedder, and the cosine of its output with a learnt vector for each speaker."""

    def __init__(self, embedder: Any, n_speakers: int) -> None:
        super().__init__()
        self.embedder = embedder
        self.speakers = nn.Parameter(torch.empty(n_speakers, embedder.n_outputs))
        nn.init.xavier_uniform_(self.speakers)

    def forward(self, waveforms: Tensor) -> Tensor:
        embeddings = self.embedder(waveforms).float()
        with torch.autocast(waveforms.device.type, enabled=False):
            return F.normalize(embeddings) @ F.normalize(self.speakers).T


class _NetworkEmbedder(NetworkOwner[nn.Module], TransformerMixin, BaseEstimator):
    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Train from the start with AAM-softmax, and keep the epoch of least validation EER.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`~iwax.Audio` view.
        y : array-like of shape (n_clips,)
            Who speaks in each. Some of each speaker's clips are set aside to choose the epoch.

        Returns
        -------
        self : object
        """
        recipe, device = resolve_plain(self.training, "speaker"), resolve_device(self.device)
        length = round(self.crop_seconds * SAMPLE_RATE)
        if length < MIN_SAMPLES or not 0 <= self.margin < 1:
            raise ValueError(
                f"crop_seconds must be at least {MIN_SAMPLES / SAMPLE_RATE:g} and margin from 0 to "
                f"under 1, got {self.crop_seconds} and {self.margin}."
            )
        settings, make_network = self._start_training()
        data, objective = prepare_speakers(X, y, recipe, length), AngularMargin(self.margin)
        model, self.history_ = fit_network(
            lambda: _SpeakerCosines(make_network(), len(data.classes)),
            data,
            recipe,
            device,
            objective,
        )
        self.settings_, self.weights_ = settings, cpu_weights(model.embedder)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Embed each whole clip. The result does not depend on the other clips.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`~iwax.Audio` view, of at least 0.105 s each.

        Returns
        -------
        embeddings : ndarray of shape (n_clips, n_dimensions)
        """
        check_is_fitted(self, msg=_NO_WEIGHTS)
        return embed_clips(X, partial(call_module, self._scoring_network()))

    def _rebuild(self, *, copy: bool) -> nn.Module:
        return rebuild(lambda: self._build(**self.settings_), self.weights_, copy=copy)

    def _prepare_for_scoring(self) -> nn.Module:
        network = self._rebuild(copy=True)
        if isinstance(network, SpeakerResNet):
            network.fold_norms()
        return network

    def _set_published(
        self, source: str | os.PathLike[str], settings: dict[str, Any], weights: dict[str, Tensor]
    ) -> Self:
        self.settings_, self.weights_ = settings, weights
        with naming(source):
            self.weights_ = cpu_weights(self._rebuild(copy=True).float())
        return self

    def _build(self, **settings: Any) -> nn.Module:
        raise NotImplementedError

    def _start_training(self) -> tuple[dict[str, Any], Callable[[], nn.Module]]:
        raise NotImplementedError


class ResNetEmbedder(_NetworkEmbedder):
    """WeSpeaker's ResNet34 or ResNet293 on Kaldi's filter bank, with 256 values for each clip.

    Parameters
    ----------
    architecture : {"resnet34", "resnet293"}, default="resnet34"
        The network's depth.
    pooling : {"statistics", "attentive", "attentive_global"}, default="statistics"
        How frames are pooled. The published weights use the first, and the paper names the second.
    training : Training, default=None
        Changes to the recipe: 150 epochs in batches of 128, from a rate of 0.001.
    margin : float, default=0.2
        AAM-softmax's, in radians.
    crop_seconds : float, default=2.015
        The length of a training crop: 200 frames.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and else the CPU.

    Attributes
    ----------
    weights_ : dict of str to Tensor
        The state of ``network_``.
    settings_ : dict
        The architecture that they belong to.
    history_ : DataFrame
        Each epoch's learning rate, losses and validation EER. A published model has none.

    Examples
    --------
    >>> name = "Wespeaker/wespeaker-voxceleb-resnet34-LM"
    >>> ResNetEmbedder.from_checkpoint(name).transform(["call.m4a"]).shape  # doctest: +SKIP
    (1, 256)
    """

    def __init__(
        self,
        architecture: str = "resnet34",
        *,
        pooling: str = "statistics",
        training: Training | None = None,
        margin: float = 0.2,
        crop_seconds: float = 2.015,
        device: str | torch.device = "auto",
    ) -> None:
        self.architecture = architecture
        self.pooling = pooling
        self.training = training
        self.margin = margin
        self.crop_seconds = crop_seconds
        self.device = device

    @classmethod
    def from_checkpoint(cls, source: str | os.PathLike[str], **params: Any) -> Self:
        """Load WeSpeaker's weights. A missing, extra or misshapen tensor is refused by name.

        Parameters
        ----------
        source : str or path-like
            A file, or a folder or Hugging Face repository with ``avg_model.pt`` or ``avg_model``.
            The tensors show the architecture and the pooling.
        **params
            For the constructor, such as ``device``.

        Returns
        -------
        embedder : ResNetEmbedder
            Fitted.
        """
        weights = speakers.read_checkpoint(source)
        settings = speakers.resnet_settings(weights)
        return cls(**params | settings)._set_published(source, settings, weights)

    def _build(self, **settings: Any) -> nn.Module:
        return SpeakerResNet(**settings)

    def _start_training(self) -> tuple[dict[str, Any], Callable[[], nn.Module]]:
        check_option("architecture", self.architecture, DEPTHS)
        check_option("pooling", self.pooling, POOLINGS)
        settings = {"architecture": self.architecture, "pooling": self.pooling}
        return settings, partial(self._build, **settings)


class WavLMEmbedder(_NetworkEmbedder):
    """ECAPA-TDNN on a learnt mix of all of WavLM's layers.

    Parameters
    ----------
    backbone : str or path-like, default="microsoft/wavlm-large"
        The model that training starts from, on the Hugging Face hub or in a folder.
    variant : {"unispeech", "wespeaker"}, default="unispeech"
        Whose head. UniSpeech's gives 256 values. WeSpeaker's gives 192, with global context.
    tune_backbone : bool, default=False
        Whether the backbone learns too.
    training : Training, default=None
        Changes to the recipe: 150 epochs in batches of 128, from a rate of 0.001.
    margin : float, default=0.2
        AAM-softmax's, in radians.
    crop_seconds : float, default=3.0
        The length of a training crop.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and else the CPU.

    Attributes
    ----------
    weights_ : dict of str to Tensor
        The state of ``network_``, with the backbone.
    settings_ : dict
        The variant, and the backbone's configuration.
    history_ : DataFrame
        Each epoch's learning rate, losses and validation EER. A published model has none.
    """

    def __init__(
        self,
        backbone: str | os.PathLike[str] = "microsoft/wavlm-large",
        *,
        variant: str = "unispeech",
        tune_backbone: bool = False,
        training: Training | None = None,
        margin: float = 0.2,
        crop_seconds: float = 3.0,
        device: str | torch.device = "auto",
    ) -> None:
        self.backbone = backbone
        self.variant = variant
        self.tune_backbone = tune_backbone
        self.training = training
        self.margin = margin
        self.crop_seconds = crop_seconds
        self.device = device

    @classmethod
    def from_checkpoint(cls, source: str | os.PathLike[str], **params: Any) -> Self:
        """Load UniSpeech's or WeSpeaker's weights, backbone included, strictly.

        Parameters
        ----------
        source : str or path-like
            A file, or a folder or Hugging Face repository with ``avg_model.pt`` or ``avg_model``.
        **params
            For the constructor. Pass ``backbone`` if the file's is not WavLM-Large; only its
            configuration is read.

        Returns
        -------
        embedder : WavLMEmbedder
            Fitted.
        """
        shape = os.fspath(params["backbone"]) if "backbone" in params else None
        settings, weights = speakers.rename_wavlm(speakers.read_checkpoint(source), shape)
        return cls(**params | {"variant": settings["variant"]})._set_published(
            source, settings, weights
        )

    def _build(self, **settings: Any) -> nn.Module:
        return WavLMECAPA(backbone.empty_backbone(settings["config"]), settings["variant"])

    def _start_training(self) -> tuple[dict[str, Any], Callable[[], nn.Module]]:
        check_option("variant", self.variant, VARIANTS)
        n_layers = backbone.complete_config(load_config(self.backbone))["num_hidden_layers"]
        front_end, _ = load_front_end(self.backbone, n_layers)
        network = front_end.network.requires_grad_(self.tune_backbone)
        settings = {"variant": self.variant, "config": front_end.settings}
        return settings, partial(WavLMECAPA, network, self.variant)
