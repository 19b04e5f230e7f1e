"""``Booster``: the interface of a head, which maps a read-out to log-odds."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from torch import nn

_MIN_DEPARTURE = 0.3  # in standard deviations: nearer the average, a column's slope is noise


class Booster(ABC):
    """A fitted head for one yes-or-no target. Each kind is listed in ``BOOSTERS``."""

    suffix: ClassVar[str] = "bin"
    """The extension of its files."""
    parameters: ClassVar[tuple[str, ...]] = ()
    """Which of the classifier's settings it gets, besides ``seed`` and ``booster_params``."""

    @classmethod
    @abstractmethod
    def train(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, **params: Any) -> Self:
        """Fit on a table of shape (n_rows, n_columns), with boolean targets."""

    @abstractmethod
    def contributions(self, X: np.ndarray) -> np.ndarray:
        """Return each column's share of each row's log-odds, and last the expected log-odds."""

    @abstractmethod
    def importance(self, kind: str) -> np.ndarray:
        """Return each column's importance, at least 0. ``kind`` is ``importance_type``."""

    @abstractmethod
    def to_bytes(self) -> bytes:
        """Return the head as data."""

    @classmethod
    @abstractmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what :meth:`to_bytes` wrote, without running code from it."""

    def log_odds(self, X: np.ndarray) -> np.ndarray:
        """Return the log-odds that each row's target is true."""
        return self.contributions(X).sum(axis=1)

    def slopes(self, row: np.ndarray, mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        """Return the log-odds that each column adds for each unit, from the average row to this."""
        departure = row - mean
        spread = departure**2 + (_MIN_DEPARTURE * deviation) ** 2
        return self.contributions(row[None])[0, :-1] * departure / np.where(spread > 0, spread, 1)

    def as_module(self, rounding: np.ndarray | float = 0) -> nn.Module:
        """Return :meth:`log_odds` as a torch module. Only a head that has one can be exported.

        Parameters
        ----------
        rounding : float or ndarray of shape (n_columns,), default=0
            The most that another runtime's rounding moves each column. It matters only to a head
            that has steps exactly at training rows' values, and must keep those rows on their side.

        Returns
        -------
        module : torch.nn.Module
            From a float32 table of shape (n_rows, n_columns) to log-odds of shape (n_rows,).
        """
        raise NotImplementedError(f"{type(self).__name__} does not define as_module.")
