"""XGBoost and LightGBM behind one small interface."""

import json
import threading
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from iwax._utils import import_extra, progress
from iwax.classifier.base import Booster
from iwax.classifier.forest import Forest, Split, TieBreak

_DEFAULTS = {"min_child_weight": 0.001, "reg_lambda": 1, "max_bin": 64}
_ROWS_WORTH_THREADS = 512
_LIMITING = threading.Lock()  # limits that overlapped would restore each other's


@dataclass
class Trees(Booster):
    """Boosted trees. They take settings under XGBoost's names, and ``native`` is the library's."""

    native: Any
    parameters = ("n_estimators", "max_depth", "learning_rate", "subsample", "colsample_bytree")

    def log_odds(self, X: np.ndarray) -> np.ndarray:
        """Return the log-odds that each row's target is true."""
        with _threads_for(len(X), type(self)):
            return self._margins(X)

    @abstractmethod
    def _margins(self, X: np.ndarray) -> np.ndarray: ...


class _XGBoost(Trees):
    suffix = "ubj"

    @classmethod
    def train(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, **params: Any) -> Self:
        import xgboost

        params = _DEFAULTS | params | {"objective": "binary:logistic"}
        rounds = params.pop("n_estimators")
        table = xgboost.QuantileDMatrix(X, y, weight=weights, max_bin=params["max_bin"])
        booster = xgboost.Booster(params, [table])
        for step in progress(range(rounds), "Boosting"):
            booster.update(table, step)
        return cls(booster.reset())

    def _margins(self, X: np.ndarray) -> np.ndarray:
        return self.native.inplace_predict(X, predict_type="margin").astype(np.float64)

    def contributions(self, X: np.ndarray) -> np.ndarray:
        import xgboost

        return self.native.predict(xgboost.DMatrix(X), pred_contribs=True).astype(np.float64)

    def as_module(self, rounding: np.ndarray | float = 0) -> nn.Module:
        booster = json.loads(self.native.save_raw("json"))["learner"]["gradient_booster"]
        if booster["name"] != "gbtree" or "weight_drop" in booster:
            raise NotImplementedError("Of XGBoost's boosters, only plain 'gbtree' is supported.")
        splits: set[tuple[int, float]] = set()

        def read(tree: dict[str, list], node: int = 0) -> Split | float:
            column, value = tree["split_indices"][node], np.float32(tree["split_conditions"][node])
            children = tree["left_children"][node], tree["right_children"][node]
            if children[0] < 0:
                return float(value)
            splits.add((column, float(value)))
            limit = np.nextafter(value, -np.inf)  # the value itself goes right
            return Split(column, float(limit), *(read(tree, child) for child in children))

        trees = [read(tree) for tree in booster["model"]["trees"]]
        row = np.zeros((1, self.native.num_features()), np.float32)
        base_score = self.log_odds(row).item() - Forest(trees)(torch.from_numpy(row)).item()
        forest = Forest([*trees, base_score])
        if not splits:
            return forest
        return nn.Sequential(TieBreak(splits, np.broadcast_to(rounding, row.shape[1])), forest)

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


class _LightGBM(Trees):
    suffix = "txt"

    @classmethod
    def train(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, **params: Any) -> Self:
        lightgbm = import_extra("lightgbm", "booster='lightgbm'")
        # These make the shared settings mean what they do in XGBoost.
        like_xgboost = {
            "num_leaves": 2 ** min(params["max_depth"], 12),
            "min_data_in_leaf": 1,
            "bagging_freq": 1,
            "min_gain_to_split": params.pop("gamma", 0),
        }
        repeatable = {"deterministic": True, "force_col_wise": True, "verbosity": -1}
        params = like_xgboost | repeatable | _DEFAULTS | params | {"objective": "binary"}
        rounds = params.pop("n_estimators")
        booster = lightgbm.Booster(params, lightgbm.Dataset(X, y, weight=weights, params=params))
        for _ in progress(range(rounds), "Boosting"):
            booster.update()
        return cls.from_bytes(cls(booster).to_bytes())  # lets go of the training data

    def _margins(self, X: np.ndarray) -> np.ndarray:
        return self.native.predict(X, raw_score=True)

    def contributions(self, X: np.ndarray) -> np.ndarray:
        return self.native.predict(X, pred_contrib=True)

    def as_module(self, rounding: np.ndarray | float = 0) -> nn.Module:
        def read(node: dict[str, Any]) -> Split | float:
            is_plain = node.get("decision_type", "<=") == "<=" and "leaf_coeff" not in node
            if not is_plain or node.get("missing_type") == "Zero":
                raise NotImplementedError(
                    "LightGBM's linear_tree, zero_as_missing and categories are not supported."
                )
            if "leaf_value" in node:
                return node["leaf_value"]
            # The threshold lies between two training rows, so rounding needs no margin.
            children = read(node["left_child"]), read(node["right_child"])
            return Split(node["split_feature"], node["threshold"], *children)

        trees = self.native.dump_model()["tree_info"]
        return Forest([read(tree["tree_structure"]) for tree in trees])

    def importance(self, kind: str) -> np.ndarray:
        own_name = {"total_gain": "gain", "weight": "split"}[kind]
        return self.native.feature_importance(own_name).astype(np.float64)

    def to_bytes(self) -> bytes:
        return self.native.model_to_string().encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(import_extra("lightgbm", "This model").Booster(model_str=data.decode()))


TREES: dict[str, type[Trees]] = {"xgboost": _XGBoost, "lightgbm": _LightGBM}


@contextmanager
def _threads_for(n_rows: int, library: type) -> Iterator[None]:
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
