"""The clips of one training run: their split, their weights, and their batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_consistent_length, column_or_1d

from iwax._labels import check_two_classes, check_validation_labels
from iwax._utils import choose_held_out, read_ahead
from iwax.audio import WINDOW_SAMPLES, Audio, as_audio
from iwax.audio.alteration import Augment, apply_augmenter, list_augmenters
from iwax.audio.waveform import fix_length
from iwax.training.settings import Training


@dataclass(frozen=True)
class Clips:
    """Audio with its targets. As in AASIST, a detector's 0 is ``classes_[1]``, which is "spoof"."""

    audio: Audio
    targets: np.ndarray
    hashes: np.ndarray
    length: int

    @classmethod
    def read(cls, audio: Audio, targets: np.ndarray, length: int = WINDOW_SAMPLES) -> Self:
        """Read every clip once, so that a bad file stops the run before it starts."""
        return cls(audio, targets.astype(np.int64), audio.hashes(), length)

    def batches(
        self,
        plan: Sequence[np.ndarray],
        seed: Sequence[int] | None = None,
        augment: Augment = None,
    ) -> Iterator[torch.Tensor]:
        """Yield the windows of each array of rows: cut at random with a seed, or else the first."""
        augmenters = list_augmenters(augment)
        limit = self.length if seed is None else None
        waveforms = self.audio[np.concatenate(plan)].waveforms(limit)

        def window(row: int) -> np.ndarray:
            waveform = next(waveforms)
            if seed is not None:
                rng = np.random.default_rng([*seed, row])
                start = rng.integers(max(0, len(waveform) - self.length) + 1)
                waveform = waveform[start : start + self.length]
                stays_clean = augment == "auto" and rng.random() < 0.5
                for augmenter in [] if stays_clean else augmenters:
                    waveform = apply_augmenter(augmenter, waveform, rng, self.audio.name(row))
            return fix_length(waveform, self.length)

        return read_ahead(torch.from_numpy(np.stack([*map(window, rows)])) for rows in plan)


@dataclass(frozen=True)
class TrainingSet:
    """The clips to learn from, and those that choose the epoch."""

    train: Clips
    validation: Clips
    classes: np.ndarray
    target_weights: np.ndarray


def prepare_clips(
    X: Any, y: Any, groups: ArrayLike | None, X_val: Any, y_val: Any, settings: Training
) -> TrainingSet:
    """Check the arguments of ``fit``, and set validation clips aside unless they are given."""
    if y is None:
        raise ValueError("Training needs labels. Pass y, which says which clips are spoofs.")
    audio, labels = as_audio(X), column_or_1d(y)
    check_consistent_length(audio, labels, groups)
    classes = check_two_classes(labels)
    if X_val is None and y_val is None:
        held_out = _set_aside(labels == classes[1], groups, settings)
        val_audio, val_is_second = audio[held_out], labels[held_out] == classes[1]
        audio, labels = audio[~held_out], labels[~held_out]
    else:
        val_is_second = check_validation_labels(X_val, y_val, classes)
        val_audio = as_audio(X_val).filtered_like(audio)
    weights = compute_class_weight(settings.class_weight, classes=classes, y=labels)
    train = Clips.read(audio, labels != classes[1])
    return TrainingSet(train, Clips.read(val_audio, ~val_is_second), classes, weights[::-1].copy())


def prepare_speakers(X: Any, y: Any, settings: Training, length: int) -> TrainingSet:
    """Check clips labelled by speaker, and set some of each speaker's aside."""
    if y is None:
        raise ValueError("Training needs speakers. Pass y, which says who speaks in each clip.")
    audio, speakers = as_audio(X), column_or_1d(y)
    check_consistent_length(audio, speakers)
    classes, targets = np.unique(speakers, return_inverse=True)
    rng = np.random.default_rng(settings.random_state)
    held_out = choose_held_out(targets, settings.validation_fraction, rng)
    if len(classes) < 2 or not held_out.any():
        raise ValueError(
            f"y has {len(classes)} speaker(s) in {len(targets)} clips. Training needs several "
            f"speakers, with enough clips to set aside {settings.validation_fraction:.0%} of one's."
        )
    weights = compute_class_weight(settings.class_weight, classes=classes, y=speakers[~held_out])
    train, validation = (Clips.read(audio[s], targets[s], length) for s in (~held_out, held_out))
    return TrainingSet(train, validation, classes, weights)


def _set_aside(targets: np.ndarray, groups: ArrayLike | None, settings: Training) -> np.ndarray:
    fraction, seed = settings.validation_fraction, settings.random_state
    if groups is None:
        masks = [choose_held_out(targets, fraction, np.random.default_rng(seed))]
    else:
        n_folds = max(2, min(round(1 / fraction), len(np.unique(groups))))
        folds = StratifiedGroupKFold(n_folds, shuffle=True, random_state=seed)
        rows = np.arange(len(targets))
        masks = [np.isin(rows, test) for _, test in folds.split(rows, targets, groups)]
    for mask in masks:
        if all(len(np.unique(targets[side])) == 2 for side in (mask, ~mask)):
            return mask
    raise ValueError(
        f"There are too few {'clips' if groups is None else 'groups'} of each class to set "
        f"validation_fraction={fraction} aside. Use more, or pass X_val and y_val."
    )
