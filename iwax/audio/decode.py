"""Decode one audio file with PyAV."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer

from iwax.audio.waveform import MAX_HOURS, check_limits, join, stream_blocks

# FFmpeg gets an open file, no protocol to open another with, and no playlist format.
_SANDBOX = {
    "protocol_whitelist": "none",
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,flac,matroska,mov,mp3,mpegts,"
    "nistsphere,ogg,w64,wav,wv",
}
# FFmpeg would spend most of its time searching a WAV file's samples for a hidden DTS stream.
_QUICK_WAV = {"max_probe_packets": "1"}
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_ANY_TAGS: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_UNKNOWN_RIFF_SIZE = 0x7FFF_0000  # programs that write to a pipe put at least this in the header
_MAX_OGG_PAGE_BYTES = 65_307
_CODEC_PADDING_SECONDS = 0.15
_SECONDS_BEFORE_MEASURING = 120


def load_audio(path: str | os.PathLike[str]) -> np.ndarray:
    """Decode a local audio file to mono at 16 kHz.

    Channels are averaged. WAV, FLAC, MP3, M4A, Ogg, Opus, WebM and the other common
    containers are recognised by their contents, whatever the file is called.

    Parameters
    ----------
    path : str or path-like
        The file. URLs and playlists are refused.

    Returns
    -------
    waveform : ndarray of shape (n_samples,)
        The whole recording as float32, with full scale at 1.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ValueError
        If the file is empty, truncated, not audio or not finite, or is past the limits of
        6 hours, 64 channels and 1 to 768 kHz.

    Examples
    --------
    >>> from iwax.datasets import make_spoofing_corpus
    >>> corpus = make_spoofing_corpus(2, duration=3.0)
    >>> load_audio(corpus.paths[0]).shape
    (48000,)
    """
    return join(list(stream_audio(os.fspath(path))))


def stream_audio(name: str) -> Iterator[np.ndarray]:
    """Yield what :func:`load_audio` returns in pieces of a few seconds."""
    if not file_size(name):
        raise ValueError(f"{name} is empty. Replace it or leave it out.")
    with _open(name) as media:
        yield from stream_blocks(name, _decode_blocks(name, media))


@contextmanager
def _open(name: str) -> Iterator[InputContainer]:
    with Path(name).open("rb") as file:
        if _ends_inside_a_chunk(file):
            raise _truncated(name)
        file.seek(0)
        options = _SANDBOX | _QUICK_WAV if file.read(12).endswith(b"WAVE") else _SANDBOX
        file.seek(0)
        try:
            with av.open(file, "r", container_options=options, **_ANY_TAGS) as media:
                yield media
        except (av.FFmpegError, OSError) as error:
            raise ValueError(
                f"{name} is not audio, or is truncated or damaged ({error.strerror}). "
                "Replace it or leave it out."
            ) from error


def file_size(name: str) -> int:
    """Return the size of a regular file in bytes, or say that there is none."""
    with suppress(OSError, ValueError):
        status = os.stat(name)  # noqa: PTH116 - pathlib is slow for a corpus's many paths
        if stat.S_ISREG(status.st_mode):
            return status.st_size
    raise FileNotFoundError(f"{name} is not a file. Give the path of a local audio file.")


def _decode_blocks(name: str, media: InputContainer) -> Iterator[tuple[int, np.ndarray]]:
    if not media.streams.audio or media.streams.audio[0].codec_context is None:
        raise ValueError(f"{name} has no readable audio track. Replace it or leave it out.")
    stream = media.streams.audio[0]
    promised = _promised_seconds(media)
    stated = stream.codec_context.sample_rate, stream.codec_context.layout.nb_channels
    check_limits(name, *stated, promised)
    decoded = reached = 0.0
    for frame in media.decode(stream):
        seconds = frame.samples / frame.sample_rate
        if decoded <= promised + _SECONDS_BEFORE_MEASURING < decoded + seconds:
            check_limits(name, *stated, _measure_seconds(name))
        decoded += seconds
        reached = (frame.time or 0) + seconds  # counts the gaps that a recording may have
        yield frame.sample_rate, _frame_samples(frame)
    if media.format.name == "flac":  # its header is exact
        missing = promised - decoded > 1e-6
    else:
        missing = promised - max(decoded, reached) > _CODEC_PADDING_SECONDS
    if missing:
        raise _truncated(name)


def _measure_seconds(name: str) -> float:
    """Add up a file's packets as far as the limit, which is far quicker than decoding them."""
    with _open(name) as media:
        stream, ticks = media.streams.audio[0], 0
        tick = float(stream.time_base or 0)
        for packet in media.demux(stream):
            ticks += packet.duration or 0
            if ticks * tick > MAX_HOURS * 3600:
                break
        return ticks * tick


def _frame_samples(frame: av.AudioFrame) -> np.ndarray:
    samples: np.ndarray = frame.to_ndarray()
    if samples.dtype == np.uint8:
        samples = (samples ^ 128).view(np.int8)
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T


def _promised_seconds(media: InputContainer) -> float:
    """Return the duration that the header states, or 0 where FFmpeg only guesses one."""
    stream = media.streams.audio[0]
    # Only the header that gives an MP3 its length gives it a start time.
    guessed = media.format.name in {"aac", "ac3", "amr", "asf", "avi", "mpegts"} or (
        media.format.name == "mp3" and not stream.start_time
    )
    if guessed:
        return 0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (media.duration or 0) / av.time_base if len(media.streams) == 1 else 0


def _ends_inside_a_chunk(file: BinaryIO) -> bool:
    """Spot a cut WAV or Ogg file, which FFmpeg would take for a shorter recording."""
    header = file.read(8)
    size = file.seek(0, os.SEEK_END)
    if header.startswith(b"RIFF"):
        return size < int.from_bytes(header[4:], "little") < _UNKNOWN_RIFF_SIZE
    if header.startswith(b"OggS"):
        file.seek(max(0, size - _MAX_OGG_PAGE_BYTES))
        tail = file.read()
        page = tail[tail.rfind(b"OggS\0") :]
        return len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False


def _truncated(name: str) -> ValueError:
    return ValueError(f"{name} is truncated: it ends before its header says. Get a whole copy.")
