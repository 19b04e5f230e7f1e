"""``audit``: how much of a corpus's labels can be guessed without listening to the voice."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import mannwhitneyu
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils.validation import check_consistent_length, column_or_1d

from iwax._labels import check_two_classes
from iwax._utils import batch_by_size, progress
from iwax.audio import SAMPLE_RATE, Audio, as_audio
from iwax.detection.shift import without_shift_warning
from iwax.metrics import equal_error_rate
from iwax.metrics.countermeasure import scores_of
from iwax.metrics.curve import Curve

_CUES = {
    "silence": ["leading_silence_s", "trailing_silence_s", "silent_share"],
    "duration": ["duration_s"],
    "loudness": ["rms_db", "peak_db"],
    "bandwidth": ["bandwidth_hz"],
}
_FRAME = 320  # samples: 20 ms
_SILENCE_DB, _BANDWIDTH_DB = 35, 60
_MAX_EER, _MAX_P_VALUE = 0.42, 0.001
_MIN_CLIPS = 10
_SAMPLES_AT_ONCE = 1800 * SAMPLE_RATE


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What :func:`audit` found. It prints as a report.

    Attributes
    ----------
    table : DataFrame
        For each cue, and for "all" together: the ``eer`` that it alone reaches, the ``p_value``
        against chance, and whether it is ``flagged``: an EER under 42% at p < 0.001.
    clips : DataFrame
        The measurements of each clip.
    model_eer, trimmed_eer : float or None
        The model's EER on the clips as they are, and without their leading and trailing silence.
    """

    table: pd.DataFrame
    clips: pd.DataFrame
    model_eer: float | None = None
    trimmed_eer: float | None = None

    @property
    def shortcuts(self) -> list[str]:
        """The flagged cues. Empty if the corpus passes."""
        return self.table.index[self.table["flagged"]].tolist()

    def __repr__(self) -> str:
        formats: Any = {"eer": "{:.1%}".format, "p_value": "{:.1g}".format}
        lines = [self.table.to_string(formatters=formats)]
        lines.append(f"Shortcuts: {', '.join(self.shortcuts) or 'none found'}")
        if self.model_eer is not None:
            lines.append(f"Model EER: {self.model_eer:.1%}, trimmed {self.trimmed_eer:.1%}")
        return "\n".join(lines)


def audit(X: Any, y: ArrayLike, model: Any = None) -> Audit:
    """Find how well silence, duration, loudness and bandwidth alone tell a corpus's classes apart.

    A random forest reads each kind of cue, and is scored on the clips that its trees left out.
    Silence is any 20 ms that is 35 dB below the clip's loudest. Bandwidth is the highest frequency
    within 60 dB of the peak of the clip's average spectrum.

    Parameters
    ----------
    X : audio of n_clips
        Paths, waveforms or an :class:`~iwax.Audio` view.
    y : array-like of shape (n_clips,)
        Two labels, with at least 10 clips of each.
    model : fitted estimator, default=None
        If given, its EER is measured with and without silence. It must not have seen ``X``.

    Returns
    -------
    report : Audit

    Examples
    --------
    >>> from iwax.datasets import make_spoofing_corpus
    >>> corpus = make_spoofing_corpus(40, duration=2.0)
    >>> audit(corpus.paths, corpus.labels).shortcuts
    []
    """
    audio, labels = as_audio(X), column_or_1d(y)
    check_consistent_length(audio, labels)
    targets = labels == check_two_classes(labels)[1]
    if min(targets.sum(), (~targets).sum()) < _MIN_CLIPS:
        raise ValueError(f"An audit needs at least {_MIN_CLIPS} clips of each class. Pass more.")
    records, scores = [], []
    waveforms = progress(audio.waveforms(), "Auditing", total=len(audio), unit="clip")
    for batch in batch_by_size(waveforms, len, _SAMPLES_AT_ONCE):
        measured = [_measure(audio.apply_filters(waveform)) for waveform in batch]
        records += [record for record, _ in measured]
        if model is not None:
            trimmed = [clip[speech] for clip, (_, speech) in zip(batch, measured, strict=True)]
            with without_shift_warning():
                both = scores_of(model, Audio(batch + trimmed).with_filters(*audio.filters))
            scores.append(both.reshape(2, -1))
    clips = pd.DataFrame(records)
    cues = _CUES | {"all": list(clips)}
    table = pd.DataFrame([_test(clips[names], targets) for names in cues.values()], list(cues))
    if model is None:
        return Audit(table, clips)
    eers = (equal_error_rate(labels, s, pos_label=model.classes_[1]) for s in np.hstack(scores))
    return Audit(table, clips, *eers)


def _measure(waveform: np.ndarray) -> tuple[dict[str, float], slice]:
    """Return a clip's cues, and where it lies between its silences."""
    frames = np.pad(waveform, (0, -len(waveform) % _FRAME)).reshape(-1, _FRAME)
    power = np.square(frames, dtype=float).mean(1)
    sounding = np.flatnonzero(power >= power.max() / 10 ** (_SILENCE_DB / 10))
    first, end = sounding[0] * _FRAME, min(len(waveform), (sounding[-1] + 1) * _FRAME)
    window = np.blackman(_FRAME).astype(np.float32)
    spectrum = np.square(np.abs(np.fft.rfft(frames * window))).mean(0)
    top_bin = np.flatnonzero(spectrum >= spectrum.max() / 10 ** (_BANDWIDTH_DB / 10))[-1]
    record = {
        "leading_silence_s": first / SAMPLE_RATE,
        "trailing_silence_s": (len(waveform) - end) / SAMPLE_RATE,
        "silent_share": 1 - len(sounding) / len(frames),
        "duration_s": len(waveform) / SAMPLE_RATE,
        "rms_db": 10 * np.log10(power.mean() + 1e-20),
        "peak_db": 20 * np.log10(np.abs(waveform).max() + 1e-10),
        "bandwidth_hz": top_bin * SAMPLE_RATE / _FRAME,
    }
    return record, slice(first, end)


def _test(cues: pd.DataFrame, targets: np.ndarray) -> dict[str, Any]:
    forest = RandomForestClassifier(
        60, min_samples_leaf=0.02, oob_score=True, class_weight="balanced", random_state=0
    )
    scores = forest.fit(cues, targets).oob_decision_function_[:, 1]
    sides = scores[targets], scores[~targets]
    # With nothing to learn, leaving a clip out tips the trees against its own class.
    eer = min(0.5, Curve(sides).equal_error(warn=False).interpolated)
    p_value = mannwhitneyu(*sides, alternative="greater").pvalue
    return {"eer": eer, "p_value": p_value, "flagged": eer < _MAX_EER and p_value < _MAX_P_VALUE}
