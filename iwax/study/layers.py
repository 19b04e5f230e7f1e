"""``sweep_layers``: how much each layer of a front-end knows about spoofing, from one pass."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils.validation import check_consistent_length, column_or_1d

from iwax._labels import check_two_classes
from iwax._steps import log_odds_of
from iwax._utils import progress
from iwax.classifier.linear import Linear
from iwax.detection.shift import without_shift_warning
from iwax.extractor import FrameFeatures, Pooling, leakage
from iwax.metrics import equal_error_rate


def sweep_layers(
    frames: FrameFeatures,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    *,
    statistics: Sequence[str] = ("mean", "std"),
    estimator: BaseEstimator | None = None,
    n_folds: int = 5,
) -> pd.DataFrame:
    """Return the cross-validated EER of each layer alone. Each clip passes the network once.

    Parameters
    ----------
    frames : FrameFeatures of n_clips
        What :meth:`iwax.W2V2Extractor.transform` returns. Clips that the extractor was tuned on
        are left out.
    y : array-like of shape (n_clips,)
        Two labels of any kind.
    groups : array-like of shape (n_clips,), default=None
        Speakers or sources. Each is then held out whole.
    statistics : sequence of str, default=("mean", "std")
        What :class:`~iwax.Pooling` takes of each layer.
    estimator : classifier, default=None
        What to fit on each layer's table. By default the classifier's linear head.
    n_folds : int, default=5
        The number of folds.

    Returns
    -------
    table : DataFrame
        Each ``layer``, from 0 (the first one's input), with the ``eer`` of all held-out scores.
        :class:`~iwax.plots.LayerEERDisplay` draws it.
    """
    if not isinstance(frames, FrameFeatures):
        raise TypeError("frames must be what W2V2Extractor.transform returns, without a readout.")
    check_consistent_length(frames, y, groups)
    unseen = np.flatnonzero(~leakage.find_tuned(frames)[0])
    labels = column_or_1d(y)[unseen]
    positive = check_two_classes(labels)[1]
    groups = unseen if groups is None else column_or_1d(groups)[unseen]
    splitter = StratifiedGroupKFold(n_folds, shuffle=True, random_state=0)
    folds = list(splitter.split(labels, labels, groups))

    layers, eers = range(frames.geometry.n_layers + 1), []
    tables = frames[unseen].read_many([Pooling((layer,), tuple(statistics)) for layer in layers])
    for table in progress(tables, "Layers"):
        scores = np.empty(len(labels))
        for train, test in folds:
            scores[test] = _score(estimator, table[train], labels[train] == positive, table[test])
        eers.append(equal_error_rate(labels, scores, pos_label=positive))
    return pd.DataFrame({"layer": layers, "eer": eers})


def _score(
    estimator: BaseEstimator | None, X: np.ndarray, targets: np.ndarray, held_out: np.ndarray
) -> np.ndarray:
    if estimator is None:
        return Linear.train(X, targets, None, seed=0).log_odds(held_out)
    with without_shift_warning():
        return log_odds_of(clone(estimator).fit(X, targets), held_out)
