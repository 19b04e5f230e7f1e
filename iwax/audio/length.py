"""The length that a file states, and how far to believe it."""

from typing import NamedTuple

import av
from av.container import InputContainer

from iwax.audio.containers import Part

CODEC_PADDING_SECONDS = 0.15

# In other formats, the duration that FFmpeg gives may be a guess.
_STATE_A_DURATION = {"ape", "au", "flac", "flv", "matroska", "mov", "nistsphere", "rm", "tta", "wv"}
_STATE_ONE_IF_FINISHED = {"asf", "avi"}
# Seconds by which a whole file may end short of its stated length.
_ALLOWANCES = {"flac": 1e-6, "mov": CODEC_PADDING_SECONDS, "asf": 1}
_VIDEO_FRAME_SECONDS = 0.5


class StatedLength(NamedTuple):
    """What a header promises. Times are in seconds."""

    seconds: float
    """0 if it states no length."""
    start: float = 0
    """The timestamp from which it counts."""
    allowance: float = 0
    """How far short of it a whole file may end."""
    covers_all_tracks: bool = False
    """Whether it is the longest track's, which may be a video."""


def format_of(media: InputContainer) -> str:
    """Return the first of FFmpeg's names for a container."""
    return media.format.name.partition(",")[0]


def read_length(part: Part, media: InputContainer, stream: av.AudioStream) -> StatedLength:
    """Return the length that a file states for an audio track."""
    if (n_frames := part.stated.get("n_frames")) and (rate := stream.codec_context.sample_rate):
        samples_per_mp3_frame = 1152 if rate >= 32_000 else 576
        return StatedLength(n_frames * samples_per_mp3_frame / rate, 0, CODEC_PADDING_SECONDS)

    name = format_of(media)
    is_stated = name in _STATE_A_DURATION or (name in _STATE_ONE_IF_FINISHED and part.stated)
    # Matroska and FLV state no length for a track, so one that FFmpeg gives is a guess.
    if not is_stated or (stream.duration and name in {"flv", "matroska"}):
        return StatedLength(0)
    start = max(0, (media.start_time or 0) / av.time_base)
    usual = _VIDEO_FRAME_SECONDS if len(media.streams) > 1 else CODEC_PADDING_SECONDS
    allowance = _ALLOWANCES.get(name, usual)
    if stream.duration and stream.time_base and name != "asf":
        return StatedLength(float(stream.duration * stream.time_base), start, allowance)
    seconds = (media.duration or 0) / av.time_base
    if seconds > start:  # where timestamps start late, some files state the last one
        seconds -= start
    return StatedLength(seconds, start, allowance, covers_all_tracks=True)
