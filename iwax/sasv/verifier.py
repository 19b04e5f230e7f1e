"""``SpeakerVerifier``: whether a clip is of the claimed speaker's voice."""

import copy
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from iwax._labels import NONTARGET, TARGET
from iwax._utils import check_count, check_option, check_shares, restoring_on_failure
from iwax.audio import Audio
from iwax.datasets import Corpus
from iwax.sasv.embedders import CustomEmbedder
from iwax.sasv.gate import equal_error_threshold, read_trial_labels
from iwax.sasv.scoring import group_means, score_trials, unit_length
from iwax.sasv.trials import Claims, distinct_clips, list_enrolment

STALE_ENROLMENT = (
    "The enrolled speakers were embedded by the present embedders, and others could not score "
    "them. Change a clone instead, and enrol again."
)
_NOT_FITTED = (
    "This %(name)s has no score statistics or threshold yet. Call fit on development trials, or "
    "use cosine_scores, which needs neither."
)


class SpeakerVerifier(BaseEstimator):
    """Cosine scoring against enrolled speakers, with z-score fusion of several embedders.

    Wherever trials are taken, ``X`` is a :class:`~iwax.datasets.Trials`, which brings its own
    speakers and enrolment, or else clips with ``speakers=``. Each distinct clip is embedded once.

    Parameters
    ----------
    embedders : embedder or list of n_embedders
        Fitted transformers, or your own modules or functions as :class:`CustomEmbedder` takes
        them. They are never trained here, and ``clone`` keeps them as they are.
    weights : array-like of shape (n_embedders,), default=None
        Their shares in the fusion. By default equal.
    statistics : {"stored", "per_call"}, default="stored"
        Whether z-scores use the development trials, or the list being scored. With "per_call",
        a trial's score depends on the others.
    center : bool, default=False
        Whether to subtract the mean embedding of ``fit``'s ``background`` first.
    cohort_size : int, default=None
        If set, AS-norm against this many of the nearest ``background`` speakers, such as 300.

    Attributes
    ----------
    score_mean_, score_std_ : ndarray of shape (n_embedders,)
        Of each embedder's scores on the development trials.
    threshold_ : float
        The fused score at their equal error rate of targets against nontargets.
    enrolled_speakers_ : ndarray of shape (n_enrolment_clips,)
        Whose each enrolment clip is.
    enrolled_embeddings_ : list of n_embedders ndarrays
        Those clips' embeddings. No audio is kept.
    centers_, cohorts_ : list of n_embedders ndarrays, or None
        The background's mean embedding, and each of its speakers'.

    Examples
    --------
    >>> from iwax.sasv import PrecomputedEmbedder
    >>> embedder = PrecomputedEmbedder(["a1", "a2", "call"], [[1, 0], [0, 1], [1, 0]])
    >>> verifier = SpeakerVerifier(embedder).enrol({"ann": ["a1", "a2"]})
    >>> verifier.cosine_scores(["call"], speakers="ann")
    array([[0.5]])
    """

    def __init__(
        self,
        embedders: Any,
        *,
        weights: ArrayLike | None = None,
        statistics: Literal["stored", "per_call"] = "stored",
        center: bool = False,
        cohort_size: int | None = None,
    ) -> None:
        self.embedders = embedders
        self.weights = weights
        self.statistics = statistics
        self.center = center
        self.cohort_size = cohort_size

    def enrol(self, enrolment: Mapping[Any, Any]) -> Self:
        """Remember speakers, before or after ``fit``. A known speaker's clips are replaced.

        Parameters
        ----------
        enrolment : mapping of speaker to audio
            One or more clips of each.

        Returns
        -------
        self : SpeakerVerifier
        """
        owners, groups = list_enrolment(enrolment)
        if not groups:
            raise ValueError("The enrolment is empty. Give clips of at least one speaker.")
        return self.enrol_embeddings(owners, self._embed(groups))

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        speakers: ArrayLike | None = None,
        background: Corpus | None = None,
    ) -> Self:
        """Fit the score statistics and the threshold on development trials.

        Parameters
        ----------
        X : Trials, or audio of n_trials
            A Trials' speakers stay enrolled.
        y : array-like of shape (n_trials,), default=None
            "target", "nontarget" or "spoof". Trials have their own.
        speakers : speaker or array-like of shape (n_trials,), default=None
            Who each clip is claimed to be.
        background : Corpus, default=None
            Clips of other speakers, for ``center`` and ``cohort_size``.

        Returns
        -------
        self : SpeakerVerifier
        """
        with restoring_on_failure(self):
            self.fit_claims(Claims.read(X, speakers, y), background)
        return self

    def cosine_scores(self, X: Any, speakers: ArrayLike | None = None) -> np.ndarray:
        """Return each embedder's mean score over the claimed speaker's enrolment clips.

        Parameters
        ----------
        X : Trials, or audio of n_trials
            The trials. A Trials' enrolment counts for this call alone.
        speakers : speaker or array-like of shape (n_trials,), default=None
            Who each clip is claimed to be. Trials name their own.

        Returns
        -------
        scores : ndarray of shape (n_trials, n_embedders)
            Cosines, unless ``cohort_size`` normalises them.
        """
        return copy.copy(self)._score(Claims.read(X, speakers))

    def decision_function(self, X: Any, speakers: ArrayLike | None = None) -> np.ndarray:
        """Return the weighted sum of z-scores, of shape (n_trials,). Higher means target."""
        check_is_fitted(self, "threshold_", msg=_NOT_FITTED)
        return self._fuse(self.cosine_scores(X, speakers))

    def predict(self, X: Any, speakers: ArrayLike | None = None) -> np.ndarray:
        """Return "target" or "nontarget" for each trial, of shape (n_trials,)."""
        return np.where(self.decision_function(X, speakers) >= self.threshold_, TARGET, NONTARGET)

    def fit_claims(self, claims: Claims, background: Corpus | None) -> np.ndarray:
        """Fit on checked trials, and return their fused scores, of shape (n_trials,)."""
        is_target, is_nontarget, _ = read_trial_labels(claims.labels, len(claims.speakers))
        self._shares()
        self._fit_background(background)
        scores = self._score(claims)
        self.score_mean_, self.score_std_ = _moments(scores)
        fused = self._fuse(scores)
        self.threshold_ = equal_error_threshold(fused[is_target], fused[is_nontarget])
        return fused

    def _fit_background(self, background: Corpus | None) -> None:
        self.centers_: Any = None
        self.cohorts_: Any = None
        if not self.center and self.cohort_size is None:
            return
        if not isinstance(background, Corpus):
            raise ValueError(
                "center and cohort_size need other speakers. Pass fit a background corpus."
            )
        embeddings = self._embed([background.paths])
        speakers, names = pd.factorize(background.speakers)
        self.centers_ = [vectors.mean(0) for vectors in embeddings]
        if self.cohort_size is not None:
            check_count("cohort_size", self.cohort_size, minimum=2)
            check_count("The number of background speakers", len(names), minimum=2)
            self.cohorts_ = [group_means(vectors, speakers) for vectors in embeddings]

    def _score(self, claims: Claims) -> np.ndarray:
        """Enrol the claims' own speakers in place, and return each embedder's scores."""
        owners, groups = list_enrolment(claims.enrolment)
        known = [*getattr(self, "enrolled_speakers_", ()), *owners]
        if (unknown := ~pd.Index(claims.speakers, object).isin(known)).any():
            raise ValueError(
                f"The speaker {claims.speakers[unknown.argmax()]!r} is not enrolled, and "
                f"{unknown.sum():,} trials name an unknown one. Call enrol first."
            )
        needed = {"centers_": self.center, "cohorts_": self.cohort_size is not None}
        if any(on and getattr(self, name, None) is None for name, on in needed.items()):
            raise ValueError(
                "center and cohort_size take effect in fit. Call it with a background."
            )
        rows, clips = distinct_clips(claims.clips)
        embeddings = self._embed([*groups, clips])
        if groups:
            self.enrol_embeddings(owners, [vectors[: len(owners)] for vectors in embeddings])
        numbers, names = pd.factorize(self.enrolled_speakers_)
        trials = pd.Index(names, object).get_indexer(claims.speakers), rows
        columns = []
        for n, (enrolled, found) in enumerate(
            zip(self.enrolled_embeddings_, embeddings, strict=True)
        ):
            center = self.centers_[n] if self.center else 0
            cohort = None
            if self.cohort_size:
                cohort = unit_length(self.cohorts_[n] - center), self.cohort_size
            enrolled, tested = (unit_length(v - center) for v in (enrolled, found[len(owners) :]))
            columns.append(score_trials(enrolled, numbers, tested, trials, cohort))
        return np.column_stack(columns)

    def _embed(self, groups: list[Any]) -> list[np.ndarray]:
        """Return each embedder's vectors for the clips of all groups in a row."""
        if not any(isinstance(group, Audio) for group in groups):  # a view has a rate of its own
            groups = [[clip for group in groups for clip in group]]
        parts = [distinct_clips(group) for group in groups]
        return [
            np.concatenate([np.asarray(embedder.transform(c), np.float32)[r] for r, c in parts])
            for embedder in self._embedders()
        ]

    def enrol_embeddings(self, owners: np.ndarray, embeddings: list[np.ndarray]) -> Self:
        """Enrol clips of these speakers from each embedder's vectors, of shape (n_clips, ...)."""
        if hasattr(self, "enrolled_speakers_"):
            stays = ~pd.Index(self.enrolled_speakers_, object).isin(owners)
            owners = np.concatenate([self.enrolled_speakers_[stays], owners])
            pairs = zip(self.enrolled_embeddings_, embeddings, strict=True)
            embeddings = [np.concatenate([old[stays], new]) for old, new in pairs]
        self.enrolled_speakers_: np.ndarray = owners
        self.enrolled_embeddings_: list[np.ndarray] = [vectors.copy() for vectors in embeddings]
        return self

    def _embedders(self) -> list[Any]:
        given = self.embedders if isinstance(self.embedders, list | tuple) else [self.embedders]
        if not given or not all(hasattr(one, "transform") or callable(one) for one in given):
            raise TypeError(f"embedders must be transformers or callables, got {self.embedders!r}.")
        return [one if hasattr(one, "transform") else CustomEmbedder(one) for one in given]

    def _shares(self) -> np.ndarray:
        check_option("statistics", self.statistics, ["stored", "per_call"])
        return check_shares(self.weights, len(self._embedders()))

    def _fuse(self, scores: np.ndarray) -> np.ndarray:
        shares, stored = self._shares(), (self.score_mean_, self.score_std_)
        mean, deviation = stored if self.statistics == "stored" else _moments(scores)
        return ((scores - mean) / deviation * shares).sum(axis=1)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "embedders" and hasattr(self, "enrolled_speakers_"):
            raise ValueError(STALE_ENROLMENT)
        super().__setattr__(name, value)

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params(deep=False))


def _moments(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not np.ptp(scores, axis=0).all():
        raise ValueError("An embedder scores all these trials alike. Z-scores need varied trials.")
    return scores.mean(0), scores.std(0)
