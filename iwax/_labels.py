"""Which of two labels means spoof, and how a long clip's windows make one score."""

import re
from typing import Any

import numpy as np

BONAFIDE, SPOOF = "bonafide", "spoof"
_MEANINGS = {
    **dict.fromkeys(["bonafide", "genuine", "real"], BONAFIDE),
    **dict.fromkeys(["spoof", "spoofed", "fake", "deepfake"], SPOOF),
}


def label_meaning(label: object) -> str | None:
    """Return "bonafide" or "spoof" for a word that says so in any spelling, or else None."""
    return _MEANINGS.get(re.sub(r"[-_\s]", "", str(label)).lower())


def spoof_sign(classes: np.ndarray, spoof_label: Any) -> int:
    """Return 1 if ``classes[1]`` is the spoof class and -1 if ``classes[0]`` is."""
    labels = classes.tolist()
    if spoof_label is not None:
        if spoof_label not in labels:
            raise ValueError(f"spoof_label={spoof_label!r} is not one of the classes {labels}.")
        return 1 if spoof_label == labels[1] else -1
    first, second = map(label_meaning, labels)
    if first == second:
        raise ValueError(
            f"Cannot tell which of the classes {labels} is spoof, as scoring a clip of over 4 s "
            "must. Set spoof_label (no need to refit), or windows='first' to score only the start."
        )
    return 1 if first == BONAFIDE or second == SPOOF else -1


def log_mean_exp(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Combine the scores of each run of equal ``rows``.

    A mean would hide a splice, and a maximum would flag every long recording.
    """
    _, starts, counts = np.unique(rows, return_index=True, return_counts=True)
    return np.logaddexp.reduceat(scores, starts) - np.log(counts)
