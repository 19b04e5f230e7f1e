"""Keep the clips that a front-end was tuned on from passing for held-out ones."""

import numpy as np

from iwax.extractor.frames import Frames

_REMEDY = (
    "Their scores would be far too good. To cross-validate, use an extractor with finetune= that "
    "is not frozen, or other clips. Or set allow_tuned_clips=True on the extractor."
)


def find_tuned(frames: Frames) -> tuple[np.ndarray, np.ndarray]:
    """Return a mask of the clips that were tuned on, and the hashes of the other tuned clips."""
    known = frames.guarded_hashes
    if frames.audio is None or not len(known):
        return np.zeros(len(frames), bool), known
    hashes = frames.audio.hashes()
    return np.isin(hashes, known), np.setdiff1d(known, hashes)


def check_unseen(frames: Frames, off_limits: np.ndarray) -> None:
    """Refuse to score tuned clips that the classifier was not fitted on, as a test fold is."""
    if len(off_limits) and len(frames.guarded_hashes) and frames.audio is not None:
        leaking = np.isin(frames.audio.hashes(), off_limits)
        if leaking.any():
            raise ValueError(
                f"{leaking.sum():,} of these {len(frames):,} clips are held out from the "
                "classifier, but the extractor was tuned on them, such as "
                f"{frames.audio.name(int(leaking.argmax()))}. {_REMEDY}"
            )


def check_not_a_fold(frames: Frames) -> None:
    """Refuse plain read-outs of only some tuned clips: nothing downstream could guard them."""
    n_tuned, n_absent = len(frames.guarded_hashes), len(find_tuned(frames)[1])
    if 0 < n_absent < n_tuned:
        raise ValueError(
            f"These clips include {n_tuned - n_absent:,} of the {n_tuned:,} that the extractor "
            f"was tuned on, as a fold of a cross-validation would. {_REMEDY}"
        )
