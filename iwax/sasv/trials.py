"""What is being asked: which clips, against which speakers, with each clip counted once."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iwax.audio import Audio, as_audio
from iwax.audio.view import is_one_clip
from iwax.datasets import Trials


@dataclass(frozen=True)
class Claims:
    """Trials, each of a clip and a claimed speaker, and any enrolment that came with them."""

    clips: Any
    speakers: np.ndarray
    enrolment: Mapping[Any, Any]
    labels: Any

    @classmethod
    def read(cls, X: Any, speakers: ArrayLike | None, y: ArrayLike | None = None) -> Self:
        """Check a :class:`Trials`, or clips with their claimed speakers."""
        if isinstance(X, Trials):
            if speakers is not None:
                raise ValueError("Trials name their own speakers. Leave speakers out.")
            claimed = set(X.speakers)
            enrolment = {name: clips for name, clips in X.enrolment.items() if name in claimed}
            labels = X.labels if y is None and "trial" in X.table else y
            return cls(X.paths, X.speakers, enrolment, labels)
        if is_one_clip(X) or not hasattr(X, "__len__") or not len(X):
            raise TypeError("Expected Trials or a list of clips. Wrap a lone clip in a list.")
        if speakers is None or np.shape(speakers) not in [(), (len(X),)]:
            raise ValueError(
                f"speakers must name the claimed speaker of all {len(X):,} clips, or of each."
            )
        return cls(X, np.broadcast_to(np.asarray(speakers, object), len(X)), {}, y)


def distinct_clips(X: Any) -> tuple[np.ndarray, Any]:
    """Return each clip's place among the distinct ones, and those."""
    if not isinstance(X, Audio) and all(isinstance(clip, str | os.PathLike) for clip in X):
        return pd.factorize(np.array([*map(os.fspath, X)], object))
    audio = as_audio(X)
    places, _ = pd.factorize(np.array([*map(audio.source_digest, range(len(audio)))], object))
    return places, audio[np.unique(places, return_index=True)[1]]


def list_enrolment(enrolment: Mapping[Any, Any]) -> tuple[np.ndarray, list[Any]]:
    """Return the speaker of each enrolment clip, and the clips, as a list for each speaker."""
    if not isinstance(enrolment, Mapping):
        raise TypeError("enrolment must map each speaker to clips, like {'ann': ['ann.wav']}.")
    groups = [[clips] if is_one_clip(clips) else clips for clips in enrolment.values()]
    for speaker, clips in zip(enrolment, groups, strict=True):
        if clips is None or not len(clips):
            raise ValueError(f"The enrolment of {speaker!r} is empty. Give at least one clip.")
    names = np.fromiter(enrolment, object, len(enrolment))
    return names.repeat([len(clips) for clips in groups]), groups
