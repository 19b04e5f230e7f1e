"""Bring the state of an estimator that an earlier release saved or pickled up to date.

A state maps the names of parameters and fitted attributes to their values. ``iwax.load`` and
unpickling both pass it through :func:`migrate`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT = 3

State = dict[str, Any]
_FORMAT_KEY = "_iwax_format"


def migrate(cls: type, state: State, from_format: int) -> State:
    """Return the state as this release would have left it."""
    state, names = dict(state), {base.__name__ for base in cls.__mro__}
    for to_format, name, step in _MIGRATIONS:
        if to_format > from_format and name in names:
            step(state)
    return state


class Migrating:
    """For an estimator whose pickles say which format they are of."""

    def __getstate__(self) -> State:
        state: Any = super().__getstate__()
        return (state or {}) | {_FORMAT_KEY: FORMAT}

    def __setstate__(self, state: State) -> None:
        # Pickles before format 3 do not say, so the earlier steps only add what is absent.
        state = migrate(type(self), state, state.get(_FORMAT_KEY, 1))
        state.pop(_FORMAT_KEY, None)
        super().__setstate__(state)  # type: ignore[misc]


def _add(**values: object) -> Callable[[State], None]:
    """Return a step that adds parameters, and attributes if the estimator is fitted."""

    def step(state: State) -> None:
        for name, value in values.items():
            if "classes_" in state or not name.endswith("_"):
                state.setdefault(name, value)

    return step


def _add_layer_attributes(state: State) -> None:
    if "n_features_in_" in state:
        state["geometry_"] = 0, state["n_features_in_"]
    if "top_channels_" in state:
        state["top_layers_"] = np.full(len(state["top_channels_"]), -1, object)
    if "temporal_importance_" in state.get("unavailable_", {}):
        reasons = state["unavailable_"]
        state["unavailable_"] = reasons | {"top_layers_": reasons["temporal_importance_"]}


def _mark_band_intervals_unavailable(state: State) -> None:
    if (reasons := state.get("unavailable_")) is not None:
        reason = reasons.get("bands_", "an earlier release fitted this model. Fit it again.")
        state["unavailable_"] = reasons | {"band_intervals_": reason}


def _move_preprocessor_into_network(state: State) -> None:
    for name in ("_engine", "_watcher", "_digest", "_n_edits"):
        state.pop(name, None)
    if "network" in state:
        state["network"]["preprocessor_standardizes"] = state.get("_preprocessor_standardizes")


_MIGRATIONS: list[tuple[int, str, Callable[[State], None]]] = [
    (2, "W2V2Extractor", _add(torch_compile="auto", cache_dir=None)),
    (2, "IWAXClassifier", _add(shift_model_=None, readout_moments_=None)),
    (3, "W2V2Extractor", _add(revision=None, cache_limit=100)),
    (3, "W2V2Extractor", _move_preprocessor_into_network),
    (3, "IWAXClassifier", _add_layer_attributes),
    (3, "IWAXClassifier", _mark_band_intervals_unavailable),
    (3, "Detector", _add(shift_model_=None, speech_only_=False, temperatures_=np.ones(2))),
    (3, "IWAXClassifier", _add(augment=None, temporal=True)),
    (3, "IWAXClassifier", _add(copy_weights=(4, 0.25), frame_head=False, frame_head_=None)),
    (3, "LLRCalibrator", _add(reads_log_odds_=False)),
]
