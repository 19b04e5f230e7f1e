"""What label words mean, and how a long clip's windows make one score."""

import re
from typing import Any

import numpy as np

BONAFIDE, SPOOF = "bonafide", "spoof"
TARGET, NONTARGET = "target", "nontarget"
_MEANINGS = {
    **dict.fromkeys(["bonafide", "genuine", "real"], BONAFIDE),
    **dict.fromkeys(["spoof", "spoofed", "fake", "deepfake"], SPOOF),
}


def label_meaning(label: object) -> str | None:
    """Return "bonafide" or "spoof" for a word that says so in any spelling, or else None."""
    return _MEANINGS.get(_plain(label))


def trial_meaning(label: object) -> str | None:
    """Return "target", "nontarget" or "spoof" for a word that says so, or else None."""
    word = _plain(label)
    if word in {TARGET, NONTARGET}:
        return word
    return SPOOF if _MEANINGS.get(word) == SPOOF else None


def spoof_sign(labels: list[Any], spoof_label: Any) -> int:
    """Return 1 if ``labels[1]`` is the spoof class and -1 if ``labels[0]`` is."""
    if spoof_label is not None:
        if spoof_label not in labels:
            raise ValueError(f"spoof_label={spoof_label!r} is not one of the classes {labels}.")
        return 1 if spoof_label == labels[1] else -1
    first, second = map(label_meaning, labels)
    if first == second:
        raise ValueError(
            f"Cannot tell which of the classes {labels} is spoof, which costs and the scores of "
            "clips over 4 s depend on. Set spoof_label. A fitted model needs no refit for that."
        )
    return 1 if first == BONAFIDE or second == SPOOF else -1


def log_mean_exp(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Combine the scores of each run of equal ``rows``.

    A mean would hide a splice, and a maximum would flag every long recording.
    """
    _, starts, counts = np.unique(rows, return_index=True, return_counts=True)
    return np.logaddexp.reduceat(scores, starts) - np.log(counts)


def _plain(label: object) -> str:
    return re.sub(r"[-_\s]", "", str(label)).lower()
