"""What the report shows of a suspect row: its timeline, an excerpt to hear, and a map."""

import base64
import io
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from matplotlib.figure import Figure

from iwax._utils import edges_around
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, Audio
from iwax.detection import shift, unwrap
from iwax.explain import Attribution, Timeline, attribute
from iwax.screening.rows import Row
from iwax.screening.survey import as_clip

_EXCERPT_SAMPLES = 8 * SAMPLE_RATE
_BIT_RATE = 24_000
_MAX_BARS = 150


class Chart(NamedTuple):
    """A timeline as SVG paths in a square of side 1,000, and the scores at its top and bottom."""

    suspect: str
    other: str
    threshold_y: int
    top: int
    bottom: int


class Exhibit(NamedTuple):
    """One suspect row's part of the report. ``sound`` and ``map`` are data URLs, or empty."""

    row: Row
    chart: Chart
    sound: str = ""
    heard: tuple[float, float] = (0, 0)
    map: str = ""
    summary: str = ""
    note: str = ""


def make_exhibit(row: Row, folder: Path, model: Any | None) -> Exhibit:
    """Read the most suspect passage of a row's file again. It gets a map if a model is given."""
    assert row.timeline is not None
    exhibit = Exhibit(row, _chart(row.timeline, row.duration))
    peak = row.timeline.times[_counted_scores(row.timeline).argmax()]
    first = _centre(peak * SAMPLE_RATE, _EXCERPT_SAMPLES, round(row.duration * SAMPLE_RATE))
    excerpt = _read_excerpt(row, folder / row.path, first)
    if excerpt is None:
        return exhibit._replace(note="The file has changed or moved, so it cannot be played here.")
    heard = first / SAMPLE_RATE, (first + len(excerpt)) / SAMPLE_RATE
    exhibit = exhibit._replace(sound=_as_url("audio/mpeg", _to_mp3(excerpt)), heard=heard)
    if model is None:
        return exhibit
    start = _centre(peak * SAMPLE_RATE - first, WINDOW_SAMPLES, len(excerpt))
    try:
        why = _explain(model, excerpt[start:][:WINDOW_SAMPLES], (first + start) / SAMPLE_RATE)
    except (RuntimeError, TypeError, ValueError) as error:  # the verdicts are worth more than a map
        return exhibit._replace(note=f"There is no map: {error}")
    return exhibit._replace(map=_as_url("image/jpeg", _draw(why)), summary=why.summary)


def _counted_scores(timeline: Timeline) -> np.ndarray:
    return np.where(timeline.has_speech, timeline.spoof_scores, -np.inf)


def _centre(middle: float, length: int, n_samples: int) -> int:
    """Return the first sample of a stretch around ``middle`` that stays inside its clip."""
    return max(0, min(round(middle - length / 2), n_samples - length))


def _chart(timeline: Timeline, duration: float) -> Chart:
    """Draw a bar for each window, or in a long recording for the highest of several."""
    times = timeline.times
    firsts = np.arange(0, len(times), math.ceil(len(times) / _MAX_BARS))
    scores = np.maximum.reduceat(_counted_scores(timeline), firsts)
    starts = edges_around(times, duration)[firsts]
    edges = (1000 * np.append(starts / duration, 1)).round().astype(int)
    top = int(np.ceil(max(scores.max(), timeline.threshold, 1)))
    bottom = int(np.floor(scores.min(initial=-1, where=np.isfinite(scores))))

    def to_y(score: float) -> int:
        return round(1000 * (top - score) / (top - bottom))

    def bars(mask: np.ndarray) -> str:
        return "".join(
            f"M{edges[bar]} {to_y(0)}V{to_y(scores[bar])}H{edges[bar + 1]}V{to_y(0)}"
            for bar in np.flatnonzero(mask & np.isfinite(scores))
        )

    is_suspect = scores > timeline.threshold
    return Chart(bars(is_suspect), bars(~is_suspect), to_y(timeline.threshold), top, bottom)


def _read_excerpt(row: Row, path: Path, first: int) -> np.ndarray | None:
    """Return the samples from ``first`` on, or None unless the file is the one that was scored."""
    with suppress(OSError, ValueError):
        if as_clip(str(path)).digest().hex() != row.sha256:
            return None
        pieces, position, last = [], 0, first + _EXCERPT_SAMPLES
        for piece in Audio([path], channel=row.channel).stream(0):
            if position + len(piece) > first:
                pieces.append(piece[max(0, first - position) : last - position])
            if (position := position + len(piece)) >= last:
                break
        return np.concatenate(pieces)
    return None


def _to_mp3(waveform: np.ndarray) -> bytes:
    audible = waveform * np.float32(0.9 / (np.abs(waveform).max() or 1))
    file = io.BytesIO()
    with av.open(file, "w", format="mp3") as media:
        stream = media.add_stream("mp3", SAMPLE_RATE, layout="mono")
        stream.codec_context.bit_rate = _BIT_RATE
        frame = av.AudioFrame.from_ndarray(audible[None], "flt", "mono")
        frame.sample_rate = SAMPLE_RATE
        media.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def _explain(model: Any, window: np.ndarray, start: float) -> Attribution:
    with shift.without_shift_warning():  # the row has its own shift score
        why = attribute(model, window, method=None if unwrap(model).detector else "occlusion")
    return replace(why, start=start)


def _draw(why: Attribution) -> bytes:
    figure, image = Figure(figsize=(6, 2.6), layout="constrained"), io.BytesIO()
    why.plot(figure.subplots()).ax_.set_title("")
    figure.savefig(image, format="jpeg", dpi=140, pil_kwargs={"quality": 85})
    return image.getvalue()


def _as_url(kind: str, contents: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(contents).decode()}"
