"""See through the wrappers around a fitted model, and ask any model for scores. No torch."""

from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from iwax._labels import spoof_sign


class Calibrator(BaseEstimator):
    """A wrapper whose score is ``slope_`` times its estimator's, plus ``offset_``."""

    estimator: Any
    slope_: float
    offset_: float
    reads_log_odds_: bool

    @property
    def threshold_(self) -> float:
        """The value of ``decision_function`` at which its decision changes."""
        raise NotImplementedError


def list_steps(model: Any) -> list[Any]:
    """Return the estimators inside any nest of Pipelines, searches and FrozenEstimators."""
    if isinstance(model, FrozenEstimator):
        return list_steps(model.estimator)
    if isinstance(model, Pipeline):
        steps = [step for _, step in model.steps if step not in (None, "passthrough")]
        return [inner for step in steps for inner in list_steps(step)]
    return list_steps(model.best_estimator_) if hasattr(model, "best_estimator_") else [model]


def final_estimator(model: Any) -> Any:
    """Return the last of :func:`list_steps`, or what it calibrates."""
    last = list_steps(model)[-1]
    is_wrapper = isinstance(last, Calibrator) and last.estimator is not None
    return final_estimator(last.estimator) if is_wrapper else last


def groups_arguments(estimator: BaseEstimator) -> list[str]:
    """Return the names under which ``fit`` takes groups, such as "iwaxclassifier__groups"."""
    if isinstance(estimator, Pipeline):
        steps = [(name, step) for name, step in estimator.steps if hasattr(step, "fit")]
        return [f"{name}__{inner}" for name, step in steps for inner in groups_arguments(step)]
    if hasattr(estimator, "cv") and hasattr(estimator, "estimator"):  # a search, or the like
        # It keeps a plain "groups" for its splitter, and passes the steps' arguments on.
        for_steps = [name for name in groups_arguments(estimator.estimator) if name != "groups"]
        splits_by_group = get_routing_for_object(estimator.cv).consumes("split", ["groups"])
        return [*for_steps, "groups"] if splits_by_group else for_steps
    return ["groups"] if has_fit_parameter(estimator, "groups") else []


def spoof_label_of(model: Any) -> Any:
    """Return the ``spoof_label`` that a model or the detector inside it was given, or None."""
    label = getattr(list_steps(model)[-1], "spoof_label", None)
    return getattr(final_estimator(model), "spoof_label", None) if label is None else label


def sign_of(model: Any) -> int:
    """Return 1 if a fitted model's scores are higher for spoofs, and -1 if they are lower."""
    check_is_fitted(model)
    return spoof_sign(model.classes_.tolist(), spoof_label_of(model))


def log_odds_of(model: Any, X: Any) -> np.ndarray:
    """Return the log-odds of ``classes_[1]`` that any fitted two-class model gives."""
    if hasattr(model, "decision_function"):
        return model.decision_function(X)
    return logit(model.predict_proba(X)[:, 1].clip(1e-16, 1 - 1e-16, dtype=float))


def spoof_scores(model: Any, X: Any) -> np.ndarray:
    """Return the log-odds of spoof that any fitted two-class model gives the clips."""
    return sign_of(model) * log_odds_of(model, X)
