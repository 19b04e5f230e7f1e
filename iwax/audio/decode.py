"""Decode one audio file with PyAV."""

import io
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from iwax.audio.containers import Part, split
from iwax.audio.timeline import Timeline
from iwax.audio.waveform import Block, check_channel, gather, stream_blocks

File = str | os.PathLike[str] | bytes | BinaryIO

# FFmpeg gets an open file, no protocol to open another with, and no playlist format.
_SANDBOX = {
    "protocol_whitelist": "none",
    "format_whitelist": "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,gsm,ircam,loas,"
    "matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,rm,tta,voc,w64,wav,wv",
}
# FFmpeg would spend most of its time searching a WAV file's samples for a hidden DTS stream.
_QUICK_WAV = {"max_probe_packets": "1"}
_DTS_FRAME = re.compile(rb"\xff\x1f\x00\xe8[\xf0-\xff]\x07|\xfe\x7f\x01\x80|\x7f\xfe\x80\x01")
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_ANY_TAGS: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
_HAVE_CHECKSUMS = {"ape", "flac", "tta", "wavpack"}
_MISREAD_WAV_TAGS = {0x14, 0x38, 0x40}  # G.723, NMS and G.721 ADPCM
_LONGEST_PATH = 300


def load_audio(path: File, *, channel: int | None = None) -> np.ndarray:
    """Decode a local audio file to mono at 16 kHz.

    WAV, FLAC, MP3, M4A, Ogg, Opus, WebM and the other common containers are recognised by their
    contents, whatever the file is called. A stretch that cannot be decoded becomes silence.

    Parameters
    ----------
    path : str, path-like, bytes or open binary file
        The file, or its contents. URLs and playlists are refused.
    channel : int, optional
        The channel to read, counted from 0. By default the channels are averaged.

    Returns
    -------
    waveform : ndarray of shape (n_samples,)
        The whole recording as float32, with full scale at 1.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ValueError
        If the file is empty, truncated, mostly damaged, unsupported or not finite, or is past the
        limits of 6 hours, 64 channels and 1 to 768 kHz.

    Examples
    --------
    >>> from iwax.datasets import make_spoofing_corpus
    >>> corpus = make_spoofing_corpus(2, duration=3.0)
    >>> load_audio(corpus.paths[0]).shape
    (48000,)
    """
    check_channel(channel)
    file = as_file(path, "path")
    name = file if isinstance(file, str) else name_of(path) or "The clip"
    return gather(stream_blocks(name, decode(name, file), channel))


def is_file(value: object) -> bool:
    """Tell whether this is a path, a file's contents or an open file."""
    kinds = str | os.PathLike | bytes | bytearray | memoryview
    return isinstance(value, kinds) or hasattr(value, "read")


def as_file(file: Any, argument: str) -> str | bytes:
    """Return an absolute path, or else the file's contents."""
    if isinstance(file, str | os.PathLike):
        # pathlib is slow for a corpus's many paths.
        path = os.path.expanduser(os.fsdecode(file))  # noqa: PTH111
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)  # noqa: PTH109, PTH117, PTH118
    if isinstance(file, bytes | bytearray | memoryview):
        return bytes(file)
    if not hasattr(file, "read"):
        raise TypeError(f"{argument} must be a path, bytes or a file, got {type(file).__name__}.")
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise TypeError(f"{argument} is closed or a text file. Pass it open, in mode 'rb'.")
    if isinstance(file, io.BufferedReader) and _is_still_at(file, name_of(file)):
        return as_file(file.name, argument)  # so that a long one is not held whole
    if not (hasattr(file, "seekable") and file.seekable()):
        return bytes(file.read())
    position = file.tell()
    file.seek(0)
    contents = bytes(file.read())
    file.seek(position)
    return contents


def name_of(file: object) -> str | None:
    """Return the name of an open file, if it has one."""
    name = getattr(file, "name", None)
    return name if isinstance(name, str) else None


def decode(name: str, file: str | bytes) -> Iterator[Block]:
    """Yield the samples of a file's default track as they are stored."""
    with open_file(name, file) as opened:
        for part in split(name, opened):
            with _open_part(name, part) as media:
                stream = _default_track(name, part, media)
                yield from Timeline(name, part, media, stream, partial(_open_part, name, part))


def check_file(name: str, file: str | bytes) -> None:
    """Raise the errors that a file's size and first bytes show."""
    with open_file(name, file) as opened:
        part = next(split(name, opened))
        if not part.kind:
            with _open_part(name, part) as media:
                _default_track(name, part, media)


def open_file(name: str, file: str | bytes) -> BinaryIO:
    """Open a file that exists and is not empty."""
    if not file_size(file):
        if isinstance(file, str) and not os.path.isfile(file):  # noqa: PTH113
            shown = name if len(name) <= _LONGEST_PATH else f"{name[:60]}...{name[-30:]}"
            raise FileNotFoundError(f"{shown} is not a file. Give the path of a local audio file.")
        raise ValueError(f"{name} is empty. Replace it or leave it out.")
    return io.BytesIO(file) if isinstance(file, bytes) else open(file, "rb")  # noqa: PTH123


def file_size(file: str | bytes) -> int:
    """Return a file's size in bytes, or 0 if it is not a regular file."""
    if isinstance(file, bytes):
        return len(file)
    with suppress(OSError, ValueError):
        status = os.stat(file)  # noqa: PTH116 - pathlib is slow for a corpus's many paths
        if stat.S_ISREG(status.st_mode):
            return status.st_size
    return 0


def _is_still_at(file: io.BufferedReader, path: str | None) -> bool:
    with suppress(OSError):
        if path and file_size(path):
            return os.path.samestat(os.fstat(file.fileno()), os.stat(path))  # noqa: PTH116
    return False


@contextmanager
def _open_part(name: str, part: Part) -> Iterator[InputContainer]:
    is_plain_wav = part.kind == "wav" and not _DTS_FRAME.search(part.head)
    options = _SANDBOX | _QUICK_WAV if is_plain_wav else _SANDBOX
    is_open = False
    known = "aac" if part.kind == "aac" else None  # FFmpeg needs several frames to recognise it
    try:
        with av.open(part.rewound(), "r", known, container_options=options, **_ANY_TAGS) as media:
            is_open = True
            yield media
    except (av.FFmpegError, OSError) as error:
        is_foreign = not is_open and (not part.kind or part.has_all_chunks)
        if is_foreign or isinstance(error, av.error.PatchWelcomeError):
            raise _unsupported(name, "is not audio, or is in an unsupported format") from error
        raise ValueError(
            f"{name} is truncated or damaged ({error.strerror}). Replace it or leave it out."
        ) from error


def _default_track(name: str, part: Part, media: InputContainer) -> av.AudioStream:
    if not media.streams.audio:
        raise ValueError(f"{name} has no audio track. Replace it or leave it out.")
    stream = max(media.streams.audio, key=lambda track: Disposition.default in track.disposition)
    codec = stream.codec_context
    if codec is None or _is_misread(part, codec):
        raise _unsupported(name, "is in an unsupported encoding")
    if codec.name in _HAVE_CHECKSUMS:  # a damaged frame would otherwise decode to loud noise
        codec.options = {"err_detect": "crccheck+explode"}
    return stream


def _is_misread(part: Part, codec: av.AudioCodecContext) -> bool:
    """Tell the kinds of WAV and AU file that FFmpeg distorts, or decodes to noise."""
    tag = part.head.partition(b"fmt ")[2][4:6]
    return (
        (part.kind == "wav" and int.from_bytes(tag, "little") in _MISREAD_WAV_TAGS)
        or (part.kind == "rifx" and int.from_bytes(tag, "big") in _MISREAD_WAV_TAGS)
        or (part.kind == "rifx" and codec.name.endswith("le"))
        or (part.kind == "au" and codec.name == "g726le")
        or codec.name in {"pcm_f16le", "pcm_f24le"}  # its guess at integers padded to 32 bits
    )


def _unsupported(name: str, problem: str) -> ValueError:
    return ValueError(f"{name} {problem}. Convert it to FLAC, or leave it out.")
