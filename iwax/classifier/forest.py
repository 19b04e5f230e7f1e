"""Fitted trees as torch modules, which export to ONNX."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_FEW_SPLITS = 100  # about one new row in 1,000 lies within rounding below one of so many


class Split(NamedTuple):
    """Rows go left if their column is at most ``limit``. A leaf is a number, its log-odds."""

    column: int
    limit: float
    left: "Split | float"
    right: "Split | float"


class Forest(nn.Module):
    """Walks all trees at once, a level at a time. A leaf leads back to itself."""

    def __init__(self, trees: Sequence[Split | float]) -> None:
        super().__init__()
        self.n_trees, self.depth = len(trees), 0
        queue, rows = [(tree, 0) for tree in trees], []
        for number, (node, depth) in enumerate(queue):  # breadth first, so the queue grows
            self.depth = depth
            if isinstance(node, Split):
                rows.append((node.column, node.limit, len(queue), len(queue) + 1, 0.0))
                queue += [(node.left, depth + 1), (node.right, depth + 1)]
            else:
                rows.append((0, 0.0, number, number, node))
        columns, limits, lefts, rights, values = zip(*rows, strict=True)
        self.columns, self.lefts, self.rights = (
            nn.Buffer(torch.tensor(numbers)) for numbers in (columns, lefts, rights)
        )
        self.limits = nn.Buffer(torch.from_numpy(_round_down(np.array(limits))))
        self.values = nn.Buffer(torch.tensor(values, dtype=torch.float32))

    def forward(self, table: Tensor) -> Tensor:
        """Return the log-odds of each row of a table of shape (n_rows, n_columns)."""
        nodes = torch.arange(self.n_trees, device=table.device).expand(table.shape[0], -1)
        for _ in range(self.depth):
            goes_left = table.gather(1, self.columns[nodes]) <= self.limits[nodes]
            nodes = torch.where(goes_left, self.lefts[nodes], self.rights[nodes])
        # Comparisons would turn broken audio into an ordinary score.
        return torch.where(table.isnan().any(1), torch.nan, self.values[nodes].sum(1))


class TieBreak(nn.Module):
    """Raises each row just enough that, despite rounding, a value at a split still goes right.

    XGBoost splits at the very values of training rows. A row that ties with several splits is one
    of those. One tie may be a new row's chance, so the more splits there are, the less it counts.
    """

    def __init__(self, splits: set[tuple[int, float]], rounding: np.ndarray) -> None:
        super().__init__()
        self.columns, self.values = (
            nn.Buffer(torch.tensor(part)) for part in zip(*sorted(splits), strict=True)
        )
        self.rounding = nn.Buffer(torch.tensor(rounding, dtype=torch.float32))
        self.share_for_one_tie = min(1.0, _FEW_SPLITS / len(splits))

    def forward(self, table: Tensor) -> Tensor:
        """Return the raised table, of shape (n_rows, n_columns)."""
        ties = (table[:, self.columns] - self.values).abs() < self.rounding[self.columns]
        is_training_row = ties.sum(1, keepdim=True) > 1
        return table + self.rounding * torch.where(is_training_row, 1.0, self.share_for_one_tie)


def _round_down(limits: np.ndarray) -> np.ndarray:
    """Return float32 limits that part float32 values just as these do."""
    nearest = limits.astype(np.float32)
    return np.where(nearest > limits, np.nextafter(nearest, -np.inf), nearest)
