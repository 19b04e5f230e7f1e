"""``SASVCascade``: a countermeasure in front of a verifier, from audio to a decision."""

import copy
import os
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from iwax._labels import BONAFIDE, TARGET
from iwax._steps import sign_of, spoof_scores
from iwax.datasets import Corpus, Trials, write_scores
from iwax.metrics import Costs
from iwax.sasv.gate import SASVGate
from iwax.sasv.trials import Claims, distinct_clips
from iwax.sasv.verifier import STALE_ENROLMENT, SpeakerVerifier


class SASVCascade(BaseEstimator):
    """Accept a trial only if its clip is genuine and the voice is the claimed speaker's.

    Wherever trials are taken, ``X`` is a :class:`~iwax.datasets.Trials` or clips with ``speakers``.

    Parameters
    ----------
    countermeasure : fitted classifier
        Any that scores audio. It is never trained here, and ``clone`` keeps it as it is.
    verifier : SpeakerVerifier
        A copy of it, with its enrolled speakers, is fitted.
    thresholds : {"eer", "min_adcf"}, default="eer"
        Each system's equal error point on the development trials, or the pair of least a-DCF.
    costs : str or Costs, default="asvspoof5"
        The priors and costs of that a-DCF.

    Attributes
    ----------
    verifier_ : SpeakerVerifier
        The fitted copy, which holds the enrolments.
    gate_ : SASVGate
        Both thresholds.

    Examples
    --------
    >>> cascade = SASVCascade(detector, SpeakerVerifier(embedder)).fit(trials)  # doctest: +SKIP
    >>> cascade.enrol({"ann": ["a.flac"]}).predict(["call.m4a"], speakers="ann")  # doctest: +SKIP
    array(['spoof'], dtype='<U9')
    """

    def __init__(
        self,
        countermeasure: Any,
        verifier: SpeakerVerifier,
        *,
        thresholds: Literal["eer", "min_adcf"] = "eer",
        costs: str | Costs = "asvspoof5",
    ) -> None:
        self.countermeasure = countermeasure
        self.verifier = verifier
        self.thresholds = thresholds
        self.costs = costs

    def fit(
        self,
        X: Any,
        y: ArrayLike | None = None,
        *,
        speakers: ArrayLike | None = None,
        background: Corpus | None = None,
    ) -> Self:
        """Fit the verifier's statistics and both thresholds on development trials.

        Parameters
        ----------
        X : Trials, or audio of n_trials
            The trials, with some spoofs among them.
        y : array-like of shape (n_trials,), default=None
            "target", "nontarget" or "spoof". Trials have their own.
        speakers : speaker or array-like of shape (n_trials,), default=None
            Who each clip is claimed to be. Trials name their own.
        background : Corpus, default=None
            Clips of other speakers, for the verifier's ``center`` and ``cohort_size``.

        Returns
        -------
        self : SASVCascade
            Speakers that were enrolled stay so.
        """
        if not isinstance(self.verifier, SpeakerVerifier):
            raise TypeError(f"verifier must be a SpeakerVerifier, got {self.verifier!r}.")
        sign_of(self.countermeasure)  # refuses an unfitted one before any work
        claims, verifier = Claims.read(X, speakers, y), copy.copy(self.verifier)
        gate = SASVGate(cm_pos_label=BONAFIDE, thresholds=self.thresholds, costs=self.costs)
        gate.check_training(claims.labels, len(claims.speakers))
        earlier: Any = getattr(self, "verifier_", None)
        if earlier is not None:
            verifier.enrol_embeddings(earlier.enrolled_speakers_, earlier.enrolled_embeddings_)
        fused = verifier.fit_claims(claims, background)
        gate.fit(np.column_stack([self._bonafide_scores(claims), fused]), claims.labels)
        self.verifier_, self.gate_ = verifier, gate
        return self

    def enrol(self, enrolment: Mapping[Any, Any]) -> Self:
        """Add speakers to a fitted cascade, as :meth:`SpeakerVerifier.enrol` does."""
        check_is_fitted(self)
        self.verifier_.enrol(enrolment)
        return self

    def decide(self, X: Any, speakers: ArrayLike | None = None) -> pd.DataFrame:
        """Decide each trial, and say why.

        Parameters
        ----------
        X : Trials, or audio of n_trials
            The trials. A Trials' enrolment counts for this call alone.
        speakers : speaker or array-like of shape (n_trials,), default=None
            Who each clip is claimed to be. Trials name their own.

        Returns
        -------
        decisions : DataFrame of n_trials rows
            The claimed ``speaker``; whether the trial is ``accepted``; the ``reason`` if not,
            "spoof" or "nontarget"; ``cm_score``, higher for bona fide; and ``asv_score`` and
            ``sasv_score``, higher for targets.
        """
        check_is_fitted(self)
        claims = Claims.read(X, speakers)
        asv_scores = self.verifier_.decision_function(X, speakers)
        scores = np.column_stack([self._bonafide_scores(claims), asv_scores])
        verdicts = self.gate_.predict(scores)
        columns = {
            "speaker": claims.speakers,
            "accepted": verdicts == TARGET,
            "reason": np.where(verdicts == TARGET, "", verdicts),
            "cm_score": scores[:, 0],
            "asv_score": scores[:, 1],
            "sasv_score": self.gate_.decision_function(scores),
        }
        return pd.DataFrame(columns)

    def decision_function(self, X: Any, speakers: ArrayLike | None = None) -> np.ndarray:
        """Return the one score for a-DCF and SASV-EER, of shape (n_trials,), higher for targets."""
        return self.decide(X, speakers)["sasv_score"].to_numpy(copy=True)

    def predict(self, X: Any, speakers: ArrayLike | None = None) -> np.ndarray:
        """Return "target" for an accepted trial, and else why not: "spoof" or "nontarget"."""
        return self.decide(X, speakers)["reason"].replace("", TARGET).to_numpy(str)

    def write_scores(self, file: str | os.PathLike[str], trials: Trials) -> pd.DataFrame:
        """Write an ASVspoof 5 track 2 file of all three scores, and return the decisions."""
        table = self.decide(trials)
        parts = {"cm_scores": table["cm_score"], "asv_scores": table["asv_score"]}
        write_scores(
            file, trials, table["sasv_score"], pos_label=TARGET, format="asvspoof5_track2", **parts
        )
        return table

    def set_params(self, **params: Any) -> Self:
        """Change settings, except for the embedders of a fitted cascade."""
        if hasattr(self, "verifier_") and params.keys() & {"verifier", "verifier__embedders"}:
            raise ValueError(STALE_ENROLMENT)
        return super().set_params(**params)

    def _bonafide_scores(self, claims: Claims) -> np.ndarray:
        rows, clips = distinct_clips(claims.clips)
        return -spoof_scores(self.countermeasure, clips)[rows]

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params(deep=False) | {"verifier": clone(self.verifier)})
