"""A map in one sentence: where its evidence lies, and how much of it is on non-speech."""

import numpy as np

from iwax._utils import edges_around
from iwax.audio import SAMPLE_RATE
from iwax.audio.speech import speech_mask
from iwax.explain.grid import MelGrid

_DENSITY = 1.25  # a stretch grows while what it adds holds this many times an even share
_MIN_STRETCH_SHARE, _MAX_STRETCHES = 0.15, 2
_MOST = 0.55  # the share of the evidence above which the sentence says "mostly"


def summarize(
    evidence: np.ndarray, verdict: str, waveform: np.ndarray, start: float, grid: MelGrid
) -> str:
    """Describe the ``evidence`` for a ``verdict``, of shape (n_mels, n_times) and at least 0."""
    if not evidence.any():
        return f"The map holds no evidence for {verdict}."
    by_band, by_time = (evidence.sum(axis) / evidence.sum() for axis in (1, 0))
    times, duration = grid.times(len(waveform)), len(waveform) / SAMPLE_RATE
    when = _locate(by_time, start + edges_around(times, duration), "s")
    band = _locate(by_band, edges_around(grid.frequencies, SAMPLE_RATE / 2) / 1000, "kHz")
    samples = np.minimum(np.round(times * SAMPLE_RATE).astype(int), len(waveform) - 1)
    is_pause = ~speech_mask(waveform)[samples]
    return (
        f"The evidence for {verdict} is {when or 'spread over time'} and "
        f"{band or 'spread over the bands'}, with {by_time[is_pause].sum():.0%} on non-speech "
        f"({is_pause.mean():.0%} of the audio)."
    )


def _locate(shares: np.ndarray, edges: np.ndarray, unit: str) -> str:
    """Name the densest stretches, if they hold most of the shares."""
    excess, stretches, held = shares - _DENSITY / len(shares), [], 0.0
    for _ in range(_MAX_STRETCHES):
        first, stop = _heaviest_run(excess)
        if shares[first:stop].sum() < _MIN_STRETCH_SHARE:
            break
        stretches.append((edges[first], edges[stop]))
        held += shares[first:stop].sum()
        excess[first:stop] = -1  # more than any run can make up for
    if held <= _MOST:
        return ""
    names = [f"{low:.2f}-{high:.2f}" for low, high in sorted(stretches)]
    return f"mostly at {' and '.join(names)} {unit} ({held:.0%})"


def _heaviest_run(values: np.ndarray) -> tuple[int, int]:
    """Return the bounds of the slice with the largest sum, which may be empty."""
    sums = np.append(0, values.cumsum())
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    return int(sums[: stop + 1].argmin()), stop
