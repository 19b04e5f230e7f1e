"""Which windows count toward a clip's score: in a model that was fitted on speech, only speech."""

from itertools import islice

import numpy as np

from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, Audio, has_speech, speech_seconds
from iwax.audio.speech import MIN_SPEECH_SECONDS

_DOUBT_MARGIN = 0.8  # times the distance of noise: a farther window is searched for speech
_N_SAMPLED_CLIPS, _MIN_SPEECH_SHARE = 32, 0.8
# A far window counts with this much speech, or this share of what its clip's fullest holds.
_ENOUGH_SECONDS, _SHARE_OF_FULLEST = 2.0, 0.75
_BATCH_SIZE = 64


def is_mostly_speech(audio: Audio) -> bool:
    """Tell from a sample whether these clips are speech, and not music or made-up signals."""
    rows = np.random.default_rng(0).permutation(len(audio))[:_N_SAMPLED_CLIPS]
    windows = [window.samples for window in audio[rows].windows(first_only=True)]
    return bool(has_speech(np.stack(windows)).mean() >= _MIN_SPEECH_SHARE)


def find_voters(
    audio: Audio, hop: int, places: np.ndarray, distances: np.ndarray | None, noise_shift: float
) -> np.ndarray:
    """Return a mask of the windows that count, given how far noise lies from the training clips.

    A window that is clearly nearer is speech, and is not searched. One that is farther must hold
    nearly as much speech as its clip's fullest, or a tone that fills half of it could outvote the
    rest of the recording.
    """
    rows, seconds = places["row"], np.full(len(places), WINDOW_SAMPLES / SAMPLE_RATE)
    distances = np.full(len(rows), np.inf) if distances is None else distances
    in_doubt = distances > _DOUBT_MARGIN * noise_shift
    if in_doubt.any():
        clips = np.unique(rows[in_doubt])
        flagged = zip(audio[clips].windows(hop=hop), in_doubt[np.isin(rows, clips)], strict=True)
        windows, found = (window.samples for window, is_asked in flagged if is_asked), []
        while batch := list(islice(windows, _BATCH_SIZE)):
            found.append(speech_seconds(np.stack(batch)))
        seconds[in_doubt] = np.concatenate(found)
    fullest = np.maximum.reduceat(seconds, np.unique(rows, return_index=True)[1])[rows]
    is_full = seconds >= np.fmin(_SHARE_OF_FULLEST * fullest, _ENOUGH_SECONDS)
    return (seconds >= MIN_SPEECH_SECONDS) & (is_full | (distances <= noise_shift))
