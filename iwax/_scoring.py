"""What every detector does with its log-odds, and how to ask any model for them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.base import ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from iwax._labels import spoof_sign


class DetectorMixin(ClassifierMixin):
    """For a two-class estimator whose ``decision_function`` is the log-odds of ``classes_[1]``."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return probabilities of shape (n_clips, 2), in the order of ``classes_``."""
        scores = self.decision_function(X)
        return expit(np.column_stack([-scores, scores]))

    def predict(self, X: Any) -> np.ndarray:
        """Return the likelier label of each clip, of shape (n_clips,)."""
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def _combine_windows(self, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Return each clip's log-mean-exp of spoof log-odds, given batches of rows and scores.

        A mean would hide a splice, and a maximum would flag every long recording.
        """
        rows, scores, sign, n_windows = [], [], 1, 0
        for batch_rows, batch_scores in batches:
            n_windows += len(batch_rows)
            if n_windows > batch_rows[-1] + 1:  # only a clip with several windows needs to know
                sign = spoof_sign(self.classes_.tolist(), self.spoof_label)
            rows.append(batch_rows)
            scores.append(batch_scores)
        _, starts, counts = np.unique(np.concatenate(rows), return_index=True, return_counts=True)
        spoofiness = sign * np.concatenate(scores, dtype=np.float64)
        return sign * (np.logaddexp.reduceat(spoofiness, starts) - np.log(counts))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def list_steps(model: Any) -> list[Any]:
    """Return the estimators inside any nest of Pipelines, searches and FrozenEstimators."""
    if isinstance(model, FrozenEstimator):
        return list_steps(model.estimator)
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [inner for step in steps for inner in list_steps(step)]
    return list_steps(model.best_estimator_) if hasattr(model, "best_estimator_") else [model]


def sign_of(model: Any) -> int:
    """Return 1 if a fitted model's scores are higher for spoofs, and -1 if they are lower."""
    check_is_fitted(model)
    return spoof_sign(model.classes_.tolist(), getattr(list_steps(model)[-1], "spoof_label", None))


def spoof_scores(model: Any, X: Any) -> np.ndarray:
    """Return the log-odds of spoof that any fitted two-class model gives the clips."""
    sign = sign_of(model)
    if hasattr(model, "decision_function"):
        return sign * model.decision_function(X)
    return sign * logit(model.predict_proba(X)[:, 1].clip(1e-7, 1 - 1e-7))
