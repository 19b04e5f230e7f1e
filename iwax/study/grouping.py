"""Find which clips of a corpus belong together, and hand that to an estimator."""

from collections.abc import Sequence

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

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


def fit_clone(estimator: BaseEstimator, corpus: Corpus, columns: Sequence[str]) -> BaseEstimator:
    """Fit a clone on a corpus, with its groups for every step that takes ``groups``."""
    groups, used = find_groups(corpus, columns)
    arguments = dict.fromkeys(_groups_arguments(estimator) if used else [], groups)
    with config_context(enable_metadata_routing=False):  # the arguments name their steps
        return clone(estimator).fit(corpus.paths, corpus.labels, **arguments)


def _groups_arguments(estimator: BaseEstimator) -> list[str]:
    """Return the names under which ``fit`` takes groups, such as "iwaxclassifier__groups"."""
    if isinstance(estimator, Pipeline):
        steps = [(name, step) for name, step in estimator.steps if hasattr(step, "fit")]
        return [f"{name}__{inner}" for name, step in steps for inner in _groups_arguments(step)]
    if hasattr(estimator, "cv") and hasattr(estimator, "estimator"):  # a search, or the like
        # It keeps a plain "groups" for its splitter, and passes the steps' arguments on.
        for_steps = [name for name in _groups_arguments(estimator.estimator) if name != "groups"]
        splits_by_group = get_routing_for_object(estimator.cv).consumes("split", ["groups"])
        return [*for_steps, "groups"] if splits_by_group else for_steps
    return ["groups"] if has_fit_parameter(estimator, "groups") else []
