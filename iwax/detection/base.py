"""``Detector``: what every estimator that scores windows of audio does with those scores."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from iwax._labels import spoof_sign
from iwax._migrations import Migrating
from iwax._utils import check_option
from iwax.audio import WINDOW_SAMPLES, Audio, ColoredNoise, as_audio
from iwax.detection import shift
from iwax.detection.assessment import Assessment
from iwax.detection.voting import find_voters, is_mostly_speech
from iwax.extractor.frames import Frames
from iwax.inference.engine import Engine, EngineSettings
from iwax.nn.devices import evaluating
from iwax.nn.frontend import Forward
from iwax.nn.weights import device_of

Windows = Literal["all", "disjoint", "first"]
HOPS = {"all": WINDOW_SAMPLES // 2, "disjoint": WINDOW_SAMPLES, "first": None}
"""For each value of ``windows``, the samples from one window to the next.

With windows that overlap by half, any passage of up to 2 s lies wholly inside one.
"""

_GPU_BATCH_SIZE = 32
_N_NOISE_PROBES = 8


class WindowScores(NamedTuple):
    """A batch of scored windows.

    Attributes
    ----------
    places : structured ndarray of shape (batch,)
        Each window's ``row``, ``start``, ``end`` and ``is_last``.
    log_odds : ndarray of shape (batch,)
        Of ``classes_[1]``.
    embeddings : ndarray of shape (batch, n_dimensions) or None
        What the shift check compares.
    frame_evidence : ndarray of shape (batch, n_frames) or None
        What a frame head gave.
    """

    places: np.ndarray
    log_odds: np.ndarray
    embeddings: np.ndarray | None = None
    frame_evidence: np.ndarray | None = None


class Scorer(nn.Module):
    """Windows to log-odds, by way of an embedding that the shift check can use.

    Parameters
    ----------
    network : torch.nn.Module
        It holds the weights that the two functions use.
    embed : callable
        From windows of shape (batch, 64600) to shape (batch, n_dimensions).
    head : callable
        From those to the log-odds of ``classes_[1]``, of shape (batch,).
    """

    def __init__(self, network: nn.Module, embed: Forward, head: Forward) -> None:
        super().__init__()
        self.network, self.embed, self.head = network, embed, head

    def forward(self, windows: Tensor) -> Tensor:
        """Return log-odds of shape (batch,)."""
        return self.head(self.embed(windows))


class Detector(Migrating, ClassifierMixin, BaseEstimator):
    """The base of iwax's detectors, and of yours.

    A subclass defines ``fit``, which sets ``classes_``, and :meth:`as_module`. It then scores clips
    of any length, and works with ``scan``, ``attribute``, calibration and the cascade.
    """

    classes_: np.ndarray
    shift_model_: np.ndarray | None
    speech_only_: bool
    noise_shift_: float
    temperatures_: np.ndarray
    windows: str = "all"
    spoof_label: Any = None
    attribution_methods: ClassVar[tuple[str, ...]] = ("path",)
    """What :func:`~iwax.explain.attribute` can use besides occlusion, with the default first."""
    _cpu_batch_size: ClassVar[int] = 1

    def as_module(self, at: Any = None) -> nn.Module:
        """Return the detector as a differentiable module, which may share its weights.

        Parameters
        ----------
        at : input of one clip, default=None
            If given, what is not differentiable or should stay fixed is held as it is at this
            clip: trees are linearised, and standardisation uses this clip's mean and deviation.

        Returns
        -------
        module : torch.nn.Module
            From filtered windows of shape (batch, 64600) to the log-odds of ``classes_[1]``.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define as_module.")

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of ``classes_[1]``, which is "spoof" for the usual labels.

        Parameters
        ----------
        X : input of n_clips
            Clips in any form that ``fit`` takes.

        Returns
        -------
        scores : ndarray of shape (n_clips,)
            0 for a clip without speech, if the detector was fitted on speech.

        Warns
        -----
        ShiftWarning
            If over a quarter of the clips are unlike the training clips.
        """
        return self.assess(X, warn=True).scores

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_clips, 2), in the order of ``classes_``."""
        scores = self.decision_function(X)
        return expit(np.column_stack([-scores, scores]))

    def predict(self, X: Any) -> np.ndarray:
        """Return the likelier label of each clip, of shape (n_clips,). Even odds accuse nobody."""
        scores = self.decision_function(X)
        is_second = scores > 0
        with suppress(ValueError):  # the labels may not say which is spoof
            is_second |= (scores == 0) & (self._spoof_sign() < 0)
        return self.classes_[is_second.astype(int)]

    def assess(
        self, X: Any, *, hop: int | None = None, warn: bool = False, frames: bool = False
    ) -> Assessment:
        """Score clips, and keep what each window gave.

        Parameters
        ----------
        X : input of n_clips
            Clips in any form that ``fit`` takes.
        hop : int, default=None
            Samples from one window to the next. By default as ``windows`` says.
        warn : bool, default=False
            Whether to give the ``ShiftWarning`` that :meth:`decision_function` does.
        frames : bool, default=False
            Whether to keep each frame's evidence too, if the detector has a frame head.

        Returns
        -------
        assessment : Assessment
            With the log-odds of ``classes_[1]``.
        """
        check_is_fitted(self)
        check_option("windows", self.windows, HOPS)
        inputs, domain = self._prepare(X), getattr(self, "shift_model_", None)
        hop, audio, batches, sign = hop or HOPS[self.windows], _audio_of(inputs), [], 1
        score = self._score_frames if frames else self._score_windows
        for places, log_odds, embeddings, evidence in score(inputs, hop):
            if places["start"].any():  # only a clip of several windows needs to know
                sign = self._spoof_sign()
            distances = None
            if domain is not None and embeddings is not None:
                distances = shift.distances(domain, embeddings)
            batches.append(WindowScores(places, log_odds.astype(float), distances, evidence))
        places, log_odds, distances, evidence = _in_order(batches)
        votes, temperature = np.ones(len(places), bool), 1.0
        if self.windows == "all":
            temperature = getattr(self, "temperatures_", np.ones(2))[max(0, sign)]
            if getattr(self, "speech_only_", False) and audio is not None and hop is not None:
                votes = find_voters(audio, hop, places, distances, self.noise_shift_)
        assessment = Assessment.combine(places, log_odds, distances, sign, votes, temperature)
        if warn:
            shift.warn_of_clips(assessment.shift_scores, audio)
        return replace(assessment, frame_evidence=evidence)

    def shift_scores(self, X: Any) -> np.ndarray:
        """Return how far each clip lies from the training clips. Above 1, it is unlike them.

        It is the Mahalanobis distance of a window's embedding, in units that 5% of held-out
        training clips exceed. A long clip's windows count as much as they do in its score.

        Parameters
        ----------
        X : input of n_clips
            Clips in any form that ``fit`` takes. In a Pipeline, ``model[:-1].transform(clips)``.

        Returns
        -------
        distances : ndarray of shape (n_clips,)
        """
        check_is_fitted(self)
        has_check = getattr(self, "shift_model_", None) is not None
        if not has_check or (distances := self.assess(X).shift_scores) is None:
            raise ValueError(shift.UNAVAILABLE)
        return distances

    def fit_shift(self, X: Any, trained_on: np.ndarray | None = None) -> Self:
        """Learn what familiar clips are like, for a detector that ``fit`` did not teach that.

        Parameters
        ----------
        X : input of n_clips
            At least 20 clips like those that the detector is known to work on.
        trained_on : ndarray of shape (n_clips,), default=None
            Which of them its network learnt from. The others then set the unit.

        Returns
        -------
        self : Detector
        """
        self._fit_shift(self._prepare(X), trained_on)
        return self

    def _fit_shift(
        self, inputs: Audio | Frames, trained_on: np.ndarray | None
    ) -> tuple[np.ndarray, WindowScores]:
        """Fit the shift check on a sample of the clips, and return their rows and scores."""
        rows = shift.sample_clips(len(inputs))
        scored = _in_order(list(self._score_windows(inputs[rows], None)))
        self.shift_model_ = None
        if scored.embeddings is not None:
            tuned = np.zeros(len(rows), bool) if trained_on is None else trained_on[rows]
            self.shift_model_ = shift.fit_domain(scored.embeddings, tuned)
        return rows, scored

    def _fit_voting(self, inputs: Audio | Frames, audio: Audio, *, saw_noise: bool) -> None:
        """Learn whether only speech should count, and how far the shift check can tell it."""
        self.speech_only_, self.noise_shift_ = is_mostly_speech(audio), 1.0
        if self.speech_only_ and saw_noise and self.shift_model_ is not None:
            rows = np.arange(min(len(inputs), _N_NOISE_PROBES))
            noises = inputs[rows].altered([ColoredNoise(snr_db=-100)], max_samples=WINDOW_SAMPLES)
            embeddings: Any = _in_order(list(self._score_windows(noises, None))).embeddings
            nearest = shift.distances(self.shift_model_, embeddings).min()
            self.noise_shift_ = min(1.0, float(nearest))

    def _prepare(self, X: Any) -> Audio | Frames:
        """Check the input, and return it as ``_score_windows`` takes it."""
        return as_audio(X)

    def _score_windows(self, inputs: Any, hop: int | None) -> Iterator[WindowScores]:
        """Score windows ``hop`` samples apart, or else the first ones, with :meth:`as_module`."""
        module = self.as_module()
        device = device_of(module)
        settings = EngineSettings(
            device, batch_size=_GPU_BATCH_SIZE, cpu_batch_size=self._cpu_batch_size
        )
        network = module.embed if isinstance(module, Scorer) else module

        def reduce(outputs: list[Tensor]) -> list[Tensor]:
            return [module.head(outputs[0]), *outputs] if isinstance(module, Scorer) else outputs

        windows = inputs.windows(hop=hop or 1, first_only=hop is None, in_place=True)
        engine = Engine(lambda dtype: lambda batch: [network(batch)], settings)
        with evaluating(module):
            for places, values in engine.run(inputs, windows, [inputs.apply_filters], reduce):
                yield WindowScores(places, *(part[:, 0] for part in values))

    def _score_frames(self, inputs: Any, hop: int | None) -> Iterator[WindowScores]:
        """Act as ``_score_windows`` does, with each frame's evidence if there is a frame head."""
        return self._score_windows(inputs, hop)

    def _spoof_sign(self) -> int:
        return spoof_sign(self.classes_.tolist(), self.spoof_label)

    def _check_scoring(self, classes: np.ndarray, audio: Audio | None) -> None:
        """Refuse before the long work of fitting what scoring such clips would refuse after it."""
        check_option("windows", self.windows, HOPS)
        try:
            spoof_sign(classes.tolist(), self.spoof_label)
        except ValueError:
            combines = audio is not None and self.windows != "first"
            windows = audio.windows(first_only=True) if audio and combines else ()
            if self.spoof_label is not None or not all(window.is_last for window in windows):
                raise

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _audio_of(inputs: Audio | Frames) -> Audio | None:
    return inputs if isinstance(inputs, Audio) else inputs.audio


def _in_order(batches: list[WindowScores]) -> WindowScores:
    """Join batches, in the order of their clips and then of time."""
    columns = [None if c[0] is None else np.concatenate(c) for c in zip(*batches, strict=True)]
    places: Any = columns[0]
    order = np.lexsort([places["start"], places["row"]])
    return WindowScores._make(None if column is None else column[order] for column in columns)
