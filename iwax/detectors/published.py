"""``PublishedDetector``: someone else's trained detector, scored as its authors score it."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from iwax._labels import BONAFIDE, SPOOF
from iwax._utils import check_option
from iwax.audio import WINDOW_SAMPLES, Audio, Window, as_audio
from iwax.detection import Assessment, Detector, Scorer, WindowScores
from iwax.detection.base import Windows
from iwax.detectors.base import to_log_odds
from iwax.detectors.pieces import iter_pieces
from iwax.inference.engine import PRECISIONS, Engine, EngineSettings
from iwax.inference.runner import Runner
from iwax.nn.devices import evaluating
from iwax.nn.published.families import CLASSIFIER_TERMS, FAMILIES
from iwax.nn.published.files import Weights
from iwax.nn.published.systems import Architecture, System, restore_system
from iwax.training.networks import NetworkOwner

_GPU_BATCH_SIZE = 32
_NO_WEIGHTS = "This detector has no weights. Use iwax.load_pretrained(name)."
_PIECES = -1  # in place of a hop: every clip at its own length


class PublishedDetector(NetworkOwner[System], Detector):
    """A published detector on a wav2vec 2.0 front-end, as :func:`~iwax.load_pretrained` gives it.

    It learns nothing: ``fit`` leaves it as it is, and ``clone`` keeps the published weights.

    Parameters
    ----------
    windows : {"all", "disjoint", "first"}, default="all"
        "all" scores all of a clip. AntiDeepfake, Nes2Net-X and the ``transformers`` classifiers
        read it whole, or in even pieces if it lasts over 30 s, and the others in 4 s windows that
        overlap by half. For every family, "disjoint" scores 4 s windows without overlap, and
        "first" only the first. A shorter clip repeats to fill its window.
    device : str or torch.device, default="auto"
        "auto" is CUDA where there is one, and else the CPU.
    precision : {"auto", "float32", "float16", "bfloat16", "int8"}, default="auto"
        The front-end's arithmetic in scoring. "auto" is float16 on CUDA and float32 on a CPU.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        "bonafide" and "spoof".
    name_ : str
        The hub id or path that it was loaded from.
    family_ : str
        Such as "AntiDeepfake".
    config_ : dict
        The front-end's architecture.
    layers_ : list of int
        The states that the back-end reads: k is the k-th layer's output, and -1 the front-end's.
    licence_ : str
        The licence of the weights.
    trained_on_ : str
        Its training data. An error rate on a test set among them means nothing.
    weights_ : dict of str to Tensor
        The state of ``network_``, whose two logits are spoof, then bona fide.
    """

    _runner: Runner | None = None

    def __init__(
        self,
        *,
        windows: Windows = "all",
        device: str | torch.device = "auto",
        precision: str = "auto",
    ) -> None:
        self.windows = windows
        self.device = device
        self.precision = precision

    def set_system(self, name: str, architecture: Architecture, weights: Weights) -> Self:
        """Take the network that :func:`~iwax.load_pretrained` has read from ``name``."""
        self.name_, self.weights_ = name, weights
        self.family_, self.config_, self.layers_ = architecture
        self.licence_, self.trained_on_ = CLASSIFIER_TERMS.get(name, FAMILIES[self.family_].terms)
        self.classes_, self.shift_model_ = np.array([BONAFIDE, SPOOF]), None
        return self

    def fit(self, X: Any = None, y: ArrayLike | None = None) -> Self:
        """Do nothing, so that the detector can stand in a Pipeline or in cross-validation.

        Parameters
        ----------
        X, y : default=None
            Ignored. To adapt the detector to your audio, calibrate it or call :meth:`fit_shift`.

        Returns
        -------
        self : PublishedDetector
        """
        check_is_fitted(self, msg=_NO_WEIGHTS)
        return self

    def assess(
        self, X: Any, *, hop: int | None = None, warn: bool = False, frames: bool = False
    ) -> Assessment:
        """Score clips, and keep what each window or piece gave.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`~iwax.Audio` view.
        hop : int, default=None
            Samples from one 4 s window to the next. By default clips are read as ``windows`` says.
        warn : bool, default=False
            Whether to give the ``ShiftWarning`` that :meth:`decision_function` does.
        frames : bool, default=False
            It makes no difference, since a published detector has no frame head.

        Returns
        -------
        assessment : Assessment
            With the log-odds of spoof.
        """
        check_is_fitted(self, msg=_NO_WEIGHTS)
        if hop is None and self._scores_whole_clips:
            hop = _PIECES
        return super().assess(X, hop=hop, warn=warn)

    def as_module(self, at: Any = None) -> Scorer:
        """Return the preprocessing and the network as one module, which shares the weights.

        Parameters
        ----------
        at : audio of one clip, default=None
            If given, every window is standardised by this clip's mean and deviation, and is read
            only as far as this clip lasts.

        Returns
        -------
        module : Scorer
            From filtered windows of shape (batch, 64600) to the log-odds of spoof.
        """
        check_is_fitted(self, msg=_NO_WEIGHTS)
        system = self._scoring_network()

        def head(embeddings: Tensor) -> Tensor:
            return to_log_odds(system.backend.out_layer(embeddings))

        if at is None:
            return Scorer(system, lambda windows: system.embed(system.preprocess(windows)), head)

        audio, device = as_audio(at), system.front_end.device
        n_own = len(next(audio.waveforms(WINDOW_SAMPLES)))
        min_samples = system.front_end.geometry.frame_width
        n_read = max(n_own, min_samples) if self._scores_whole_clips else WINDOW_SAMPLES
        repeats = torch.arange(n_read, device=device) % n_own
        clip = torch.tensor(audio[0], device=device)[repeats]

        def embed(windows: Tensor) -> Tensor:
            return system.embed(system.standardize(system.pre_emphasize(windows)[:, repeats], clip))

        return Scorer(system, embed, head)

    @property
    def _scores_whole_clips(self) -> bool:
        return FAMILIES[self.family_].scores_whole_clips and self.windows == "all"

    def _score_windows(self, audio: Audio, hop: int | None) -> Iterator[WindowScores]:
        system = self._scoring_network()
        if self._scores_whole_clips and hop in (_PIECES, None):
            min_samples = system.front_end.geometry.frame_width
            windows = iter_pieces(audio, min_samples, first_only=hop is None)
        else:
            windows = audio.windows(hop=hop or 1, first_only=hop is None)
        if system.family.pre_emphasis:
            windows = (_pre_emphasized(system, window) for window in windows)

        def prepare(batch: Tensor) -> Tensor:
            return system.standardize(audio.apply_filters(batch))

        def reduce(states: list[Tensor]) -> list[Tensor]:
            embeddings = system.backend.embed(*states)
            return [to_log_odds(system.backend.out_layer(embeddings)), embeddings]

        batches = self._engine(system).run(audio, windows, [prepare], reduce, system.layers)
        with evaluating(system):
            for places, (log_odds, embeddings) in batches:
                yield WindowScores(places, log_odds[:, 0], embeddings[:, 0])

    def _engine(self, system: System) -> Engine:
        check_option("precision", self.precision, PRECISIONS)
        if self._runner is None or self._runner.front_end is not system.front_end:
            self._runner = Runner(system.front_end)
        settings = EngineSettings(system.front_end.device, self.precision, _GPU_BATCH_SIZE)
        return self._runner.engine(self._runner.version(), settings)

    def _rebuild(self, *, copy: bool) -> System:
        architecture = Architecture(self.family_, self.config_, self.layers_)
        return restore_system(architecture, self.weights_, copy=copy)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        settings = super().__repr__(N_CHAR_MAX)
        if not hasattr(self, "weights_"):
            return settings
        return (
            f"<{settings} of {self.name_!r}: {self.family_}. Licence: {self.licence_}. "
            f"Trained on: {self.trained_on_}>"
        )

    def __sklearn_clone__(self) -> Self:
        cloned = copy.copy(self)
        if hasattr(cloned, "shift_model_"):  # the one thing that it learns from the user's clips
            cloned.shift_model_ = None
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_runner"}


def _pre_emphasized(system: System, window: Window) -> Window:
    """Filter a short clip before it repeats, as the authors do, so that the seams are theirs."""
    own = system.pre_emphasize(torch.tensor(window.samples[: window.n_samples]))
    return window._replace(samples=np.resize(own.numpy(), len(window.samples)))
