"""Find the junk in a bare row of frames, such as an MP3 file.

FFmpeg times these formats by counting frames, so a lost one leaves no gap in the timestamps.
Only the bytes that stand in its place show it.
"""

import re

import av

from iwax.audio.containers import Part

_FRAME_STARTS = {
    "mp3": rb"\xff(?!\xff\xff)[\xe0-\xff]",
    "aac": rb"\xff[\xf0\xf1\xf8\xf9]",
    "loas": rb"\x56[\xe0-\xff]",
    "ac3": rb"\x0b\x77|\x77\x0b",
    "eac3": rb"\x0b\x77|\x77\x0b",
    "amr": rb"[\x01-\x7f]",
    "gsm": rb"[\xd0-\xdf]",
}
_LONGEST_FRAME_BYTES = 8192
_AAC_HEADER_BYTES = 7


class JunkFinder:
    """Follow one track's packets, and tell frames from junk."""

    def __init__(self, part: Part, format_name: str, stream: av.AudioStream) -> None:
        is_mp3_in_wav = format_name == "wav" and stream.codec_context.name == "mp3float"
        self._format = "mp3" if is_mp3_in_wav else format_name
        self._part = part
        self._last, self._end = b"", 0

    def __call__(self, packet: av.Packet) -> tuple[bool, int]:
        """Return whether a packet is a frame, and how many bytes of junk it is or comes after."""
        if self._format not in _FRAME_STARTS:
            return True, 0
        data, n_skipped = bytes(packet), 0
        starts_right = re.match(_FRAME_STARTS[self._format], data) is not None
        is_frame = starts_right and len(data) <= _LONGEST_FRAME_BYTES
        if self._format in {"ac3", "eac3"} and self._last:  # their frames have one size
            is_frame = is_frame and len(data) < 1.5 * len(self._last)
            self._last = data
        elif self._format == "aac" and (n_skipped := self._count_skipped(data)) and self._last:
            is_frame = is_frame and data[:3] == self._last[:3]  # junk can start like any frame
        if not is_frame:
            return False, n_skipped + len(data)
        self._last = data
        return True, n_skipped

    def _count_skipped(self, data: bytes) -> int:
        """Find a frame in the file, since FFmpeg's AAC reader steps over junk without a trace."""
        for n_bytes in (2**4, 2**12, 2**16, 2**23):
            n_skipped = self._part.peek(self._end, n_bytes).find(data[:_AAC_HEADER_BYTES])
            if n_skipped >= 0:
                self._end += n_skipped + len(data)
                return n_skipped
        return 0
