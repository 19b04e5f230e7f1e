"""One row of a screening, and the reason for its verdict in plain words."""

import math
from dataclasses import dataclass, field

from iwax._labels import BONAFIDE, SPOOF
from iwax.explain import Timeline
from iwax.screening.files import showable
from iwax.screening.thresholds import ENOUGH_SPEECH_SECONDS, NO_SPEECH, Thresholds


@dataclass(frozen=True, kw_only=True, slots=True)
class Row:
    """What :func:`~iwax.screen` found in one file, or in one of its channels.

    Attributes
    ----------
    path : str
        The file, under the name or folder that was given.
    channel : int or None
        Counted from 0, or None if the row is of the whole file.
    verdict : str
        "bonafide", "spoof", "inconclusive", "no_speech" or "unreadable".
    spoof_score : float
        The model's log-odds of spoof, or NaN if there was no speech to score.
    speech_seconds, duration : float
        How much of it is speech, and its length in seconds.
    spans : list of (start, end)
        The suspect stretches in seconds.
    shift_score : float
        How unlike the model's training clips it is, or NaN if that was not measured.
    reason : str
        Why it got this verdict.
    sha256 : str
        Of the whole file, or "" if it is empty or cannot be opened.
    timeline : Timeline or None
        The windows' scores, if there are spans.
    """

    path: str
    channel: int | None = None
    verdict: str
    spoof_score: float = math.nan
    speech_seconds: float = math.nan
    duration: float = math.nan
    spans: list[tuple[float, float]] = field(default_factory=list)
    shift_score: float = math.nan
    reason: str
    sha256: str = ""
    timeline: Timeline | None = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        """The path and any channel, as text that is safe to show."""
        return showable(self.path) + ("" if self.channel is None else f" (channel {self.channel})")

    def __str__(self) -> str:
        score = "" if math.isnan(self.spoof_score) else f"{self.spoof_score:+.1f}"
        return f"{self.verdict:12} {score:>5}  {self.name}  {showable(self.reason)}"


def find_doubt(shift_score: float, seconds: float, thresholds: Thresholds) -> str:
    """Return why a score cannot be trusted whatever it is, or else ""."""
    if seconds < ENOUGH_SPEECH_SECONDS:
        return f"Only {seconds:.2f} s of speech, which is too little to judge."
    if shift_score > thresholds["unfamiliar_above"]:
        return "The audio is unlike any that the model knows, so its score cannot be trusted."
    return ""


def give_reason(verdict: str, spans: list[tuple[float, float]]) -> str:
    """Return the reason for a verdict that the score alone decided."""
    if verdict == NO_SPEECH:
        return "No speech was found."
    if verdict == BONAFIDE:
        return "The speech scores as genuine speech does."
    if verdict == SPOOF:
        return f"The speech scores as synthetic speech does, {_locate(spans)}."
    if spans:
        return f"The speech is suspect {_locate(spans)}, but not enough so for a verdict."
    return "The score lies between those of genuine and of synthetic speech."


def give_caveat(thresholds: Thresholds) -> str:
    """Return what each scored row must say about the model's thresholds, which may be nothing."""
    if not thresholds["n_bonafide"]:
        return "This model has no fitted thresholds, so its error rates are unknown."
    if not thresholds["has_enough_clips"]:
        return "This model's thresholds rest on too few clips to support their error rates."
    return ""


def format_time(seconds: float) -> str:
    """Return a time as a player shows it, such as "1:02:03" or "0:07"."""
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def _locate(spans: list[tuple[float, float]]) -> str:
    start, end = max(spans, key=lambda span: span[1] - span[0])
    place = f"from {format_time(math.floor(start))} to {format_time(max(end, start + 1))}"
    return place if len(spans) == 1 else f"in {len(spans):,} places, the longest {place}"
