"""How much the pitch and rhythm of a clip vary. These describe it, and detect nothing."""

from typing import Any, NamedTuple

import librosa
import numpy as np

from iwax.audio import SAMPLE_RATE
from iwax.audio.view import as_one_clip
from iwax.explain.listening import Sound

_FRAME, _HOP = 1024, 256
_MIN_VOICED_FRAMES, _MIN_INTERVALS = 10, 3
_MIN_GAP_SECONDS = 0.05
_MAX_SECONDS = 600


class Prosody(NamedTuple):
    """Descriptions of a clip. Each is None where it is undefined."""

    voiced_share: float
    """The share of frames that have a pitch."""
    median_pitch: float | None
    """In Hz. It needs 10 voiced frames."""
    pitch_variance: float | None
    """In squared semitones. It needs 10 voiced frames."""
    centroid_variance: float | None
    """Of the spectral centroid, in squared semitones. Only silence has none."""
    rhythm_variance: float | None
    """Of the intervals between loud stretches, in squared seconds. It needs 3 intervals."""
    rhythm_variation: float | None
    """Their standard deviation over their mean."""


def describe_prosody(clip: Any) -> Prosody:
    """Measure how much a clip's pitch and rhythm vary, over its real duration.

    Pitch is pYIN's, from 60 to 400 Hz. A loud stretch is a run of frames in the top tenth of RMS,
    with gaps under 50 ms closed.

    Parameters
    ----------
    clip : path, waveform or Sound
        Of at most 10 minutes.

    Returns
    -------
    prosody : Prosody

    Examples
    --------
    >>> print(describe_prosody(np.zeros(16_000)).pitch_variance)
    None
    """
    audio = as_one_clip(clip.waveform if isinstance(clip, Sound) else clip)
    waveform = audio.apply_filters(next(audio.waveforms()))
    if len(waveform) > _MAX_SECONDS * SAMPLE_RATE:
        raise ValueError(f"{audio.name(0)} lasts over {_MAX_SECONDS} s. Describe a part of it.")
    if not waveform.any():
        return Prosody(0.0, None, None, None, None, None)
    waveform = librosa.util.fix_length(waveform, size=max(len(waveform), _FRAME))
    pitch, voiced, _ = librosa.pyin(
        waveform, fmin=60, fmax=400, sr=SAMPLE_RATE, frame_length=_FRAME, hop_length=_HOP
    )
    centroid = librosa.feature.spectral_centroid(
        y=waveform, sr=SAMPLE_RATE, n_fft=_FRAME, hop_length=_HOP
    )
    has_pitch, intervals = voiced.sum() >= _MIN_VOICED_FRAMES, _loud_intervals(waveform)
    has_rhythm = len(intervals) >= _MIN_INTERVALS
    return Prosody(
        float(voiced.mean()),
        float(np.median(pitch[voiced])) if has_pitch else None,
        _semitone_variance(pitch[voiced]) if has_pitch else None,
        _semitone_variance(centroid[centroid > 0]) if centroid.any() else None,
        float(intervals.var()) if has_rhythm else None,
        float(intervals.std() / intervals.mean()) if has_rhythm else None,
    )


def _semitone_variance(hertz: np.ndarray) -> float:
    return float(np.var(12 * np.log2(hertz)))


def _loud_intervals(waveform: np.ndarray) -> np.ndarray:
    rms = librosa.feature.rms(y=waveform, frame_length=_FRAME, hop_length=_HOP)[0]
    loud = np.flatnonzero((rms >= np.quantile(rms, 0.9)) & (rms > 0)) * _HOP / SAMPLE_RATE
    gaps = np.diff(loud, prepend=-np.inf) - _HOP / SAMPLE_RATE
    return np.diff(loud[gaps >= _MIN_GAP_SECONDS])
