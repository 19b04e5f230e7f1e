"""Find which clips of a corpus belong together, and hand that to an estimator."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone

from iwax._steps import groups_arguments
from iwax.datasets import Corpus
from iwax.datasets.formats import NO_VALUE


def find_groups(corpus: Corpus, columns: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return each clip's group, from the first of ``columns`` that knows it, and those used.

    A clip that no column knows is a group of its own. A column of one value is passed over.
    """
    groups = np.array([f"clip {row}" for row in range(len(corpus))], object)
    is_ungrouped, used = np.ones(len(corpus), bool), []
    for column in columns:
        if column not in corpus.table:
            continue
        values = corpus.table[column]
        is_known = (values.notna() & ~values.isin([NO_VALUE, ""])).to_numpy()
        rows = is_known & is_ungrouped
        if rows.any() and values[is_known].nunique() > 1:
            groups[rows] = [f"{column} {value}" for value in values[rows]]
            is_ungrouped &= ~rows
            used.append(column)
    return groups, used


def can_resample(groups: np.ndarray, labels: np.ndarray) -> bool:
    """Tell whether two groups hold the same classes, since a group is drawn from among such."""
    classes_held = pd.crosstab(groups, labels) > 0
    return bool(classes_held.duplicated().any())


def fit_clone(estimator: BaseEstimator, corpus: Corpus, columns: Sequence[str]) -> BaseEstimator:
    """Fit a clone on a corpus, with its groups for every step that takes ``groups``."""
    groups, used = find_groups(corpus, columns)
    arguments = dict.fromkeys(groups_arguments(estimator) if used else [], groups)
    with config_context(enable_metadata_routing=False):  # the arguments name their steps
        return clone(estimator).fit(corpus.paths, corpus.labels, **arguments)
