"""``scan``: where in a long recording the speech is suspect."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from iwax._utils import edges_around, is_inside
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, Audio
from iwax.audio.speech import speech_mask
from iwax.audio.view import as_one_clip
from iwax.detection import Assessment, Unwrapped, shift, unwrap
from iwax.detection.frames import find_runs, frame_centres, join_windows, smooth
from iwax.plots import TimelineDisplay

# In seconds. A frame head's windows overlap only so that no frame is judged from an edge.
_WINDOW_HOP, _FRAME_HEAD_HOP = 1.0, 3.72
_MIN_FRAME_SPAN_AREA = 1.25  # a clear word reaches it, and chance seldom does


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """Spoof scores along a recording, as :func:`scan` returns them.

    Attributes
    ----------
    times : ndarray of shape (n_scores,)
        The centre of each 4 s window or 20 ms frame, in seconds.
    spoof_scores : ndarray of shape (n_scores,)
        Each one's log-odds of spoof, or 0 where it has too little speech to count.
    threshold : float
        The score above which one is suspect.
    has_speech : ndarray of shape (n_scores,)
        Whether each counts. Only those that do can be suspect.
    min_area : float
        The least area between a span's scores and the threshold, in log-odds times seconds.
    """

    times: np.ndarray
    spoof_scores: np.ndarray
    threshold: float
    has_speech: np.ndarray | bool = True
    min_area: float = 0.0

    @property
    def spans(self) -> np.ndarray:
        """The starts and ends of the suspect stretches in seconds, of shape (n_spans, 2).

        A score stands for the time that is nearer to it than to any other. A pause of under half
        a second does not end a span.
        """
        has_speech = np.broadcast_to(self.has_speech, self.times.shape)
        runs = find_runs(self._edges, self.spoof_scores - self.threshold, has_speech)
        return runs[runs[:, 2] >= self.min_area, :2]

    @property
    def table(self) -> pd.DataFrame:
        """Each score's ``start``, ``end``, ``spoof_score``, ``has_speech`` and ``in_span``."""
        return pd.DataFrame(
            {
                "start": self._edges[:-1],
                "end": self._edges[1:],
                "spoof_score": self.spoof_scores,
                "has_speech": self.has_speech,
                "in_span": is_inside(self.times, self.spans),
            }
        )

    @property
    def _edges(self) -> np.ndarray:
        return edges_around(self.times, self.times[0] + self.times[-1])

    def plot(self, ax: Axes | None = None) -> TimelineDisplay:
        """Draw the scores and the spans, on ``ax`` or else on a new figure."""
        scores = np.where(self.has_speech, self.spoof_scores, np.nan)  # a gap in the line
        return TimelineDisplay(
            times=self.times, spoof_scores=scores, spans=self.spans, threshold=self.threshold
        ).plot(ax)

    def __repr__(self) -> str:
        spans = ", ".join(f"{start:.1f}-{end:.1f} s" for start, end in self.spans)
        return f"Timeline({len(self.times):,} scores; suspect: {spans or 'none'})"


def scan(
    model: Any,
    recording: Any,
    *,
    hop: float | None = None,
    threshold: float | None = None,
    frames: bool = True,
) -> Timeline:
    """Score a recording from start to end. A file is read in pieces, never whole.

    A model with a frame head scores every 20 ms. Any other scores overlapping 4 s windows.

    Parameters
    ----------
    model : fitted estimator
        Any that scores audio.
    recording : path or waveform
        Of up to 6 hours.
    hop : float, default=None
        Seconds from one window to the next, from 0.01 to 4. The last aligns to the end. By
        default 1, or 3.72 for a frame head.
    threshold : float, default=None
        The log-odds of spoof above which a score is suspect. For windows, it is by default where
        ``predict`` changes its answer: 0, or a calibrator's threshold. For frames it is 0.
    frames : bool, default=True
        False scores windows even if the model has a frame head.

    Returns
    -------
    timeline : Timeline
    """
    if hop is not None and not 0.01 <= hop <= WINDOW_SAMPLES / SAMPLE_RATE:
        raise ValueError(f"hop must be from 0.01 to 4 seconds, got {hop!r}.")
    parts, audio = unwrap(model), as_one_clip(recording)
    frames = frames and parts.frame_head is not None
    hop = hop or (_FRAME_HEAD_HOP if frames else _WINDOW_HOP)
    found = parts.assess(audio, hop=round(hop * SAMPLE_RATE), frames=frames)
    shift.warn_of_windows(found.window_shift_scores, audio.name(0))
    if threshold is None:
        threshold = 0.0 if frames else parts.threshold
    return make_timeline(parts, audio, found, threshold)


def make_timeline(parts: Unwrapped, audio: Audio, found: Assessment, threshold: float) -> Timeline:
    """Return the timeline of one clip's assessment: of its frames if it has them."""
    if (head := parts.frame_head) is None or found.frame_evidence is None:
        scores = np.where(found.votes, found.window_scores, 0)
        return Timeline(found.times, scores, threshold, found.votes.copy())
    evidence = join_windows(found.frame_evidence, found.places, head.frame_hop)
    has_speech = np.ones(len(evidence), bool)
    if parts.final.speech_only_:
        centres = frame_centres(found.frame_evidence.shape[1], head.frame_hop)
        windows = audio.windows(hop=max(np.diff(found.places["start"]), default=WINDOW_SAMPLES))
        masks = np.array([speech_mask(window.samples)[centres] for window in windows])
        has_speech = join_windows(masks, found.places, head.frame_hop) > 0.5
    scores = np.where(has_speech, smooth(evidence * has_speech), 0)
    times = frame_centres(len(scores), head.frame_hop) / SAMPLE_RATE
    return Timeline(times, scores, threshold, has_speech, _MIN_FRAME_SPAN_AREA)
