"""``W2V2Extractor``: one object that is both a torch module and a scikit-learn transformer."""

import copy
import os
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from iwax._utils import check_count, check_option
from iwax.audio import as_audio
from iwax.extractor.features import FrameFeatures
from iwax.extractor.leakage import check_not_a_fold
from iwax.extractor.module import LazyFrontEnd
from iwax.extractor.readout import ReadoutLike, as_readout, name_columns
from iwax.extractor.tables import ReadOutFrames
from iwax.inference.engine import PRECISIONS
from iwax.inference.storage import check_gigabytes
from iwax.nn.aasist import ENCODERS
from iwax.nn.devices import resolve_device
from iwax.nn.tuning import TunableSystem
from iwax.nn.weights import cpu_weights
from iwax.training import FineTune
from iwax.training.clips import prepare_clips
from iwax.training.networks import fit_network


class W2V2Extractor(TransformerMixin, LazyFrontEnd):
    """The first layers of a wav2vec 2.0 model, as a transformer and as a trainable module.

    As a transformer, it turns audio into lazy :class:`FrameFeatures` on a fast path without
    dropout. As a module, ``extractor(waveforms)`` gives differentiable frames. Weights load at
    first need, in eval mode. Without ``finetune``, weights that you change survive ``fit`` and
    ``clone``. With it, both start again from the checkpoint, so cross-validation cannot leak.

    Parameters
    ----------
    checkpoint : str or path-like, default="facebook/wav2vec2-xls-r-1b"
        A model on the Hugging Face hub, or a folder written by ``save_pretrained``: wav2vec 2.0
        (XLS-R among them), WavLM, HuBERT, UniSpeech-SAT or data2vec.
    revision : str, default=None
        The hub's branch, tag or commit. By default the newest on its main branch.
    n_layers : int, default=12
        How many transformer layers to keep. The encoder's own layer norm stays.
    finetune : FineTune, default=None
        If set, :meth:`fit` trains the network together with an AASIST back-end.
    readout : None, "mean", float or Pooling, default=None
        If set, :meth:`transform` returns one vector a clip, for any ordinary estimator: the mean
        over frames, the frame at a relative position, or statistics of several layers. It is
        averaged over a long clip's windows.
    standardize : "auto" or bool, default="auto"
        Whether each window gets zero mean and unit variance. "auto" follows the checkpoint's
        preprocessor, and means True for a folder without one.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and else the CPU. A call to ``to()`` wins over it.
    precision : {"auto", "float32", "float16", "bfloat16", "int8"}, default="auto"
        The arithmetic of :meth:`transform`. "auto" is float16 on CUDA and float32 on a CPU.
        "int8" is the fastest on a CPU, and means float16 on CUDA.
        A clip that overflows is redone in float32. Features are always returned as float32.
    batch_size : "auto" or int, default="auto"
        Windows in a forward pass on a GPU, where "auto" is 128. It halves whenever memory runs
        out. On a CPU, each core takes one window at a time.
    torch_compile : "auto" or bool, default="auto"
        Whether to compile the layer norms. "auto" does on a GPU, once it has been asked for
        100,000 windows. Without a compiler it warns and goes on.
    cache_dir : str or path-like, default=None
        A folder that keeps the frames, so that a clip passes the network once for each filter.
        It takes up to 1 MB a window for XLS-R.
    cache_limit : float, default=100
        The most that ``cache_dir`` may hold, in GB. What has gone unused longest makes room.
    allow_tuned_clips : bool, default=False
        Whether the clips that it was fine-tuned on may count as held out, in the classifier's
        analyses and in cross-validation. Their scores are far too good.

    Attributes
    ----------
    history_ : DataFrame
        After fine-tuning, as are the others: each ``epoch``'s last ``learning_rate``,
        ``train_loss``, ``val_loss`` and ``val_eer``, and whether it was the one ``selected``.
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    tuned_hashes_ : ndarray of shape (n_tuned_clips,)
        Hashes of the clips that it learnt from.
    backend_weights_ : dict of str to Tensor
        The back-end, for :meth:`iwax.detectors.AASISTDetector.from_extractor`.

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
        revision: str | None = None,
        n_layers: int = 12,
        finetune: FineTune | None = None,
        readout: ReadoutLike | None = None,
        standardize: Literal["auto"] | bool = "auto",
        device: str | torch.device = "auto",
        precision: str = "auto",
        batch_size: Literal["auto"] | int = "auto",
        torch_compile: Literal["auto"] | bool = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        cache_limit: float = 100,
        allow_tuned_clips: bool = False,
    ) -> None:
        super().__init__()
        self.training = False
        self.checkpoint = checkpoint
        self.revision = revision
        self.n_layers = n_layers
        self.finetune = finetune
        self.readout = readout
        self.standardize = standardize
        self.device = device
        self.precision = precision
        self.batch_size = batch_size
        self.torch_compile = torch_compile
        self.cache_dir = cache_dir
        self.cache_limit = cache_limit
        self.allow_tuned_clips = allow_tuned_clips

    def fit(
        self,
        X: Any = None,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Fine-tune if ``finetune`` is set. Otherwise only check the settings and load the weights.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`Audio` view.
        y : array-like of shape (n_clips,)
            Two labels of any kind.
        groups : array-like of shape (n_clips,), default=None
            Speakers. The clips that choose the epoch are then of speakers set aside whole.
        X_val, y_val : audio and labels of n_held_out, default=None
            Clips to choose the epoch, in place of a share of ``X``. They pass through its filters.

        Returns
        -------
        self : W2V2Extractor
        """
        self._check_params()
        if self.finetune is None:
            self._load()
            return self

        settings = self.finetune.resolved()
        device = resolve_device(str(self.front_end.device) if self.is_loaded else self.device)
        # Tuning starts from the checkpoint, and a failed run leaves this extractor as it was.
        start: W2V2Extractor = clone(self).set_params(device="cpu")
        start.front_end.check_tuning(settings)
        data = prepare_clips(X, y, groups, X_val, y_val, settings)
        system, self.history_ = fit_network(
            lambda: start._make_system(settings), data, settings, device
        )
        tuned = system.tunable.finish()
        self.set_front_end(tuned, tuned.device)
        self._preprocessor_standardizes = start._preprocessor_standardizes
        self.classes_, self.tuned_hashes_ = data.classes, np.unique(data.train.hashes)
        self.backend_weights_ = cpu_weights(system.backend)
        return self

    def transform(self, X: Any) -> FrameFeatures | np.ndarray:
        """Return the clips' frames as a lazy view, or their read-outs.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`Audio` view.

        Returns
        -------
        features : FrameFeatures of shape (n_clips, n_frames, n_channels)
            Or, if ``readout`` is set, an ndarray of shape (n_clips, n_columns).
        """
        self._check_params()
        check_is_fitted(self)
        features = FrameFeatures(as_audio(X), self)
        if self.readout is None:
            return features
        check_not_a_fold(features)
        return ReadOutFrames(features, self.readout).average()

    @available_if(lambda self: self.readout is not None)
    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the names of the read-out's columns, such as "layer 2 channel 7 std"."""
        columns = as_readout(self.readout or 0).columns(self.front_end.geometry)
        return np.array(name_columns(columns), object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of the read-outs, such as "pandas". Frames stay a lazy view."""
        return self if self.readout is None else super().set_output(transform=transform)

    @property
    def is_tuned(self) -> bool:
        """Whether :meth:`fit` has fine-tuned the weights."""
        return hasattr(self, "backend_weights_")

    def _make_system(self, settings: FineTune) -> TunableSystem:
        front_end = self.front_end
        backend = ENCODERS[str(settings.encoder)](front_end.geometry.n_channels)
        return TunableSystem(
            front_end.for_tuning(settings), backend, standardizes=self.standardizes
        )

    def _check_params(self) -> None:
        if not isinstance(self.finetune, FineTune | None):
            raise TypeError(f"finetune must be a FineTune(...) or None, got {self.finetune!r}.")
        if self.readout is not None:
            as_readout(self.readout)
        check_option("standardize", self.standardize, ["auto", True, False])
        check_option("torch_compile", self.torch_compile, ["auto", True, False])
        check_option("precision", self.precision, PRECISIONS)
        if not isinstance(self.cache_dir, str | os.PathLike | None):
            raise TypeError(f"cache_dir must be a folder or None, got {self.cache_dir!r}.")
        check_gigabytes("cache_limit", self.cache_limit)
        if self.batch_size != "auto":
            check_count("batch_size", self.batch_size)

    def __sklearn_clone__(self) -> Self:
        if self.is_loaded and self.finetune is None:
            return copy.deepcopy(self).eval()
        return super().__sklearn_clone__()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.finetune is not None
        return tags
