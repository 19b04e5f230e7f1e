"""Check labels and scores, and sort the scores into their classes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iwax._labels import NONTARGET, SPOOF, TARGET, label_meaning, spoof_sign, trial_meaning
from iwax._utils import check_scores

TRIAL_CLASSES = (TARGET, NONTARGET, SPOOF)
_FEW_CLASSES = 8


def encode(values: ArrayLike, name: str) -> tuple[np.ndarray, list[Any]]:
    """Return a code for each value, and the distinct values that the codes index."""
    # NumPy would turn a list's NaN into the word "nan".
    column: Any = values if hasattr(values, "dtype") else np.asarray(values, object)
    if column.ndim != 1:
        raise ValueError(f"{name} must have shape (n_trials,), got {tuple(column.shape)}.")
    if not isinstance(column, pd.Series | pd.Categorical):
        column = np.asarray(column)
    is_text = isinstance(column, np.ndarray) and column.dtype.kind == "U"
    if is_text and (encoded := _encode_few_words(column)):
        return encoded
    codes, found = pd.factorize(column)
    if (missing := codes < 0).any():
        raise ValueError(
            f"{missing.sum():,} of the {len(codes):,} values of {name} are missing, such as the "
            f"one in row {missing.argmax()}. Fill them in or leave those trials out."
        )
    return codes, found.tolist()


def orient(
    y_true: ArrayLike,
    y_score: ArrayLike,
    pos_label: Any,
    spoof_label: Any = None,
    *,
    symmetric: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Return which trials are bona fide, and scores that are higher for those.

    A symmetric metric can do without knowing the spoof class: ``pos_label`` then stands in.
    """
    codes, classes = encode(y_true, "y_true")
    scores = check_scores(y_score, len(codes), "y_score")
    if len(classes) != 2 or pos_label not in classes:
        raise ValueError(
            f"y_true must hold two classes, with pos_label={pos_label!r} as one. "
            f"It holds {_counts(codes, classes)}."
        )
    bonafide = positive = classes.index(pos_label)
    meanings = [label_meaning(label) for label in classes]
    if meanings[0] and meanings[0] == meanings[1]:
        raise ValueError(f"y_true holds only {meanings[0]} trials: {_counts(codes, classes)}.")
    if not symmetric or any(meanings):
        bonafide = 0 if spoof_sign(classes, spoof_label) == 1 else 1
    return codes == bonafide, scores if bonafide == positive else -scores


def two_classes(*args: Any, **kwargs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the bona fide and the spoof scores, as :func:`orient` turns them."""
    is_bonafide, scores = orient(*args, **kwargs)
    return scores.compress(is_bonafide), scores.compress(~is_bonafide)


def trial_masks(
    y_true: ArrayLike, name: str = "y_true", *, needs_spoofs: bool = True
) -> list[np.ndarray]:
    """Return masks of the targets, the nontargets and the spoofs."""
    codes, classes = encode(y_true, name)
    meanings = [trial_meaning(label) for label in classes]
    needed = TRIAL_CLASSES if needs_spoofs else TRIAL_CLASSES[:2]
    if not set(needed) <= set(meanings) <= set(TRIAL_CLASSES):
        advice = " For two classes, use equal_error_rate." if needs_spoofs else ""
        raise ValueError(
            f"{name} must hold each of {list(needed)}, and no label but {list(TRIAL_CLASSES)}. "
            f"It holds {_counts(codes, classes)}.{advice}"
        )
    return [np.array([m == wanted for m in meanings])[codes] for wanted in TRIAL_CLASSES]


def three_classes(masks: list[np.ndarray], y_score: ArrayLike, name: str) -> list[np.ndarray]:
    """Return the scores of the targets, the nontargets and the spoofs."""
    scores = check_scores(y_score, len(masks[0]), name)
    return [scores.compress(mask) for mask in masks]


def _encode_few_words(words: np.ndarray) -> tuple[np.ndarray, list[str]] | None:
    """Encode text with one comparison for each distinct word, or return None if they are many.

    ``pandas.factorize`` first makes a Python string of every value, which takes as long as the
    metrics themselves.
    """
    codes, is_unseen = np.zeros(len(words), np.int8), np.ones(len(words), bool)
    distinct: list[str] = []
    while is_unseen.any():
        if len(distinct) == _FEW_CLASSES:
            return None
        distinct.append(words[is_unseen.argmax()].item())
        is_unseen &= words != distinct[-1]
        codes += is_unseen  # a word's code is the number of distinct words found before it
    return codes, distinct


def _counts(codes: np.ndarray, classes: list[Any]) -> str:
    counts = zip(classes[:6], np.bincount(codes), strict=False)
    listed = ", ".join(f"{count:,} of {label!r}" for label, count in counts)
    return (listed or "no trials") + (", ..." if len(classes) > 6 else "")
