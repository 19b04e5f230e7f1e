"""What a file's bytes say and FFmpeg overlooks: where joined files meet, and whether one is cut."""

import copy
import os
import re
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple, Self

_HEAD_BYTES = 4096
_SEARCH_BYTES = 2**20
_LONGEST_SIGNATURE = 64
_SHORTEST_PART = 512  # each track of an Ogg file starts with the signature
_MAX_CHUNKS = 1000
_SIZE_ERROR_BYTES = 64  # some programs count the header into a size
_STRAY_BYTES = 4096

_ID3 = rb"ID3[\x02-\x04]\0[\0\x10\x40\x80][\0-\x07][\0-\x7f]{3}"
_APE = rb"APETAGEX\xd0\x07\0\0.{11}[\xa0\xe0]"
_TAG_OR_PADDING = re.compile(rb"(?s)(%b)|(%b)|TAG.{125}|\0{8,}|\xff{8,}| {8,}" % (_ID3, _APE))


class Chunks(NamedTuple):
    """The layout of a container that is a row of chunks, each with a name and a size."""

    first: int
    name_bytes: int
    size_bytes: int
    alignment: int
    size_counts_header: bool = False


class Container(NamedTuple):
    """How to know a kind of file. The patterns are regular expressions over bytes."""

    signature: bytes
    byte_order: Literal["little", "big"] = "big"
    chunks: Chunks | None = None
    sizes: bytes | None = None
    """Finds the ``n_bytes``, and perhaps the ``n_frames``, that the header states."""
    boundary: bytes | None = None
    """Finds where another file was joined on, if not by the signature."""


_XING = rb"\A.{13,38}(Xing|Info)\0\0\0[\x03\x07\x0b\x0f](?P<n_frames>.{4})(?P<n_bytes>.{4})"
_CONTAINERS = {
    "wav": Container(rb"RIFF.{4}WAVE", "little", Chunks(12, 4, 4, 2)),
    "flac": Container(rb"fLaC[\0\x80]\0\0\x22"),
    "mp3": Container(rb"\xff[\xe0-\xff]", sizes=_XING, boundary=_ID3 + b"|" + _APE),  # or ADTS
    "ogg": Container(rb"OggS\0\x02\0{8}"),
    "mp4": Container(rb"\0\0\0.ftyp[ -~]{4}"),
    "matroska": Container(rb"\x1a\x45\xdf\xa3.{1,40}(webm|matroska)"),
    "rifx": Container(rb"RIFX.{4}WAVE", "big", Chunks(12, 4, 4, 2)),
    "rf64": Container(rb"RF64.{4}WAVE", "little", sizes=rb"ds64.{12}(?P<n_bytes>.{8})"),
    "w64": Container(rb"riff\x2e\x91\xcf\x11", "little", Chunks(40, 16, 8, 8, True)),
    "aiff": Container(rb"FORM.{4}AIF[FC]", "big", Chunks(12, 4, 4, 2)),
    "caf": Container(rb"caff\0\x01\0\0", "big", Chunks(8, 4, 8, 1)),
    "avi": Container(rb"RIFF.{4}AVI ", "little", sizes=rb"RIFF(?P<n_bytes>.{4})"),
    "asf": Container(
        rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
        "little",
        sizes=rb"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11.{32}(?P<n_bytes>.{8})",
    ),
    "flv": Container(rb"FLV\x01.\0\0\0\x09"),
    "amr": Container(rb"#!AMR(-WB)?\n"),
    "au": Container(rb"\.snd\0\0.{6}\0\0\0"),
    "sphere": Container(rb"NIST_1A\n"),
}
_SIGNATURES = {kind: re.compile(b"(?s)" + one.signature) for kind, one in _CONTAINERS.items()}


class Part:
    """One of the files that were joined into a file, or else all of it, as a file of its own.

    Its end is searched for as it is read, so that the start of a long file costs little.

    Attributes
    ----------
    head : bytes
        Its first bytes.
    kind : str or None
        Its container, if the signature is a known one.
    stated : dict
        The ``n_bytes`` and ``n_frames`` that its header states, if any.
    """

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._position = file, start, 0
        self._next = self.size = end - start
        self.head = self.peek(0, _HEAD_BYTES)
        self.kind = next(
            (k for k, pattern in _SIGNATURES.items() if pattern.match(self.head)), None
        )
        self._container = _CONTAINERS[self.kind] if self.kind else Container(b"")
        self._searched = _SHORTEST_PART if self.kind else self.size
        self.stated: dict[str, int] = {}
        pattern = self._container.sizes
        if pattern and (found := re.search(pattern, self.head, re.DOTALL)):
            sizes = {key: self._number(value) for key, value in found.groupdict().items()}
            self.stated = {} if _is_placeholder(sizes["n_bytes"]) else sizes

    def rewound(self) -> Self:
        """Return another reader of the same bytes, at their start."""
        self.search(_SEARCH_BYTES)
        reader = copy.copy(self)
        reader.seek(0)
        return reader

    def read(self, n_bytes: int) -> bytes:
        """Read on, up to where the next part starts."""
        if self._position <= self._searched:
            self.search(self._position + n_bytes)
        data = self.peek(self._position, min(n_bytes, self.size - self._position))
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move, and return the new position or -1."""
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        """Return the position."""
        return self._position

    def peek(self, offset: int, n_bytes: int) -> bytes:
        """Read from anywhere, without moving."""
        if n_bytes <= 0 or offset >= self._next:
            return b""
        self._file.seek(self._start + offset)
        return self._file.read(min(n_bytes, self._next - offset))

    def search(self, up_to: float) -> int:
        """Look this far for the next part, and return where it starts, or else the file's end."""
        boundary = self._container.boundary or self._container.signature
        while self._searched < min(up_to, self._next):
            block = self.peek(self._searched, _SEARCH_BYTES + _LONGEST_SIGNATURE)
            if found := re.search(boundary, block, re.DOTALL):
                self._next = self._searched + found.start()
                self.size = min(self.size, self._next)
            self._searched += _SEARCH_BYTES
        return self._next

    def skip_tags(self, offset: int) -> int:
        """Return the offset after any tags and padding that start at this one."""
        while found := _TAG_OR_PADDING.match(self.peek(offset, _HEAD_BYTES)):
            header = found[0]
            if found[1]:  # ID3 sizes have 7 bits to a byte, and leave out header and footer
                offset += sum(byte << 7 * n for n, byte in enumerate(header[:5:-1]))
                offset += 20 if header[5] == 0x10 else 10
            elif found[2]:
                offset += 32 + int.from_bytes(header[12:16], "little")
            else:
                offset += len(header)
        return offset

    def count_unexplained(self, offset: int) -> int:
        """Return how many bytes from here to the next part are more than tags and padding."""
        offset = self.skip_tags(offset)
        n_bytes = self.search(offset + 2 * _STRAY_BYTES) - offset
        return n_bytes if n_bytes > _STRAY_BYTES else 0

    def check(self, name: str) -> None:
        """Refuse a part whose size is at odds with its header."""
        if self._container.chunks:
            self._check_chunks(name, self._container.chunks)
        # The tags before an MP3 file are sometimes counted into its size.
        is_short = self.stated.get("n_bytes", 0) > self._start + self.size + _SIZE_ERROR_BYTES
        if is_short or (self.kind == "ogg" and self._ends_inside_an_ogg_page()):
            raise truncated(name)

    def _check_chunks(self, name: str, layout: Chunks) -> None:
        offset, header_bytes = layout.first, layout.name_bytes + layout.size_bytes
        has_samples = False
        for _ in range(_MAX_CHUNKS):
            header = self.peek(offset, header_bytes)
            size = self._number(header[layout.name_bytes :])
            end = offset + size + (0 if layout.size_counts_header else header_bytes)
            if len(header) < header_bytes:
                break
            if has_samples and (end > self.size or not re.match(rb"[ -~]{4}", header)):
                break
            if not has_samples and header.startswith((b"data", b"SSND")):
                if end <= offset + header_bytes + 8 or _is_placeholder(size):
                    return  # the samples run to the end
                if end > self.size + _SIZE_ERROR_BYTES:
                    raise truncated(name)
                has_samples, self._searched = True, end
            offset = end + -end % layout.alignment
        if has_samples and self.count_unexplained(offset):
            raise ValueError(
                f"{name} holds more than its header says, as when a recorder is cut off. "
                "Repair the header in an audio editor, or leave it out."
            )
        if has_samples:
            self.size = min(self.size, offset)

    def _ends_inside_an_ogg_page(self) -> bool:
        tail = self.peek(max(0, self.size - 2**16), 2**16)  # no page is longer
        if (start := tail.rfind(b"OggS\0")) < 0:
            return False
        page = tail[start:]
        if len(page) < 27:
            return True
        n_segments, ends_the_stream = page[26], page[5] & 4
        size = 27 + n_segments + sum(page[27 : 27 + n_segments])
        return len(page) < size or (
            not ends_the_stream and self.skip_tags(self.size - len(page) + size) < self.size
        )

    def _number(self, data: bytes) -> int:
        return int.from_bytes(data, self._container.byte_order)


def split(name: str, file: BinaryIO) -> Iterator[Part]:
    """Yield the checked parts of a file. Each must be read before the next is asked for."""
    size = file.seek(0, os.SEEK_END)
    part = whole = Part(file, 0, size)
    if start := whole.skip_tags(0):
        part = Part(file, start, size)
    while True:
        part.check(name)
        yield part
        start = whole.skip_tags(start + part.search(size))
        part = Part(file, start, size)
        if not part.kind and part.size <= _STRAY_BYTES:
            return


def truncated(name: str) -> ValueError:
    """Return the error for a file that is cut short."""
    return ValueError(f"{name} is truncated: it ends before its header says. Get a whole copy.")


def _is_placeholder(size: int) -> bool:
    """Tell the huge round size that a program states when it streams and cannot know one."""
    distance = min(min(size % unit, -size % unit) for unit in (10**8, 2**24))
    return not size or size > 2**48 or (size > 9 * 10**7 and distance <= 2**16)
