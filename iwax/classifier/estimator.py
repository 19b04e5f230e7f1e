"""``IWAXClassifier``: a head, by default boosted trees, on a read-out of wav2vec 2.0 frames."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

from iwax._labels import check_two_classes, check_validation_labels
from iwax._steps import groups_arguments
from iwax._utils import (
    check_count,
    check_option,
    check_scores,
    choose_held_out,
    restoring_on_failure,
)
from iwax.audio import as_audio
from iwax.audio.alteration import Augment, list_augmenters
from iwax.classifier import bands as band_analysis
from iwax.classifier import locating
from iwax.classifier import temporal as time_analysis
from iwax.classifier.base import Booster
from iwax.classifier.boosting import TREES
from iwax.classifier.heads import BOOSTERS
from iwax.classifier.holdout import Holdout, hold_out_groups, number_groups
from iwax.classifier.inputs import as_frames, check_weights, drop_zero_weights, view_of
from iwax.classifier.rows import TrainingRows
from iwax.classifier.temporal import NamedTable
from iwax.detection import Detector, WindowScores, shift
from iwax.detection.assessment import fit_temperatures
from iwax.detection.base import Windows
from iwax.detection.frames import FrameHead
from iwax.detection.linearized import Linearized
from iwax.extractor import leakage
from iwax.extractor.differentiable import States
from iwax.extractor.features import FrameFeatures
from iwax.extractor.frames import Frames, JoinedFrames, UnavailableError
from iwax.extractor.readout import (
    POSITIONS,
    Pooling,
    Position,
    Readout,
    ReadoutLike,
    Reducer,
    as_readout,
    layers_of,
)
from iwax.nn.frontend import OUTPUT, Geometry, depth_of


class IWAXClassifier(Detector):
    """Boosted trees that detect spoofed speech, and say when and in which band it shows.

    ``X`` is :class:`FrameFeatures`, an array of shape (n_clips, n_frames, n_channels) or
    (n_clips, n_channels), or audio if ``extractor`` is set. Both analyses run in :meth:`fit`.
    Where the input cannot give one, its attributes raise an ``AttributeError`` that says why.
    So do the temporal ones, if no booster beats chance on the held-out clips.

    Parameters
    ----------
    extractor : W2V2Extractor, default=None
        A front-end to clone and apply to audio. In a Pipeline, leave it out.
    readout : "mean", float, Pooling or a list of them, default="mean"
        What the head sees: the mean over frames, the frame at a relative position, or statistics
        of several layers. The paper uses 0.5, with a fine-tuned front-end.
    augment : "auto", None, callable or list of callables, default="auto"
        Given audio, the head also learns from an altered copy of each clip, or of a random 32 s of
        a longer one. "auto" is :func:`~iwax.audio.default_augmenters`, so that silence, noise and
        the channel are no evidence. None fits on first windows alone, as leaderboards do.
    copy_weights : (float, float), default=(4, 0.25)
        The weight of a genuine clip's copy and of a spoof's, where the clip itself has 1. Altering
        can erase what gave a spoof away, and then the default favours the real voice. If the labels
        do not say which class is spoof, both get the geometric mean.
    temporal : bool, default=True
        Whether to run the temporal analysis. Past 1 GiB of frames it takes a second forward pass.
    bands : "auto", None or list of (low_hz, high_hz), default="auto"
        The bands to analyse. "auto" is 0 to 128 Hz and the octaves up to 8 kHz. Each costs a
        forward pass over ``band_clips``; None skips the analysis, as searches should.
    band_clips : int, default=400
        The most clips that the band analysis samples, held-out ones included.
    frame_head : bool, default=False
        Whether to also fit a head that scores every 20 ms, for :func:`~iwax.explain.scan`. It
        needs audio, and costs one more forward pass a clip.
    windows : {"all", "disjoint", "first"}, default="all"
        How to score a clip. "all" combines the windows that hold speech, and they overlap by half.
        "disjoint" combines every window, without overlap. "first" scores the first 64,600 samples
        whatever they hold, as benchmarks do.
    spoof_label : label, default=None
        The spoof class. Words such as "spoof", "fake" and "bonafide" need none. With other
        labels, clips of over 4 s are refused until it is set.
    booster : {"xgboost", "lightgbm", "linear", "ridge"}, default="xgboost"
        The head: boosted trees from either library, or logistic or ridge regression on standardised
        columns, which often hold up better on unseen sources. The next five are for trees.
    n_estimators : int, default=700
        Boosting rounds.
    max_depth : int, default=2
        The depth of a tree. The paper uses 7.
    learning_rate : float, default=0.1
        The shrinkage of each round.
    subsample : float, default=0.5
        The share of clips that a tree sees. The paper uses 1.
    colsample_bytree : float, default=0.1
        The share of channels that a tree sees. The paper uses 1.
    booster_params : dict, default=None
        More settings for the library. For trees, they win over our ``min_child_weight=0.001``,
        ``reg_lambda=1`` and ``max_bin=64``. For "linear", they are ``LogisticRegression``'s, and
        ``C`` is by default 75 over the number of columns. For "ridge", they are
        ``RidgeClassifier``'s, and ``alpha`` is by default a twentieth of that number.
    importance_type : {"total_gain", "weight"}, default="total_gain"
        How the analyses rank channels and frames. "weight", the number of splits, is the
        paper's F-score, and with it the trajectories' boosters read single frames, as the paper's
        do. A linear head ranks columns by the variance of their terms.
    validation_fraction : float, default=0.3
        The share of clips that the analyses hold out when there is no ``X_val``. The final
        booster is always fitted on all of ``X``. Clips that the front-end was tuned on are
        never held out.
    random_state : int or RandomState, default=None
        Seeds the split and the subsampling. As in XGBoost, None is a fixed seed.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    temporal_importance_ : ndarray of shape (n_frames,)
        Each frame's share of the importance in the top channels' trajectories. It sums to 1.
    frame_times_ : ndarray of shape (n_frames,)
        The frames' centres in seconds. A plain array is taken to have wav2vec 2.0's 20 ms hop.
    interval_importance_ : ndarray of shape (10,)
        The mean of ``temporal_importance_`` in each tenth of the window.
    top_channels_, top_layers_ : ndarray of shape (3,)
        Of the channels that matter most across the read-outs, those whose trajectories part the
        classes best, and the layer of each. -1 is the network's output.
    trajectory_importance_ : ndarray of shape (3, n_frames)
        The importance of each frame to each top channel's booster, not normalised. With total gain,
        a channel that shows no skill on the held-out clips has none, if another does.
    temporal_results_ : DataFrame
        The ``input``, held-out ``eer`` and ``p_value`` of each booster in the temporal analysis.
        It beats chance if that is at most 0.003. The table is there even if none does.
    band_importance_ : ndarray of shape (n_bands,)
        max(0, 1 - 2 EER) from each band alone: 1 if it suffices, 0 if chance explains it.
    band_intervals_ : ndarray of shape (n_bands, 2)
        The 95% interval of each importance. It starts at 0 if chance explains the band.
    bands_ : ndarray of shape (n_bands, 2)
        The bands' edges in Hz, narrowed to what the audio's own filters pass.
    band_results_ : DataFrame
        Each band's ``low_hz``, ``high_hz``, held-out ``eer``, ``top30_overlap`` with the full
        band's channels, whether it was ``filtered_out`` and so not measured, the names of its
        three ``top_columns`` if it beats chance, and the ``p_value`` of that test.
    feature_importances_ : ndarray of shape (n_columns,)
        The importance of each of ``columns_`` to the final head, not normalised.
    booster_ : Booster
        The final head. For trees, ``booster_.native`` is the library's own.
    frame_head_ : FrameHead or None
        The head for single frames, if one was asked for and beat chance.
    extractor_ : W2V2Extractor or None
        The clone of ``extractor``.
    readout_ : "mean", float or Pooling
        The read-out that the booster was fitted on.
    geometry_ : tuple
        The front-end's :class:`~iwax.nn.Geometry`, from which ``columns_`` are named.
    readout_moments_ : ndarray of shape (2, n_columns)
        Its mean and standard deviation over the training clips.
    shift_model_ : ndarray of shape (n_channels + 1, n_channels) or None
        For :meth:`shift_scores`: the centre of the training clips' mean frames, then a whitening
        matrix. The frames are those of the deepest layer that is read.
    speech_only_ : bool
        Whether the training clips were speech, so that windows without any do not count.
    noise_shift_ : float
        The shift score of pure noise, or 1 if that is less. Far nearer windows count as speech.
    temperatures_ : ndarray of shape (2,)
        How evenly a long clip's windows are weighed, with each of ``classes_`` as the spoof class.
    n_features_in_ : int
        The number of channels.
    off_limits_ : ndarray
        Hashes of the clips that the front-end was tuned on and this model was not fitted on.
        Scoring them is refused, since they would pass for held-out clips.

    Examples
    --------
    A cue planted in frames 20 to 29:

    >>> frames = np.random.default_rng(0).normal(size=(200, 50, 8))
    >>> labels = np.repeat(["bonafide", "spoof"], 100)
    >>> frames[100:, 20:30, :3] += 1.5
    >>> model = IWAXClassifier().fit(frames, labels)
    >>> print(model.temporal_importance_[20:30].sum() > 0.9)
    True
    """

    def __init__(
        self,
        extractor: Any = None,
        *,
        readout: ReadoutLike = "mean",
        augment: Augment = "auto",
        copy_weights: tuple[float, float] = (4, 0.25),
        temporal: bool = True,
        bands: Literal["auto"] | Sequence[tuple[float, float]] | None = "auto",
        band_clips: int = 400,
        frame_head: bool = False,
        windows: Windows = "all",
        spoof_label: Any = None,
        booster: str = "xgboost",
        n_estimators: int = 700,
        max_depth: int = 2,
        learning_rate: float = 0.1,
        subsample: float = 0.5,
        colsample_bytree: float = 0.1,
        booster_params: dict[str, Any] | None = None,
        importance_type: Literal["total_gain", "weight"] = "total_gain",
        validation_fraction: float = 0.3,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.extractor = extractor
        self.readout = readout
        self.augment = augment
        self.copy_weights = copy_weights
        self.temporal = temporal
        self.bands = bands
        self.band_clips = band_clips
        self.frame_head = frame_head
        self.windows = windows
        self.spoof_label = spoof_label
        self.booster = booster
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.subsample = subsample
        self.colsample_bytree = colsample_bytree
        self.booster_params = booster_params
        self.importance_type = importance_type
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        spans: Sequence[ArrayLike] | None = None,
    ) -> Self:
        """Fit the head on each clip's first window and its altered copy, and run both analyses.

        Parameters
        ----------
        X : features or audio of n_clips
            The training clips.
        y : array-like of shape (n_clips,)
            Two labels of any kind.
        sample_weight : array-like of shape (n_clips,), default=None
            Weights for every booster. A clip of weight 0 is left out.
        X_val : features or audio of n_held_out, default=None
            The clips that the analyses score. Audio passes through the filters and extractor
            that ``X`` did.
        y_val : array-like of shape (n_held_out,), default=None
            Their labels.
        groups : array-like of shape (n_clips,), default=None
            Speakers or sources. The analyses then hold out whole groups, and so does an
            ``extractor`` that fine-tunes. Against chance, a group of one class counts once.
        spans : sequence of n_clips array-likes of shape (n_spans, 2), default=None
            The start and end in seconds of each spoofed passage, as
            :func:`~iwax.datasets.read_spans` gives them. A frame head learns from these. Without
            them, it learns from spoofed passages that are spliced into the genuine clips.

        Returns
        -------
        self : IWAXClassifier
        """
        self._check_params()
        with restoring_on_failure(self):
            for name in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, name)
            self._fit(X, y, sample_weight, groups, spans, X_val, y_val)
        return self

    @property
    def columns_(self) -> pd.DataFrame:
        """The ``layer``, ``statistic`` and ``channel`` of each column that the head reads."""
        columns = as_readout(self.readout_).columns(Geometry(*self.geometry_))
        if len(columns) == len(self.feature_importances_):
            return columns
        return as_readout("mean").columns(Geometry(*self.geometry_))  # a table from elsewhere

    def as_module(self, at: Any = None) -> Linearized:
        """Return the model as a linear function of its read-out, which is exact at one clip.

        Parameters
        ----------
        at : FrameFeatures or audio of one clip
            In the form that :meth:`fit` takes. Trees get the slopes of their TreeSHAP values.

        Returns
        -------
        module : torch.nn.Module
            From filtered windows of shape (batch, 64600) to the log-odds of ``classes_[1]``.
        """
        if self.readout_moments_ is None:
            raise ValueError("This model was saved without its training averages. Fit it again.")
        if at is None or (view := view_of(self._prepare(at))) is None:
            raise TypeError("as_module needs at=, one clip with its audio, to linearise around.")
        readout = as_readout(self.readout_)
        (row,) = view.read_out(readout)
        slopes = self.booster_.slopes(row, *self.readout_moments_)
        (contributions,) = self.booster_.contributions(row[None])
        states = States(view.extractor, readout.layers, view)
        return Linearized(states, readout, row, slopes, contributions)

    def _prepare(self, X: Any) -> Frames:
        frames = self._frames(X)
        self._check_channels(X, frames, reset=False)
        return frames

    def _score_windows(
        self, frames: Frames, hop: int | None, *frame_heads: FrameHead
    ) -> Iterator[WindowScores]:
        leakage.check_unseen(frames, self.off_limits_)
        readout = as_readout(self.readout_)
        reducers: list[Reducer] = [readout, _embedding(readout), *frame_heads]
        for places, (table, *others) in frames.read_windows(reducers, hop):
            yield WindowScores(places, self.booster_.log_odds(table), *others)

    def _score_frames(self, frames: Frames, hop: int | None) -> Iterator[WindowScores]:
        if self.frame_head_ is None or not isinstance(frames, FrameFeatures):
            return self._score_windows(frames, hop)
        return self._score_windows(frames.without_cache(), hop, self.frame_head_)

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, spans: Any, X_val: Any, y_val: Any
    ) -> None:
        y = validate_data(self, y=y)
        check_classification_targets(y)
        weights = None if sample_weight is None else check_weights(sample_weight, len(y))
        X, y, groups, spans, weights = drop_zero_weights(weights, X, y, groups, spans)
        self.classes_ = check_two_classes(y)
        targets, has_frame_head = y == self.classes_[1], self.frame_head or spans is not None
        is_spoof = self._find_spoofs(targets, required=has_frame_head)
        if spans is not None:
            spans = locating.check_time_labels(spans, is_spoof)
        if X_val is not None or y_val is not None:
            targets = np.append(targets, check_validation_labels(X_val, y_val, self.classes_))

        training = self._fit_front_end(X, y, groups, has_frame_head=has_frame_head)
        seed = check_random_state(self.random_state or 0).randint(2**31 - 1)
        rng = np.random.default_rng(seed)
        tuned, self.off_limits_ = leakage.find_tuned(training)
        frames, holdout = self._split(training, X_val, targets, weights, groups, tuned, seed, rng)

        kept_frames, tables, embeddings = self._read_tables(frames)
        _, _, table = tables[0]
        rows = TrainingRows.of_clips(table[: len(y)], embeddings[: len(y)])
        rows = self._add_copies(rows, training, is_spoof, seed)
        self._fit_head(rows, holdout, tuned)
        self._fit_combining(training, rows, holdout, table)
        self.frame_head_: FrameHead | None = None
        if has_frame_head:
            self._fit_frame_head(training, is_spoof, spans, groups, tuned, seed)

        self.unavailable_: dict[str, str] = {}
        self._analyze_time(holdout, kept_frames, tables, seed)
        del kept_frames  # up to 1 GiB, which the band analysis does not need
        self._analyze_bands(holdout, frames, table, rng)

    def _find_spoofs(self, targets: np.ndarray, *, required: bool) -> np.ndarray | None:
        """Return which clips are spoofs, or None for labels that do not say, such as 0 and 1."""
        try:
            return targets == (self._spoof_sign() > 0)
        except ValueError:
            if required:
                raise
            return None

    def _fit_front_end(self, X: Any, y: np.ndarray, groups: Any, *, has_frame_head: bool) -> Frames:
        """Fit any ``extractor``, settle the read-out, and return the training clips' frames."""
        self.extractor_ = None
        if self.extractor is not None:
            self._check_scoring(self.classes_, as_audio(X))
            names = [] if groups is None else groups_arguments(self.extractor)
            self.extractor_ = clone(self.extractor).fit(X, y, **dict.fromkeys(names, groups))
        training = self._frames(X)
        self._check_channels(X, training, reset=True)
        check_consistent_length(training, y, groups)
        if self.extractor is None:
            self._check_scoring(self.classes_, training.audio)
        if has_frame_head and not isinstance(training, FrameFeatures):
            raise ValueError(
                "A frame head needs audio and its frames. Use a W2V2Extractor without a readout, "
                "before the classifier or as its extractor."
            )
        self.readout_, self.geometry_ = self._choose_readout(training), tuple(training.geometry)
        return training

    def _split(
        self,
        training: Frames,
        X_val: Any,
        targets: np.ndarray,
        weights: np.ndarray | None,
        groups: Any,
        tuned: np.ndarray,
        seed: int,
        rng: np.random.Generator,
    ) -> tuple[Frames, Holdout]:
        """Return the frames of ``X`` and then of any ``X_val``, and which are held out."""
        if X_val is None:
            frames = training
            held_out = self._choose_held_out(targets, groups, rng, ~tuned)
            fitted = ~held_out
        else:
            validation = self._validation_frames(training, X_val)
            frames = JoinedFrames(training, validation)
            fitted = np.arange(len(targets)) < len(training)
            held_out = np.append(np.zeros(len(training), bool), ~leakage.find_tuned(validation)[0])
            weights = None if weights is None else np.append(weights, np.ones(len(validation)))
        train = partial(self._train, self.booster, seed)
        numbers = number_groups(groups, len(targets))
        holdout = Holdout(targets, weights, numbers, fitted, held_out, train, self.importance_type)
        return frames, holdout

    def _read_tables(self, frames: Frames) -> tuple[Frames, list[NamedTable], np.ndarray]:
        """Make one pass. Return frames to read again, the read-outs' tables, and embeddings.

        The model's own read-out is first. The others are for the temporal analysis.
        """
        readout = as_readout(self.readout_)
        readouts, embedding = {str(self.readout_): readout}, _embedding(readout)
        if self.temporal:
            readouts |= {str(at): Position(at, readout.layers) for at in POSITIONS}
            frames = frames.for_rereading(layers_of([readout, embedding]))
        *tables, embeddings = frames.read_many([*readouts.values(), embedding])
        return frames, list(zip(readouts, readouts.values(), tables, strict=True)), embeddings

    def _add_copies(
        self, rows: TrainingRows, training: Frames, is_spoof: np.ndarray | None, seed: int
    ) -> TrainingRows:
        """Return the rows with those of each clip's altered copy, if ``augment`` makes any."""
        augmenters = list_augmenters(self.augment)
        if not augmenters or (training.audio is None and self.augment == "auto"):
            return rows
        weights = np.full(len(training), gmean(self.copy_weights))
        if is_spoof is not None:
            weights = np.take(self.copy_weights, is_spoof.astype(int))
        readout = as_readout(self.readout_)
        return rows.with_copies(training, [readout, _embedding(readout)], augmenters, seed, weights)

    def _fit_head(self, rows: TrainingRows, holdout: Holdout, tuned: np.ndarray) -> None:
        targets, weights = holdout.targets[rows.origins], rows.weights(holdout.weights)
        self.booster_ = holdout.train(rows.table, targets, weights)
        self.feature_importances_ = self.booster_.importance(self.importance_type)
        self.readout_moments_ = np.stack([rows.table.mean(0), rows.table.std(0)])
        self.shift_model_ = shift.fit_domain(rows.embeddings, tuned[rows.origins], rows.origins)
        self.speech_only_, self.noise_shift_, self.temperatures_ = False, 1.0, np.ones(2)

    def _fit_combining(
        self, training: Frames, rows: TrainingRows, holdout: Holdout, table: np.ndarray
    ) -> None:
        """Learn which windows of a long clip count, and how evenly they are weighed."""
        if training.audio is None:
            return
        self._fit_voting(training, training.audio, saw_noise=bool(list_augmenters(self.augment)))
        with suppress(UnavailableError):
            scores = rows.fit_without_held_out(holdout).log_odds(table[holdout.held_out])
            self.temperatures_ = fit_temperatures(scores, holdout.targets[holdout.held_out])

    def _fit_frame_head(
        self, view: Any, is_spoof: Any, spans: Any, groups: Any, tuned: np.ndarray, seed: int
    ) -> None:
        rng = np.random.default_rng(seed)
        try:
            self.frame_head_ = locating.fit_frame_head(
                view,
                is_spoof,
                spans,
                groups=np.zeros(len(view)) if groups is None else number_groups(groups, len(view)),
                held_out=self._choose_held_out(is_spoof, groups, rng, ~tuned),
                augment=list_augmenters(self.augment),
                speech_only=self.speech_only_,
                rng=rng,
            )
        except UnavailableError as reason:
            warnings.warn(f"No frame head was fitted: {reason}", stacklevel=4)

    def _analyze_time(
        self, holdout: Holdout, frames: Frames, tables: list[NamedTable], seed: int
    ) -> None:
        with self._recording_unavailable(time_analysis.ATTRIBUTES):
            if not self.temporal:
                raise UnavailableError("temporal=False skipped the analysis. Fit with True.")
            trees = partial(self._train, self.booster if self.booster in TREES else "xgboost", seed)
            for attributes in time_analysis.analyze_time(holdout, frames, tables, trees):
                self.__dict__.update(attributes)

    def _analyze_bands(
        self, holdout: Holdout, frames: Frames, table: np.ndarray, rng: np.random.Generator
    ) -> None:
        with self._recording_unavailable(band_analysis.ATTRIBUTES):
            if self.bands is None:
                raise UnavailableError("bands=None skipped the analysis. Fit with bands='auto'.")
            edges, readout = band_analysis.check_bands(self.bands), as_readout(self.readout_)
            clips = band_analysis.sample_clips(
                holdout, self.band_clips, self.validation_fraction, rng
            )
            sample = holdout.subset(clips), frames[clips], table[clips]
            self.__dict__.update(band_analysis.analyze_bands(*sample, edges, readout))

    def _choose_held_out(
        self, targets: np.ndarray, groups: Any, rng: np.random.Generator, among: np.ndarray
    ) -> np.ndarray:
        if groups is None:
            return choose_held_out(targets, self.validation_fraction, rng, among)
        numbers = number_groups(groups, len(targets))
        return hold_out_groups(targets, numbers, self.validation_fraction, rng, among)

    def _choose_readout(self, frames: Frames) -> ReadoutLike:
        if frames.readout is None:
            return self.readout
        if self.readout != "mean" and as_readout(self.readout) != as_readout(frames.readout):
            raise ValueError(
                f"The classifier has readout={self.readout!r}, but its extractor has already "
                f"applied readout={frames.readout!r}. Leave the extractor's out."
            )
        return frames.readout

    @contextmanager
    def _recording_unavailable(self, attributes: Sequence[str]) -> Iterator[None]:
        """Keep the reason why an analysis stopped, for the attributes that it did not set."""
        try:
            yield
        except UnavailableError as reason:
            self.unavailable_ |= {
                name: str(reason) for name in attributes if name not in vars(self)
            }

    def __getattr__(self, name: str) -> Any:
        if name in time_analysis.ATTRIBUTES + band_analysis.ATTRIBUTES:
            check_is_fitted(self)
            raise AttributeError(f"{name} is not available: {self.unavailable_[name]}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _train(
        self,
        name: str,
        seed: int,
        table: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None,
        **overrides: Any,
    ) -> Booster:
        params = {parameter: getattr(self, parameter) for parameter in BOOSTERS[name].parameters}
        users_params = self.booster_params if name == self.booster else None
        params |= {"seed": seed} | overrides | (users_params or {})
        return BOOSTERS[name].train(table, targets, weights, **params)

    def _frames(self, X: Any) -> Frames:
        return as_frames(X if self.extractor_ is None else self.extractor_.transform(X))

    def _validation_frames(self, frames: Frames, X_val: Any) -> Frames:
        if len(getattr(X_val, "shape", ())) == 3:
            validation = as_frames(X_val)
        elif frames.readout is None and (view := view_of(frames)):
            validation = view.with_audio(X_val)
        else:
            validation = self._frames(X_val)
        if validation.shape[1:] != frames.shape[1:]:
            raise ValueError(
                f"X_val has shape {validation.shape} but X has {frames.shape}. Give both alike."
            )
        return validation

    def _check_channels(self, X: Any, frames: Frames, *, reset: bool) -> None:
        is_table = self.extractor_ is None and frames.times is None and frames.audio is None
        table = X if is_table else np.empty((1, frames.shape[-1]))  # X has the column names
        validate_data(self, table, reset=reset, skip_check_array=True)

    def _check_params(self) -> None:
        as_readout(self.readout)
        list_augmenters(self.augment)
        if check_scores(self.copy_weights, 2, "copy_weights").min() <= 0:
            raise ValueError(f"copy_weights must both be above 0, got {self.copy_weights!r}.")
        for name in ["temporal", "frame_head"]:
            check_option(name, getattr(self, name), [True, False])
        if self.bands is not None:
            band_analysis.check_bands(self.bands)
        check_option("booster", self.booster, BOOSTERS)
        check_option("importance_type", self.importance_type, ["total_gain", "weight"])
        for name, minimum in [("band_clips", 8), ("n_estimators", 1), ("max_depth", 1)]:
            check_count(name, getattr(self, name), minimum)
        for name in ["learning_rate", "subsample", "colsample_bytree", "validation_fraction"]:
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 < float(value) <= 1):
                raise ValueError(f"{name} must be above 0 and at most 1, got {value!r}.")
        if self.extractor is not None and not hasattr(self.extractor, "transform"):
            raise TypeError(f"extractor must be a W2V2Extractor or None, got {self.extractor!r}.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _embedding(readout: Readout) -> Pooling:
    """Return what the shift check compares: the mean frame of the deepest layer that is read."""
    depths = [*map(depth_of, readout.layers)]
    return Pooling((OUTPUT if OUTPUT in depths else max(depths),), ("mean",))
