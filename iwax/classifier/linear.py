"""The linear heads: logistic or ridge regression on standardised columns."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.numpy
import torch
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from iwax.classifier.base import Booster

# C times the number of columns, so that the prior on the log-odds does not widen with the read-out.
_PRIOR_VARIANCE = 75
_PENALTY_PER_COLUMN = 0.05

Line = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class Linear(Booster):
    """Its log-odds are ``coefficients @ (x - mean) + intercept``."""

    coefficients: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    intercept: np.ndarray
    suffix: ClassVar[str] = "safetensors"

    @classmethod
    def train(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, **params: Any) -> Self:
        """Fit, with ``params`` for the scikit-learn estimator."""
        scaler = StandardScaler().set_output(transform="default").fit(X, sample_weight=weights)
        params["random_state"] = params.pop("seed")
        slopes, intercept = cls._solve(scaler.transform(X), y, weights, params)
        return cls(slopes / scaler.scale_, scaler.mean_, scaler.scale_, intercept)

    @staticmethod
    def _solve(X: np.ndarray, y: np.ndarray, weights: Any, params: dict[str, Any]) -> Line:
        defaults = {"C": _PRIOR_VARIANCE / X.shape[1], "max_iter": 2000}
        model = LogisticRegression(**defaults | params).fit(X, y, weights)
        return model.coef_[0], model.intercept_

    def contributions(self, X: np.ndarray) -> np.ndarray:
        """Return each column's exact term, and last the average training row's log-odds."""
        return np.column_stack([self.coefficients * (X - self.mean), self.intercept.repeat(len(X))])

    def slopes(self, row: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """Return the coefficients."""
        return self.coefficients

    def as_module(self, rounding: np.ndarray | float = 0) -> nn.Module:
        """Return the same function as a torch module."""
        return _LinearModule(self)

    def importance(self, kind: str) -> np.ndarray:
        """Return the variance of each column's term over the training rows."""
        return (self.coefficients * self.deviation) ** 2

    def to_bytes(self) -> bytes:
        """Return the arrays as safetensors."""
        return safetensors.numpy.save(asdict(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what :meth:`to_bytes` wrote."""
        return cls(**safetensors.numpy.load(data))


class Ridge(Linear):
    """Penalised least squares. Every row shapes it, and not only those near the boundary."""

    @staticmethod
    def _solve(X: np.ndarray, y: np.ndarray, weights: Any, params: dict[str, Any]) -> Line:
        defaults = {"alpha": _PENALTY_PER_COLUMN * X.shape[1], "copy_X": False}
        model = RidgeClassifier(**defaults | params).fit(X, y, weights)
        # It estimates 2 p - 1, which near even odds is half the log-odds.
        return 2 * np.ravel(model.coef_), 2 * np.ravel(model.intercept_)


class _LinearModule(nn.Module):
    def __init__(self, head: Linear) -> None:
        super().__init__()
        self.coefficients, self.mean, self.intercept = (
            nn.Buffer(torch.tensor(values, dtype=torch.float32))
            for values in (head.coefficients, head.mean, head.intercept)
        )

    def forward(self, table: Tensor) -> Tensor:
        # Folding the mean into the intercept would leave large terms to cancel in float32.
        return ((table - self.mean) * self.coefficients).sum(1) + self.intercept
