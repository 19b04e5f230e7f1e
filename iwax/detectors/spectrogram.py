"""``SpectrogramDetector``: small networks on mel spectrograms, whose decisions can be traced."""

from numbers import Real
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from iwax._utils import check_count, check_option
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.detection import Scorer
from iwax.detection.base import Windows
from iwax.detectors.base import NetworkDetector, to_log_odds
from iwax.nn.devices import resolve_device
from iwax.nn.spectrogram import ARCHITECTURES, Centred, MelImage, SpectrogramNetwork
from iwax.nn.weights import cpu_weights, rebuild
from iwax.training import Training
from iwax.training.clips import prepare_clips
from iwax.training.networks import fit_network
from iwax.training.settings import resolve_plain

_MEL_SETTINGS = ("n_mels", "n_fft", "hop_length", "top_db")
_LAYER_SETTINGS = ("n_filters", "lstm_units", "dense_units", "pool_stride", "bias")


class SpectrogramDetector(NetworkDetector[nn.Sequential]):
    """The CNN and CNN-LSTM detectors of Lim, Chae and Lee (2022), on mel spectrograms.

    They are far weaker than iWAX or AASIST, and simple enough for
    :func:`iwax.explain.attribute` to trace a decision through every layer.

    Parameters
    ----------
    architecture : {"cnn", "cnn_lstm", "cnn_lstm_perm"}, default="cnn_lstm_perm"
        One convolution and pooling stage; the same, then an LSTM along time; or that beside a
        second such branch along frequency. A dense layer and two logits follow.
    epochs : int, default=None
        By default that of ``training``, or else the paper's 100.
    random_state : int, default=None
        By default that of ``training``, or else 0.
    training : Training, default=None
        Changes to the recipe: Adam at a constant rate, in batches of 50.
    n_mels, n_fft, hop_length : int, default=128, 1024 and 256
        The Slaney mel bands up to 8 kHz, and the Hann window's length and hop in samples.
    top_db : float, default=80
        The range below the clip's peak that maps to [0, 1].
    n_filters, lstm_units, dense_units : int, default=8, 64 and 256
        The layers' widths.
    pool_stride : int, default=1
        The paper's is 1. With 2, the CNN has a quarter of its 64 million parameters.
    bias : bool, default=True
        Without biases, layer-wise relevance adds up to the logit exactly.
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
        Each epoch's learning rate, losses and validation EER, and which one was ``selected``.
    weights_ : dict of str to Tensor
        The state of the network that reads the spectrogram. ``network_`` is the spectrogram, then
        that network, whose two logits are of ``classes_`` in reverse.
    settings_ : dict
        The architecture and the sizes that it was fitted with.

    Examples
    --------
    >>> detector = SpectrogramDetector("cnn_lstm", epochs=10)
    >>> detector.fit(train.paths, train.labels).predict(["call.m4a"])  # doctest: +SKIP
    array(['bonafide'], dtype='<U8')
    """

    attribution_methods = ("lrp", "integrated_gradients", "deep_taylor")
    _cpu_batch_size = 16  # reading the dense layer's weights is most of the work

    def __init__(
        self,
        architecture: str = "cnn_lstm_perm",
        *,
        epochs: int | None = None,
        random_state: int | None = None,
        training: Training | None = None,
        n_mels: int = 128,
        n_fft: int = 1024,
        hop_length: int = 256,
        top_db: float = 80,
        n_filters: int = 8,
        lstm_units: int = 64,
        dense_units: int = 256,
        pool_stride: int = 1,
        bias: bool = True,
        windows: Windows = "all",
        spoof_label: Any = None,
        device: str | torch.device = "auto",
    ) -> None:
        self.architecture = architecture
        self.epochs = epochs
        self.random_state = random_state
        self.training = training
        self.n_mels = n_mels
        self.n_fft = n_fft
        self.hop_length = hop_length
        self.top_db = top_db
        self.n_filters = n_filters
        self.lstm_units = lstm_units
        self.dense_units = dense_units
        self.pool_stride = pool_stride
        self.bias = bias
        self.windows = windows
        self.spoof_label = spoof_label
        self.device = device

    def as_module(self, at: Any = None) -> Scorer:
        """Return the detector as a differentiable module, which shares its weights.

        Parameters
        ----------
        at : audio of one clip, default=None
            It makes no difference here.

        Returns
        -------
        module : Scorer
            From filtered windows of shape (batch, 64600) to the log-odds of ``classes_[1]``.
        """
        model = self._scoring_network()
        mel, network = model[0], cast(SpectrogramNetwork, model[1])
        return Scorer(
            model,
            lambda windows: network.embed(mel(windows)),
            lambda embeddings: to_log_odds(network.output(embeddings.relu())),
        )

    def _train(
        self, X: Audio, y: ArrayLike, groups: ArrayLike | None, X_val: Any, y_val: ArrayLike | None
    ) -> np.ndarray:
        recipe = resolve_plain(
            self.training, "spectrogram", epochs=self.epochs, random_state=self.random_state
        )
        names = ("architecture", *_MEL_SETTINGS, *_LAYER_SETTINGS)
        settings = {name: getattr(self, name) for name in names}
        device = resolve_device(self.device)
        data = prepare_clips(X, y, groups, X_val, y_val, recipe)
        model, self.history_ = fit_network(
            lambda: nn.Sequential(_make_mel(settings), Centred(_make_network(settings))),
            data,
            recipe,
            device,
        )
        self.classes_, self.settings_ = data.classes, settings
        self.weights_ = cpu_weights(cast(Centred, model[1]).finish())
        return data.train.hashes

    def _rebuild(self, *, copy: bool) -> nn.Sequential:
        network = rebuild(lambda: _make_network(self.settings_), self.weights_, copy=copy)
        return nn.Sequential(_make_mel(self.settings_), network).eval()

    def _check_params(self) -> None:
        check_option("architecture", self.architecture, ARCHITECTURES)
        for name in ("hop_length", "n_filters", "lstm_units", "dense_units", "pool_stride"):
            check_count(name, getattr(self, name))
        check_count("n_mels", self.n_mels, minimum=4)
        check_count("n_fft", self.n_fft, minimum=2 * self.hop_length)  # so that a map can be heard
        if not (isinstance(self.top_db, Real) and float(self.top_db) > 0):
            raise ValueError(f"top_db must be above 0, got {self.top_db!r}.")


def _make_mel(settings: dict[str, Any]) -> MelImage:
    return MelImage(**{name: settings[name] for name in _MEL_SETTINGS})


def _make_network(settings: dict[str, Any]) -> SpectrogramNetwork:
    shape = settings["n_mels"], WINDOW_SAMPLES // settings["hop_length"] + 1
    layers = {name: settings[name] for name in _LAYER_SETTINGS}
    return SpectrogramNetwork(settings["architecture"], shape, **layers)
