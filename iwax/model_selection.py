"""Cross-validation that tests on unseen speakers or unseen attacks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import KFold, LeaveOneGroupOut, StratifiedGroupKFold

from iwax.datasets.formats import NO_VALUE

__all__ = ["LeaveOneAttackOut", "SpeakerKFold"]

Folds = Iterator[tuple[np.ndarray, np.ndarray]]


class SpeakerKFold(StratifiedGroupKFold):
    """Folds that never share a speaker, with both classes on both sides of each.

    Pass ``groups=corpus.speakers``.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    shuffle : bool, default=False
        Whether to shuffle the speakers first.
    random_state : int or RandomState, default=None
        Seeds the shuffle.
    """

    def split(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Folds:
        """Yield the training rows and the test rows of each fold."""
        labels, speakers = np.asarray(y), _check_groups(groups, "speakers")
        if (unknown := speakers == NO_VALUE).any():
            raise ValueError(
                f"{unknown.sum():,} of {len(speakers):,} clips have no known speaker, so it could "
                "be on both sides. Leave them out, or group by something else."
            )
        for sides in super().split(X, labels, speakers):
            if any(len(np.unique(labels[rows])) < 2 for rows in sides):
                raise ValueError(
                    f"Too few speakers have each class for n_splits={self.n_splits}. Lower it."
                )
            yield sides


class LeaveOneAttackOut(LeaveOneGroupOut):
    """One fold for each attack, in sorted order, which is tested but not trained on.

    Pass ``groups=corpus.attacks``, where "-" marks bona fide clips. Those are shared out in
    consecutive blocks, so each is tested once and neighbours in a protocol stay together.

    Examples
    --------
    >>> attacks = ["-", "-", "A01", "A02"]
    >>> for train, test in LeaveOneAttackOut().split(attacks, groups=attacks):
    ...     print(train, test)
    [1 3] [0 2]
    [0 2] [1 3]
    """

    def split(self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Folds:
        """Yield the training rows and the test rows of each fold."""
        attacks = _check_groups(groups, "attacks")
        is_bonafide = attacks == NO_VALUE
        names, n_bonafide = np.unique(attacks[~is_bonafide]), is_bonafide.sum()
        mixed = y is not None and len(np.unique(np.asarray(y)[is_bonafide])) > 1
        if not 2 <= len(names) <= n_bonafide or mixed:
            raise ValueError(
                f"groups must name two attacks or more, with {NO_VALUE!r} on the bona fide clips "
                f"and on no spoof. It has {len(names)} attacks and {n_bonafide:,} of {NO_VALUE!r}."
            )
        rows = np.flatnonzero(is_bonafide)
        for name, (_, block) in zip(names, KFold(len(names)).split(rows), strict=True):
            attacks[rows[block]] = name
        return super().split(X, y, attacks)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: ArrayLike | None = None) -> int:
        """Return the number of attacks."""
        return len(set(_check_groups(groups, "attacks")) - {NO_VALUE})


def _check_groups(groups: ArrayLike | None, name: str) -> np.ndarray:
    if groups is None:
        raise ValueError(f"This splitter needs each clip's group. Pass groups=corpus.{name}.")
    return np.array(groups, object)
