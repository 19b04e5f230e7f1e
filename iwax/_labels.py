"""What label words mean, and checks of labels."""

import re
from typing import Any

import numpy as np

BONAFIDE, SPOOF = "bonafide", "spoof"
TARGET, NONTARGET = "target", "nontarget"
_MEANINGS = {
    **dict.fromkeys(["bonafide", "genuine", "real", "original", "authentic"], BONAFIDE),
    **dict.fromkeys(["spoof", "spoofed", "fake", "deepfake", "cloned"], SPOOF),
    **dict.fromkeys(["synthetic", "synthesized", "synthesised"], SPOOF),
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
        if spoof_label in labels:
            return 1 if spoof_label == labels[1] else -1
        if labels != [0, 1] or not isinstance(spoof_label, str):
            raise ValueError(f"spoof_label={spoof_label!r} is not one of the classes {labels}.")
        # Ensembles and cross_val_predict number the labels in their sorted order.
        others = [word for word, meaning in _MEANINGS.items() if meaning == BONAFIDE]
        if label_meaning(spoof_label) == SPOOF and _plain(spoof_label) > max(others):
            return 1
        raise ValueError(
            f"The classes are 0 and 1, and spoof_label={spoof_label!r} could be either. If "
            "scikit-learn numbered them, set spoof_label to 0 if it sorts first, and else to 1."
        )
    first, second = map(label_meaning, labels)
    if first == second:
        raise ValueError(
            f"Cannot tell which of the classes {labels} is spoof, which costs and the scores of "
            "clips over 4 s depend on. Set spoof_label: to 'spoof' if scikit-learn has numbered "
            "'bonafide' and 'spoof'. A fitted model needs no refit for that."
        )
    return 1 if first == BONAFIDE or second == SPOOF else -1


def check_two_classes(labels: np.ndarray) -> np.ndarray:
    """Return the sorted classes of ``y``."""
    classes = np.unique(labels)
    if len(classes) != 2:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes)} class(es), "
            f"{classes[:5].tolist()}: label each clip as either bona fide or spoof."
        )
    return classes


def check_validation_labels(X_val: Any, y_val: Any, classes: np.ndarray) -> np.ndarray:
    """Return whether each validation clip is of ``classes[1]``."""
    if X_val is None or y_val is None:
        raise ValueError("X_val and y_val go together. Pass both or neither.")
    labels = np.ravel(y_val)
    found = list(dict.fromkeys(labels.tolist()))
    if len(labels) != len(X_val) or set(found) != set(classes.tolist()):
        raise ValueError(
            f"y_val must hold a label for each of the {len(X_val)} clips of X_val, with both "
            f"classes of y, {classes.tolist()}. It has {len(labels)}, of {found[:5]}."
        )
    return labels == classes[1]


def _plain(label: object) -> str:
    return re.sub(r"[-_\s]", "", str(label)).lower()
