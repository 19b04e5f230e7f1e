"""Clips at their own length, for networks that take any."""

import math
from collections.abc import Iterator

import numpy as np

from iwax.audio import SAMPLE_RATE, Audio, Window
from iwax.audio.waveform import regroup

MAX_PIECE_SAMPLES = 30 * SAMPLE_RATE
"""Attention's work grows with the square of the length, so a longer recording is cut."""


def iter_pieces(audio: Audio, min_samples: int, *, first_only: bool = False) -> Iterator[Window]:
    """Yield each clip whole, or a long one in the fewest pieces of even length that are allowed.

    A clip of under ``min_samples`` repeats to that length.
    """
    for row, head in enumerate(audio.waveforms(MAX_PIECE_SAMPLES + 1)):
        if len(head) <= MAX_PIECE_SAMPLES:
            yield Window(row, 0, len(head), True, np.resize(head, max(len(head), min_samples)))
            continue
        total = sum(map(len, audio.stream(row)))  # decoding twice is cheap beside the network
        length = math.ceil(total / math.ceil(total / MAX_PIECE_SAMPLES))
        for number, piece in enumerate(regroup(audio.stream(row), length)):
            start = number * length
            yield Window(row, start, len(piece), start + len(piece) == total, piece)
            if first_only:
                break
