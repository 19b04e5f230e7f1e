"""What a file's bytes say and FFmpeg overlooks: where joined files meet, and whether one is cut."""

import copy
import os
import re
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple, Self

from iwax.audio.ogg import find_last_page

_HEAD_BYTES = 4096
_SEARCH_BYTES = 2**20
_LONGEST_SIGNATURE = 64
_SHORTEST_PART = 512  # each track of an Ogg file starts with the signature
_MAX_CHUNKS = 1000
_SIZE_ERROR_BYTES = 64  # some programs count the header into a size
_STRAY_BYTES = 4096  # unexplained bytes that may follow the audio

_ID3 = rb"ID3[\x02-\x04]\0[\0\x10\x40\x80][\0-\x07][\0-\x7f]{3}"
_APE = rb"APETAGEX\xd0\x07\0\0.{11}[\xa0\xe0]"
_TAG_OR_PADDING = re.compile(rb"(?s)(%b)|(%b)|TAG.{125}|\0{8,}|\xff{8,}| {8,}" % (_ID3, _APE))
_TAG_CHUNK = re.compile(rb"(?is).?(LIST|id3 )")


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
    repeats_signature: bool = False
    """Whether each frame has the signature, so that it does not mark a joined file."""
    ends_at_a_tag: bool = False
    """Whether a tag cannot be part of it, and so marks its end."""


_XING = rb"\A.{13,38}(Xing|Info)\0\0\0[\x03\x07\x0b\x0f](?P<n_frames>.{4})(?P<n_bytes>.{4})"
_CONTAINERS = {
    "wav": Container(rb"RIFF.{4}WAVE", "little", Chunks(12, 4, 4, 2)),
    "flac": Container(rb"fLaC[\0\x80]\0\0\x22"),
    "aac": Container(rb"\xff[\xf0\xf1\xf8\xf9]", repeats_signature=True, ends_at_a_tag=True),
    "mp3": Container(rb"\xff[\xe2-\xfd]", sizes=_XING, repeats_signature=True, ends_at_a_tag=True),
    "ogg": Container(rb"OggS\0\x02\0{8}", ends_at_a_tag=True),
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
    "tta": Container(rb"TTA1\x01\0.\0"),
    "wavpack": Container(rb"wvpk.{5}\x04.{6}\0{4}.{5}[\x08-\x0f\x18-\x1f]"),  # a first block
    "voc": Container(rb"Creative Voice File"),
    "amr": Container(rb"#!AMR(-WB)?\n", ends_at_a_tag=True),
    "au": Container(rb"\.snd\0\0.{6}\0\0\0", ends_at_a_tag=True),
    "sphere": Container(rb"NIST_1A\n", ends_at_a_tag=True),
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
    has_all_chunks : bool
        Whether :meth:`check` found a chunk of samples, and found it whole.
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
        self.has_all_chunks = False
        if self._container.ends_at_a_tag and self.peek(max(0, self.size - 128), 3) == b"TAG":
            self.size -= 128  # an ID3v1 tag, whose mark is too short to search for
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
        boundaries = [] if self._container.repeats_signature else [self._container.signature]
        boundaries += [_ID3, _APE] if self._container.ends_at_a_tag else []
        while self._searched < min(up_to, self._next):
            block = self.peek(self._searched, _SEARCH_BYTES + _LONGEST_SIGNATURE)
            for boundary in boundaries:
                if found := re.search(boundary, block, re.DOTALL):
                    self._next = min(self._next, self._searched + found.start())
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

    def holds_more(self, offset: int, n_bytes: int = 0) -> bool:
        """Tell whether over ``n_bytes`` follow an offset, besides tags, padding and strays."""
        start = self.skip_tags(offset) + max(n_bytes, _STRAY_BYTES)
        while start < self.search(start + _SEARCH_BYTES):
            if self.peek(start, min(_SEARCH_BYTES, self.size - start)).strip(b"\0\xff "):
                return True
            start += _SEARCH_BYTES
        return False

    def check(self, name: str) -> None:
        """Refuse a part whose size is at odds with its header."""
        if self._container.chunks:
            self._check_chunks(name, self._container.chunks)
        if self.kind == "ogg":
            self._check_last_ogg_page(name)
        # The tags before an MP3 file are sometimes counted into its size.
        if self.stated.get("n_bytes", 0) > self._start + self.size + _SIZE_ERROR_BYTES:
            raise truncated(name)
        if self.kind == "asf" and self.stated:  # at any other size, FFmpeg guesses its duration
            self.size = min(self.size, self.stated["n_bytes"])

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
        if not has_samples:
            return
        # A chunk of tags may be cut, or may lack the byte that should align it.
        if not _TAG_CHUNK.match(self.peek(offset - 1, 5)) and self.holds_more(offset):
            raise ValueError(
                f"{name} holds more than its header says, as when a recorder is cut off. "
                "Repair the header in an audio editor, or leave it out."
            )
        self.size, self.has_all_chunks = min(self.size, offset), True

    def _check_last_ogg_page(self, name: str) -> None:
        self.search(_SEARCH_BYTES)
        page = find_last_page(self.peek, self.size)
        # Zeros after a page that is not the last are room that a download did not fill.
        is_unfilled = not page.ends_the_stream and self.peek(page.end, 256) == bytes(256)
        if page.end > self.size or is_unfilled:
            raise truncated(name)
        self.size = page.end

    def _number(self, data: bytes) -> int:
        return int.from_bytes(data, self._container.byte_order)


def split(name: str, file: BinaryIO) -> Iterator[Part]:
    """Yield the checked parts of a file. Each must be read before the next is asked for."""
    size = file.seek(0, os.SEEK_END)
    whole = Part(file, 0, size)
    start = whole.skip_tags(0)
    part = Part(file, start, size) if start else copy.copy(whole)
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
    # Such sizes lie near a multiple of 10**8 or 2**24, as 0x7FFFFFFF does.
    distance = min(min(size % unit, -size % unit) for unit in (10**8, 2**24))
    return not size or size > 2**48 or (size > 9 * 10**7 and distance <= 2**16)
