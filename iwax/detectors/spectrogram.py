"""``SpectrogramDetector``: small networks on mel spectrograms, whose decisions can be traced."""

from numbers import Real
from typing import Any, Literal, Self

import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from iwax._utils import check_count, check_option
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.detectors.base import NetworkDetector
from iwax.extractor.engine import Batches
from iwax.nn.devices import resolve_device, usable_device
from iwax.nn.spectrogram import ARCHITECTURES, Centred, MelImage, SpectrogramNetwork
from iwax.nn.weights import cpu_weights
from iwax.training import Training
from iwax.training.clips import prepare_clips
from iwax.training.settings import resolve_plain

_MEL_SETTINGS = ("n_mels", "n_fft", "hop_length", "top_db")
_LAYER_SETTINGS = ("n_filters", "lstm_units", "dense_units", "pool_stride", "bias")
_CPU_BATCH_SIZE = 16  # reading the dense layer's weights is most of the work


class SpectrogramDetector(NetworkDetector):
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
    windows, spoof_label
        As for :class:`~iwax.IWAXClassifier`.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and else the CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    history_ : DataFrame
        As for :class:`~iwax.W2V2Extractor`.
    weights_ : dict of str to Tensor
        The state of the network that reads the spectrogram.
    settings_ : dict
        The architecture and the sizes that it was fitted with.

    Examples
    --------
    >>> detector = SpectrogramDetector("cnn_lstm", epochs=10)
    >>> detector.fit(train.paths, train.labels).predict(["call.m4a"])  # doctest: +SKIP
    array(['bonafide'], dtype='<U8')
    """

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
        windows: Literal["all", "first"] = "all",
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

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train from the start, and keep the epoch of least validation EER.

        Parameters
        ----------
        X, y, groups, X_val, y_val
            As for :meth:`iwax.W2V2Extractor.fit`.

        Returns
        -------
        self : SpectrogramDetector
        """
        from iwax.training.loop import train  # Accelerate is slow to import

        self._check_params()
        self._check_scoring(y)
        recipe = resolve_plain(
            self.training, "spectrogram", epochs=self.epochs, random_state=self.random_state
        )
        names = ("architecture", *_MEL_SETTINGS, *_LAYER_SETTINGS)
        settings = {name: getattr(self, name) for name in names}
        device = resolve_device(self.device)
        data = prepare_clips(X, y, groups, X_val, y_val, recipe)
        model, self.history_ = train(
            lambda: torch.nn.Sequential(_make_mel(settings), Centred(_make_network(settings))),
            data,
            recipe,
            device,
        )
        self.classes_, self.settings_ = data.classes, settings
        self.weights_ = cpu_weights(model[1].finish())
        return self

    @property
    def network_(self) -> Any:
        """The spectrogram, then the network, whose two logits are of ``classes_`` in reverse."""
        check_is_fitted(self)
        with torch.inference_mode(False):
            with torch.device("meta"):
                network = _make_network(self.settings_)
            network.load_state_dict(self.weights_, assign=True)
            model = torch.nn.Sequential(_make_mel(self.settings_), network)
            return model.to(usable_device(self.device)).eval()

    def _logits(self, audio: Audio, *, every: bool) -> Batches:
        return self._run(self.network_, audio, every=every, cpu_batch_size=_CPU_BATCH_SIZE)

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
