"""Keep the clips that a front-end was tuned on from passing for held-out ones."""

from collections.abc import Sized
from typing import TypeGuard

import numpy as np

from iwax.extractor.features import FrameFeatures

_REMEDY = (
    "Their scores would be far too good. To cross-validate, use an extractor with finetune= that "
    "is not frozen, or other clips. Or set allow_tuned_clips=True on the extractor."
)


def guarded(features: object) -> TypeGuard[FrameFeatures]:
    """Tell whether these features come from a tuned extractor whose guard is on."""
    return (
        isinstance(features, FrameFeatures)
        and hasattr(features.extractor, "tuned_hashes_")
        and not features.extractor.allow_tuned_clips
    )


def find_tuned(features: Sized) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the clips that were tuned on, and the hashes of the other tuned clips."""
    if not guarded(features):
        return np.zeros(len(features), bool), np.empty(0, np.uint64)
    hashes, known = features.audio.hashes(), features.extractor.tuned_hashes_
    return np.isin(hashes, known), np.setdiff1d(known, hashes)


def check_unseen(features: object, off_limits: np.ndarray) -> None:
    """Refuse to score tuned clips that the classifier was not fitted on, as a test fold is."""
    if len(off_limits) and guarded(features):
        leaking = np.isin(features.audio.hashes(), off_limits)
        if leaking.any():
            raise ValueError(
                f"{leaking.sum():,} of these {len(features):,} clips are held out from the "
                "classifier, but the extractor was tuned on them, such as "
                f"{features.audio.name(int(leaking.argmax()))}. {_REMEDY}"
            )


def check_not_a_fold(features: FrameFeatures) -> None:
    """Refuse plain read-outs of only some tuned clips: nothing downstream could guard them."""
    if guarded(features):
        present = np.isin(features.extractor.tuned_hashes_, features.audio.hashes())
        if present.any() and not present.all():
            raise ValueError(
                f"These clips include {present.sum():,} of the {len(present):,} that the extractor "
                f"was tuned on, as a fold of a cross-validation would. {_REMEDY}"
            )
