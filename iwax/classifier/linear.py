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
_PENALTY_PER_COLUMN = 0.05  # ridge's alpha, which grows with the read-out likewise
_LEAST_RELATIVE_SCALE = 3e-3

Line = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class Linear(Booster):
    """Its log-odds are ``coefficients @ (x - mean) + intercept``."""

    coefficients: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    intercept: np.ndarray
    suffix: ClassVar[str] = "safetensors"
    max_deviations: ClassVar[float] = np.inf
    """How far from its mean a column can count, in standard deviations."""

    @classmethod
    def train(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, **params: Any) -> Self:
        """Fit, with ``params`` for the scikit-learn estimator."""
        scaler = StandardScaler().set_output(transform="default").fit(X, sample_weight=weights)
        params["random_state"] = params.pop("seed")
        # Standardising an all but constant column would magnify its rounding errors.
        scaler.scale_ = np.maximum(scaler.scale_, _LEAST_RELATIVE_SCALE * np.abs(scaler.mean_))
        standardized = scaler.transform(X)
        standardized.clip(-cls.max_deviations, cls.max_deviations, out=standardized)
        slopes, intercept = cls._solve(standardized, y, weights, params)
        return cls(slopes / scaler.scale_, scaler.mean_, scaler.scale_, intercept)

    @staticmethod
    def _solve(X: np.ndarray, y: np.ndarray, weights: Any, params: dict[str, Any]) -> Line:
        defaults = {"C": _PRIOR_VARIANCE / X.shape[1], "max_iter": 2000}
        model = LogisticRegression(**defaults | params).fit(X, y, weights)
        return model.coef_[0], model.intercept_

    def contributions(self, X: np.ndarray) -> np.ndarray:
        """Return each column's exact term, and last the average training row's log-odds."""
        terms = self.coefficients * (X - self.mean).clip(-self.limits, self.limits)
        return np.column_stack([terms, self.intercept.repeat(len(X))])

    @property
    def limits(self) -> np.ndarray:
        """How far from its mean each column can count."""
        return self.max_deviations * self.deviation

    def slopes(self, row: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """Return the coefficients, each lessened by as much as its column is past its limit."""
        return self.coefficients / np.maximum(1, np.abs(row - self.mean) / self.limits)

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
    """Penalised least squares on winsorised columns, so that no odd value decides a score."""

    max_deviations = 2.0

    @staticmethod
    def _solve(X: np.ndarray, y: np.ndarray, weights: Any, params: dict[str, Any]) -> Line:
        defaults = {"alpha": _PENALTY_PER_COLUMN * X.shape[1], "copy_X": False}
        model = RidgeClassifier(**defaults | params).fit(X, y, weights)
        # It estimates 2 p - 1, which near even odds is half the log-odds.
        return 2 * np.ravel(model.coef_), 2 * np.ravel(model.intercept_)


class _LinearModule(nn.Module):
    def __init__(self, head: Linear) -> None:
        super().__init__()
        self.coefficients, self.mean, self.limits, self.intercept = (
            nn.Buffer(torch.tensor(values, dtype=torch.float32))
            for values in (head.coefficients, head.mean, head.limits, head.intercept)
        )

    def forward(self, table: Tensor) -> Tensor:
        # Folding the mean into the intercept would leave large terms to cancel in float32.
        departures = (table - self.mean).clamp(-self.limits, self.limits)
        return (departures * self.coefficients).sum(1) + self.intercept
