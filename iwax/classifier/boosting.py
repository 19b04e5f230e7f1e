"""XGBoost and LightGBM behind one small interface."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from iwax._utils import import_extra, progress

_ROWS_WORTH_THREADS = 512
_LIMITING = threading.Lock()  # limits that overlapped would restore each other's


class Booster(Protocol):
    """Fitted trees for one yes-or-no target."""

    native: Any
    """The library's own booster."""
    suffix: ClassVar[str]
    """The extension of its files."""

    def __init__(self, native: Any) -> None: ...

    @classmethod
    def train(
        cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, rounds: int, **params: Any
    ) -> Self:
        """Fit on a table, with ``params`` under XGBoost's names."""

    def log_odds(self, X: np.ndarray) -> np.ndarray:
        """Return the log-odds that each row's target is true."""

    def contributions(self, X: np.ndarray) -> np.ndarray:
        """Return each column's TreeSHAP value, and last the expected log-odds."""

    def importance(self, kind: str) -> np.ndarray:
        """Return each column's "total_gain", or its "weight": the number of splits on it."""

    def to_bytes(self) -> bytes:
        """Return the trees in the library's own format."""

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what :meth:`to_bytes` wrote."""


@dataclass
class _XGBoost:
    native: Any
    suffix: ClassVar[str] = "ubj"

    @classmethod
    def train(
        cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, rounds: int, **params: Any
    ) -> Self:
        import xgboost

        params |= {"objective": "binary:logistic"}
        table = xgboost.QuantileDMatrix(X, y, weight=weights, max_bin=params.get("max_bin"))
        booster = xgboost.Booster(params, [table])
        for step in progress(range(rounds), "Boosting"):
            booster.update(table, step)
        return cls(booster.reset())

    def log_odds(self, X: np.ndarray) -> np.ndarray:
        return self.native.inplace_predict(X, predict_type="margin").astype(np.float64)

    def contributions(self, X: np.ndarray) -> np.ndarray:
        import xgboost

        return self.native.predict(xgboost.DMatrix(X), pred_contribs=True).astype(np.float64)

    def importance(self, kind: str) -> np.ndarray:
        used = self.native.get_score(importance_type=kind)
        return np.array(
            [used.get(f"f{column}", 0.0) for column in range(self.native.num_features())]
        )

    def to_bytes(self) -> bytes:
        return bytes(self.native.save_raw("ubj"))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        import xgboost

        return cls(xgboost.Booster(model_file=bytearray(data)))


@dataclass
class _LightGBM:
    native: Any
    suffix: ClassVar[str] = "txt"

    @classmethod
    def train(
        cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, rounds: int, **params: Any
    ) -> Self:
        lightgbm = import_extra("lightgbm", "booster='lightgbm'")
        # These make the shared settings mean what they do in XGBoost.
        like_xgboost = {
            "num_leaves": 2 ** min(params["max_depth"], 12),
            "min_data_in_leaf": 1,
            "bagging_freq": 1,
            "min_gain_to_split": params.pop("gamma", 0),
        }
        repeatable = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
        params = like_xgboost | repeatable | params | {"objective": "binary"}
        booster = lightgbm.Booster(params, lightgbm.Dataset(X, y, weight=weights, params=params))
        for _ in progress(range(rounds), "Boosting"):
            booster.update()
        return cls.from_bytes(cls(booster).to_bytes())  # lets go of the training data

    def log_odds(self, X: np.ndarray) -> np.ndarray:
        return self.native.predict(X, raw_score=True)

    def contributions(self, X: np.ndarray) -> np.ndarray:
        return self.native.predict(X, pred_contrib=True)

    def importance(self, kind: str) -> np.ndarray:
        own_name = {"total_gain": "gain", "weight": "split"}[kind]
        return self.native.feature_importance(own_name).astype(np.float64)

    def to_bytes(self) -> bytes:
        return self.native.model_to_string().encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(import_extra("lightgbm", "This model").Booster(model_str=data.decode()))


BOOSTERS: dict[str, type[Booster]] = {"xgboost": _XGBoost, "lightgbm": _LightGBM}


@contextmanager
def threads_for(n_rows: int, library: type) -> Iterator[None]:
    """Score a few rows in one thread. More are slow to wake, and spin on the decoders' cores."""
    if n_rows >= _ROWS_WORTH_THREADS:
        yield
        return
    with _LIMITING, _thread_pools(library).limit(limits=1):
        yield


@cache
def _thread_pools(_library: type) -> ThreadpoolController:
    """Find the pools once a library is loaded, since each may bring its own."""
    return ThreadpoolController()
