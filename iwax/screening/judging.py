"""From surveyed files to their rows, in one pass of the network."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iwax._labels import SPOOF
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, Audio
from iwax.detection import Assessment, Unwrapped
from iwax.detection.base import HOPS
from iwax.explain import Timeline
from iwax.explain.scanning import make_timeline
from iwax.screening.rows import Row, find_doubt, give_caveat, give_reason
from iwax.screening.survey import Survey, Track
from iwax.screening.thresholds import INCONCLUSIVE, NO_SPEECH, UNREADABLE, Thresholds, decide

_ENOUGH_SHARE, _SHARE_OF_FULLEST = 0.4, 0.75  # of a window that must be speech for it to count
_CROSSTALK_RATIO = 10  # of two channels' energies


@dataclass(frozen=True)
class Judge:
    """A model and its thresholds."""

    model: Unwrapped
    thresholds: Thresholds

    def judge(self, files: list[tuple[str, Survey]]) -> Iterator[list[Row]]:
        """Yield each file's rows. Short files share a batch, and long ones go one by one."""
        held = [track for _, file in files for track in file.tracks if track.waveform is not None]
        assessed = {}
        if held:
            with suppress(ValueError):  # the file that is to blame raises again on its own
                found = self._assess(Audio([track.waveform for track in held]))
                assessed = {id(track): found.of_clip(row) for row, track in enumerate(held)}
        for path, file in files:
            problem, rows = file.problem, []
            try:
                for track in file.tracks:
                    rows.append(self._judge_track(path, track, assessed.get(id(track))))
            except (OSError, ValueError) as error:
                self._check_model()
                problem = f"The model cannot score it. {error}"
            if problem:
                yield [Row(path=path, verdict=UNREADABLE, reason=problem, sha256=file.sha256)]
            else:
                yield [
                    replace(row, sha256=file.sha256)
                    for row in _discount_crosstalk(rows, file.tracks)
                ]

    def _judge_track(self, path: str, track: Track, found: Assessment | None) -> Row:
        seconds = float(track.speech.sum())
        row = Row(
            path=path,
            channel=track.channel,
            verdict=NO_SPEECH,
            speech_seconds=seconds,
            duration=track.n_samples / SAMPLE_RATE,
            reason=give_reason(NO_SPEECH, []),
        )
        if not seconds:
            return row
        is_held = track.waveform is not None
        audio = Audio([track.waveform]) if is_held else Audio([path], channel=track.channel)
        found = self._count_only_speech(found or self._assess(audio), track)
        if not found.has_speech[0]:
            return replace(row, speech_seconds=0.0)

        (verdict,) = decide(found.scores, found.shift_scores, [seconds], self.thresholds).tolist()
        shift_score = math.nan if found.shift_scores is None else float(found.shift_scores[0])
        doubt = find_doubt(shift_score, seconds, self.thresholds)
        timeline, spans = None, []
        # An hour of genuine speech has suspect windows by chance. Naming them would accuse it.
        if not doubt and found.scores[0] >= self.thresholds["bonafide_below"]:
            timeline = self._locate(audio, found)
            spans = [(start, end) for start, end in timeline.spans.round(2).tolist()]
        reason = doubt or give_reason(verdict, spans)
        return replace(
            row,
            verdict=verdict,
            spoof_score=float(found.scores[0]),
            spans=spans,
            shift_score=shift_score,
            reason=f"{reason} {give_caveat(self.thresholds)}".strip(),
            timeline=timeline if spans else None,
        )

    def _locate(self, audio: Audio, found: Assessment) -> Timeline:
        """Return the timeline of the frames if it has spans, and else that of the windows."""
        if found.frame_evidence is not None:
            timeline = make_timeline(self.model, audio, found, threshold=0)
            if len(timeline.spans):
                return timeline
        windows = replace(found, frame_evidence=None)
        return make_timeline(self.model, audio, windows, self.thresholds["spoof_above"])

    def _assess(self, audio: Audio) -> Assessment:
        # A verdict is on all of a file, even if the model was set to score first windows.
        skips = getattr(self.model.detector, "windows", None) == "first"
        return self.model.assess(audio, hop=HOPS["all"] if skips else None, frames=True)

    def _count_only_speech(self, found: Assessment, track: Track) -> Assessment:
        """Keep hold music from accusing a caller, where the model itself counts every window."""
        detector: Any = self.model.detector
        is_combining = getattr(detector, "windows", None) == "all"
        if len(found.places) == 1 or (is_combining and getattr(detector, "speech_only_", False)):
            return found
        stretches = np.column_stack([found.places["start"], found.places["end"]]) / SAMPLE_RATE
        shares = track.total(track.speech, stretches) / np.ptp(stretches, axis=1)
        votes = shares >= min(_ENOUGH_SHARE, _SHARE_OF_FULLEST * shares.max())
        windows = found.places, found.window_scores, found.window_shift_scores
        combined = Assessment.combine(*windows, 1, votes, self.model.temperature)
        return replace(combined, frame_evidence=found.frame_evidence)

    def _check_model(self) -> None:
        """Raise if the model can score nothing at all, so that no file takes the blame."""
        self._assess(Audio([np.random.default_rng(0).normal(size=WINDOW_SAMPLES)]))


def _discount_crosstalk(rows: list[Row], tracks: list[Track]) -> Iterator[Row]:
    """Withdraw the accusation of a channel that may only echo a louder, spoofed one."""
    accused = [track for row, track in zip(rows, tracks, strict=True) if row.verdict == SPOOF]
    for row, track in zip(rows, tracks, strict=True):
        if row.verdict == SPOOF:
            energies = [other.total(other.energy, np.array(row.spans)) for other in accused]
            own = track.total(track.energy, np.array(row.spans))
            if np.median(np.max(energies, axis=0) - _CROSSTALK_RATIO * own) > 0:
                reason = "What is suspect here may be the echo of a much louder, suspect channel."
                row = replace(row, verdict=INCONCLUSIVE, reason=reason, spans=[], timeline=None)
        yield row
