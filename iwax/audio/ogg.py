"""Ogg's pages, whose headers tell what FFmpeg does not: that one is cut or lost."""

import struct
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

import av

Peek = Callable[[int, int], bytes]
"""Returns so many bytes from an offset."""

_HEADER = struct.Struct("<5xBqII4xB")
_LONGEST_PAGE_BYTES = 65_307


class Page(NamedTuple):
    """What a page's header says. The granule is the timestamp of its end, or -1."""

    start: int
    end: int
    serial: int
    number: int
    granule: int
    ends_the_stream: bool


def read_page(peek: Peek, start: int) -> Page:
    """Return the page at an offset."""
    header = peek(start, _HEADER.size + 255).ljust(_HEADER.size, b"\0")
    flags, granule, serial, number, n_segments = _HEADER.unpack_from(header)
    size = _HEADER.size + n_segments + sum(header[_HEADER.size :][:n_segments])
    return Page(start, start + size, serial, number, granule, bool(flags & 4))


def find_last_page(peek: Peek, size: int) -> Page:
    """Return the last page that starts before ``size``."""
    for end in range(size, 0, -_LONGEST_PAGE_BYTES):
        start = max(0, end - _LONGEST_PAGE_BYTES - _HEADER.size)
        if (found := peek(start, end - start).rfind(b"OggS\0")) >= 0:
            return read_page(peek, start + found)
    return read_page(peek, 0)


def retime(packets: Iterable[av.Packet], peek: Peek, delay: int) -> Iterator[av.Packet]:
    """Time each page that follows a lost one by its own end. FFmpeg lets it follow straight on."""
    number, longest = None, 0
    for position, run in groupby(packets, key=lambda packet: packet.pos):
        page, in_page = read_page(peek, position or 0), list(run)
        durations = [packet.duration or 0 for packet in in_page]
        longest = max([longest, *durations[:-1]])
        follows_a_loss = _lost_the_start(page, peek) if number is None else page.number > number + 1
        if follows_a_loss and page.granule > 0:
            # FFmpeg counts the gap into the last packet of a stream.
            length = sum(durations[:-1]) + min(durations[-1], longest or durations[-1])
            start = page.granule - delay - length
            for packet, pts in zip(in_page, accumulate(durations, initial=start), strict=False):
                packet.pts = pts
        number = page.number
        yield from in_page


def _lost_the_start(first_read: Page, peek: Peek) -> bool:
    """Tell whether more than headers, whose granule is 0, came before the first page of sound."""
    before = find_last_page(peek, first_read.start)
    is_same_track = before.serial == first_read.serial
    return is_same_track and (before.granule > 0 or before.number + 1 < first_read.number)
