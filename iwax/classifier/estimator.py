"""``IWAXClassifier``: boosted trees on a read-out of wav2vec 2.0 frames."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from iwax._labels import check_two_classes, check_validation_labels, spoof_sign
from iwax._scoring import DetectorMixin
from iwax._utils import check_count, check_option
from iwax.classifier import bands as band_analysis
from iwax.classifier import inputs, shift, temporal
from iwax.classifier.boosting import BOOSTERS, Booster, threads_for
from iwax.classifier.holdout import Holdout, UnavailableError, split_clips
from iwax.classifier.inputs import Features
from iwax.extractor import leakage
from iwax.extractor.engine import Batches
from iwax.extractor.features import FrameFeatures, frame_times
from iwax.extractor.readout import POSITIONS, Readout, ReadOuts, check_readout

_BOOSTER_DEFAULTS = {"min_child_weight": 0.001, "reg_lambda": 1, "max_bin": 64}


class IWAXClassifier(DetectorMixin, BaseEstimator):
    """Boosted trees that detect spoofed speech, and say when and in which band it shows.

    ``X`` is :class:`FrameFeatures`, an array of shape (n_clips, n_frames, n_channels) or
    (n_clips, n_channels), or audio if ``extractor`` is set. Both analyses run in :meth:`fit`.
    Where the input cannot give one, its attributes raise an ``AttributeError`` that says why.

    Parameters
    ----------
    extractor : W2V2Extractor, default=None
        A front-end to clone and apply to audio. In a Pipeline, leave it out.
    readout : "mean" or float, default="mean"
        What the trees see: the mean over frames, or the frame at this relative position.
        The paper uses 0.5, with a fine-tuned front-end.
    bands : "auto", None or list of (low_hz, high_hz), default="auto"
        The bands to analyse. "auto" is 0 to 128 Hz and the octaves up to 8 kHz. Each costs a
        forward pass over ``band_clips``; None skips the analysis, as searches should.
    band_clips : int, default=400
        The most clips that the band analysis samples, held-out ones included.
    windows : {"all", "first"}, default="all"
        How to score a clip of over 64,600 samples: by the log-mean-exp of all its windows'
        spoof log-odds, or by its start alone, as benchmarks do.
    spoof_label : label, default=None
        The spoof class. Words such as "spoof", "fake" and "bonafide" need none. With other
        labels, combining windows raises until it is set.
    booster : {"xgboost", "lightgbm"}, default="xgboost"
        The library that grows the trees.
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
        More settings for the library. They win in every booster, also over our
        ``min_child_weight=0.001``, ``reg_lambda=1`` and ``max_bin=64``.
    importance_type : {"total_gain", "weight"}, default="total_gain"
        How the analyses rank channels and frames. "weight", the number of splits, is the
        paper's F-score.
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
    top_channels_ : ndarray of shape (3,)
        The channels that matter most across the read-outs, best first.
    trajectory_importance_ : ndarray of shape (3, n_frames)
        The importance of each frame to each top channel's booster, not normalised.
    temporal_results_ : DataFrame
        The ``input`` and held-out ``eer`` of each booster in the temporal analysis.
    band_importance_ : ndarray of shape (n_bands,)
        max(0, 1 - 2 EER) from each band alone: 1 if it suffices, 0 if it is no better than chance.
    bands_ : ndarray of shape (n_bands, 2)
        The bands' edges in Hz, narrowed to what the audio's own filters pass.
    band_results_ : DataFrame
        Each band's ``low_hz``, ``high_hz``, held-out ``eer``, ``top30_overlap`` with the full
        band's channels, and whether it was ``filtered_out`` and so not measured.
    feature_importances_ : ndarray of shape (n_channels,)
        Each channel's importance to the final booster, not normalised.
    booster_ : object
        The final booster. ``booster_.native`` is the library's own.
    extractor_ : W2V2Extractor or None
        The clone of ``extractor``.
    readout_ : "mean" or float
        The read-out that the booster was fitted on.
    readout_moments_ : ndarray of shape (2, n_channels)
        Its mean and standard deviation over the training clips.
    shift_model_ : ndarray of shape (n_channels + 1, n_channels) or None
        For :meth:`shift_scores`: the training clips' centre, then a whitening matrix.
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

    # A model that was saved or pickled by iwax 0.1 has neither.
    shift_model_: np.ndarray | None = None
    readout_moments_: np.ndarray | None = None

    def __init__(
        self,
        extractor: Any = None,
        *,
        readout: Readout = "mean",
        bands: Literal["auto"] | Sequence[tuple[float, float]] | None = "auto",
        band_clips: int = 400,
        windows: Literal["all", "first"] = "all",
        spoof_label: Any = None,
        booster: Literal["xgboost", "lightgbm"] = "xgboost",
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
        self.bands = bands
        self.band_clips = band_clips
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
    ) -> Self:
        """Fit the booster on each clip's first window, and run both analyses.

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
            Speakers, for an ``extractor`` that fine-tunes.

        Returns
        -------
        self : IWAXClassifier
        """
        self._check_params()
        # Work on a twin, so that a failed fit leaves this model as it was.
        twin = type(self)(**self.get_params(deep=False))
        twin._fit(X, y, sample_weight, groups, X_val, y_val)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(vars(twin))
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of ``classes_[1]``, which is "spoof" for the usual labels.

        Parameters
        ----------
        X : features or audio of n_clips
            As for :meth:`fit`.

        Returns
        -------
        scores : ndarray of shape (n_clips,)

        Warns
        -----
        ShiftWarning
            If over a quarter of the clips are unlike the training clips.
        """
        monitor = shift.Monitor()

        def score_windows() -> Batches:
            for rows, table, means in self._read_windows(X):
                with threads_for(len(rows), type(self.booster_)):
                    if self.shift_model_ is not None:
                        monitor.add(rows, shift.distances(self.shift_model_, means))
                    log_odds = self.booster_.log_odds(table)
                yield rows, log_odds

        scores = self._combine_windows(score_windows())
        monitor.warn()
        return scores

    def shift_scores(self, X: Any) -> np.ndarray:
        """Return how far each clip lies from the training clips. Above 1, it is unlike them.

        It is the Mahalanobis distance of the mean frame, in units that 5% of held-out training
        clips exceed, and averaged over a long clip's windows.

        Parameters
        ----------
        X : features or audio of n_clips
            As for :meth:`fit`. In a Pipeline, pass ``model[:-1].transform(clips)``.

        Returns
        -------
        distances : ndarray of shape (n_clips,)
        """
        check_is_fitted(self)
        if self.shift_model_ is None:
            raise ValueError(shift.UNAVAILABLE)
        monitor = shift.Monitor()
        for rows, _, means in self._read_windows(X):
            monitor.add(rows, shift.distances(self.shift_model_, means))
        return monitor.by_clip()

    def _read_windows(self, X: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield batches of clip rows, with their windows' read-outs and mean frames."""
        check_is_fitted(self)
        check_option("windows", self.windows, ["all", "first"])
        features = self._features(X)
        self._check_channels(X, features, reset=False)
        leakage.check_unseen(features, self.off_limits_)
        if self.windows == "all" and isinstance(features, FrameFeatures):
            readouts = ReadOuts(tuple(dict.fromkeys([self.readout_, "mean"])))
            for rows, vectors in features.iter_windows(readouts):
                yield rows, vectors[:, 0], vectors[:, -1]
        else:
            tables = inputs.read_tables([features], [self.readout_, "mean"])
            table = tables[self.readout_]
            yield np.arange(len(table)), table, tables.get("mean", table)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any, X_val: Any, y_val: Any) -> None:
        y = validate_data(self, y=y)
        check_classification_targets(y)
        weights = None if sample_weight is None else inputs.check_weights(sample_weight, len(y))
        if weights is not None and not weights.all():
            check_consistent_length(X, y, groups)
            X, y, groups, weights = (inputs.take(a, weights > 0) for a in (X, y, groups, weights))
        self.classes_ = check_two_classes(y)
        if self.spoof_label is not None:
            spoof_sign(self.classes_.tolist(), self.spoof_label)
        targets = y == self.classes_[1]
        if X_val is not None or y_val is not None:
            targets = np.append(targets, check_validation_labels(X_val, y_val, self.classes_))

        self.extractor_ = None if self.extractor is None else clone(self.extractor)
        if self.extractor_ is not None:
            self.extractor_.fit(X, y, **({} if groups is None else {"groups": groups}))
        features = self._features(X)
        self._check_channels(X, features, reset=True)
        check_consistent_length(features, y)
        parts = (
            [features] if X_val is None else [features, self._validation_features(features, X_val)]
        )

        seed = check_random_state(self.random_state or 0).randint(2**31 - 1)
        rng = np.random.default_rng(seed)
        train = partial(self._train, seed=seed)
        tuned, self.off_limits_ = leakage.find_tuned(features)
        fitted, held_out = split_clips(parts, targets, tuned, self.validation_fraction, rng)

        self.readout_ = self.readout
        frames = inputs.keep_if_small(parts)
        tables = inputs.read_tables(frames, [self.readout, *POSITIONS, "mean"])
        table = tables[self.readout][: len(y)]
        self.booster_ = train(table, targets[: len(y)], weights)
        self.feature_importances_ = self.booster_.importance(self.importance_type)
        self.readout_moments_ = np.stack([table.mean(0), table.std(0)])
        self.shift_model_ = shift.fit_domain(tables.get("mean", table)[: len(y)], tuned)
        if self.readout != "mean":
            tables.pop("mean", None)  # it has no vote in the temporal analysis

        holdout = Holdout(targets, weights, fitted, held_out, train, self.importance_type)
        self.unavailable_: dict[str, str] = {}
        with self._noting_why_not(temporal.ATTRIBUTES):
            self.__dict__.update(self._analyze_time(holdout, features, frames, tables))
        del frames
        with self._noting_why_not(band_analysis.ATTRIBUTES):
            self.__dict__.update(self._analyze_bands(holdout, parts, tables[self.readout], rng))

    def _analyze_time(
        self,
        holdout: Holdout,
        features: Features,
        frames: list[Features],
        tables: dict[Readout, np.ndarray],
    ) -> dict[str, Any]:
        if len(features.shape) == 2:
            raise UnavailableError("X has no time axis. Fit on FrameFeatures or a 3-D array.")
        times = (
            features.times
            if isinstance(features, FrameFeatures)
            else frame_times(features.shape[1])
        )
        return temporal.analyze_time(holdout, frames, tables, times)

    def _analyze_bands(
        self, holdout: Holdout, parts: list[Features], table: np.ndarray, rng: np.random.Generator
    ) -> dict[str, Any]:
        if self.bands is None:
            raise UnavailableError("bands=None skipped the analysis. Fit with bands='auto'.")
        views = [part for part in parts if isinstance(part, FrameFeatures)]
        if len(views) < len(parts):
            raise UnavailableError("arrays have no audio to filter. Fit on FrameFeatures or audio.")
        rows = band_analysis.sample_clips(holdout, self.band_clips, self.validation_fraction, rng)
        chosen = np.split(np.isin(np.arange(len(table)), rows), [len(views[0])])
        views = [view[mask] for view, mask in zip(views, chosen, strict=False)]
        edges = band_analysis.check_bands(self.bands)
        return band_analysis.analyze_bands(
            holdout.subset(rows), views, table[rows], edges, self.readout
        )

    @contextmanager
    def _noting_why_not(self, attributes: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except UnavailableError as reason:
            self.unavailable_ |= dict.fromkeys(attributes, str(reason))

    def __getattr__(self, name: str) -> Any:
        if name in temporal.ATTRIBUTES + band_analysis.ATTRIBUTES:
            check_is_fitted(self)
            raise AttributeError(f"{name} is not available: {self.unavailable_[name]}")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _train(
        self, table: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, **special: Any
    ) -> Booster:
        shared = ["max_depth", "learning_rate", "subsample", "colsample_bytree"]
        params = {name: getattr(self, name) for name in shared}
        params = _BOOSTER_DEFAULTS | params | special | (self.booster_params or {})
        return BOOSTERS[self.booster].train(table, targets, weights, self.n_estimators, **params)

    def _features(self, X: Any) -> Features:
        return inputs.check_features(X if self.extractor_ is None else self.extractor_.transform(X))

    def _validation_features(self, features: Features, X_val: Any) -> Features:
        if len(getattr(X_val, "shape", ())) == 3:
            validation = inputs.check_features(X_val)
        elif isinstance(features, FrameFeatures):
            validation = features.with_audio(X_val)
        else:
            validation = self._features(X_val)
        if validation.shape[1:] != features.shape[1:]:
            raise ValueError(
                f"X_val has shape {validation.shape} but X has {features.shape}. Give both alike."
            )
        return validation

    def _check_channels(self, X: Any, features: Features, *, reset: bool) -> None:
        is_table = self.extractor_ is None and len(features.shape) == 2
        table = X if is_table else np.empty((1, features.shape[-1]))  # X has the column names
        validate_data(self, table, reset=reset, skip_check_array=True)

    def _check_params(self) -> None:
        check_readout(self.readout)
        if self.bands is not None:
            band_analysis.check_bands(self.bands)
        check_option("windows", self.windows, ["all", "first"])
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
