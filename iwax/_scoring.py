"""What every detector does with its log-odds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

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
