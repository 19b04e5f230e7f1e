"""Decode a track's packets to samples at their true times, with silence for what is lost."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer

from iwax.audio.containers import Part, truncated
from iwax.audio.waveform import MAX_HOURS, Block, check_limits

# FFmpeg times a bare row of frames by counting them, so a lost frame leaves no gap.
_BARE_FORMATS = {"aac", "ac3", "eac3", "loas", "mp3"}
_FRAME_START = re.compile(rb"\xff(?!\xff\xff)[\xe0-\xff]|\x0b\x77|\x77\x0b|\x56[\xe0-\xff]")
# In other formats, the duration that FFmpeg gives may be a guess.
_STATE_A_DURATION = {"ape", "au", "flac", "flv", "matroska", "mov", "nistsphere", "rm", "tta", "wv"}
_START_AT_ZERO = {"flac", "matroska", "ogg"}

_SILENCE_FRAME_BYTES = 8
_LOWEST_BYTE_RATE = 500
_JITTER_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 10
_CODEC_PADDING_SECONDS = 0.15
_VIDEO_FRAME_SECONDS = 0.5
_SECONDS_BEFORE_MEASURING = 120


class _Survey(NamedTuple):
    """The totals of a track's packets. Junk is what lies between the frames of a bare format."""

    seconds: float
    n_bytes: int
    n_junk_bytes: int


class Timeline:
    """One pass over an audio track.

    Parameters
    ----------
    name : str
        What errors call the file.
    part : Part
        Its bytes.
    stream : AudioStream
        The track, in its open container.
    reopen : callable
        Opens the container a second time.
    """

    def __init__(
        self,
        name: str,
        part: Part,
        stream: av.AudioStream,
        reopen: Callable[[], AbstractContextManager[InputContainer]],
    ) -> None:
        self.name, self.part, self.stream, self.reopen = name, part, stream, reopen
        self.media: InputContainer = stream.container  # type: ignore[assignment]
        self.format = self.media.format.name.partition(",")[0]
        self.tick = float(stream.time_base or 0)
        self.rate, self.n_channels = stream.sample_rate, stream.layout.nb_channels
        self.promised = self._promised_seconds()
        self.origin: float | None = None  # the timestamp of the first sample
        self.seconds = self.lost = self.reached = (
            0.0  # yielded, of that lost, and the latest packet
        )
        self.read_to = 0  # the byte after the last packet that decoded
        self.n_junk_bytes, self.has_failed = 0, False  # since that packet

    def __iter__(self) -> Iterator[Block]:
        check_limits(self.name, self.rate, self.n_channels, self.promised)
        is_measured = False
        for packet in self._packets():
            yield from self._decode(packet)
            if not is_measured and self.seconds > self.promised + _SECONDS_BEFORE_MEASURING:
                check_limits(self.name, self.rate, self.n_channels, self._survey.seconds)
                is_measured = True
        yield from self._decode(None)
        yield from self._finish()

    def _packets(self) -> Iterator[av.Packet]:
        """Yield the track's packets, and note how far any track that the duration covers gets."""
        index, is_own_duration = self.stream.index, bool(self.stream.duration)
        try:
            for packet in self.media.demux():
                is_own = packet.stream_index == index
                if packet.pts is not None and (is_own or not is_own_duration):
                    tick = self.tick if is_own else float(packet.time_base or 0)
                    length = 0 if packet.is_corrupt else packet.duration or 0
                    self.reached = max(self.reached, (packet.pts + length) * tick)
                if is_own and packet.size:  # an empty packet would end the decoder
                    yield packet
        except IndexError:  # PyAV's, at the end of a file in which a track appeared late
            return
        except av.FFmpegError:
            if not self.promised and self.part.count_unexplained(self.read_to):
                raise

    def _decode(self, packet: av.Packet | None) -> Iterator[Block]:
        if packet is not None and self._is_junk(packet):
            self.n_junk_bytes += packet.size
            self._fail(packet)
            if self.origin is not None:  # its bytes will tell how long it lasted
                self.origin += (packet.duration or 0) * self.tick
            return
        try:
            frames = self.stream.codec_context.decode(packet)
        except av.FFmpegError:
            if packet is not None:
                self._fail(packet)
                if packet.size <= _SILENCE_FRAME_BYTES and self.format != "flac":
                    yield from self._silence((packet.duration or 0) * self.tick)
            return
        position = self.read_to if packet is None or packet.pos is None else packet.pos
        for frame in frames:
            samples = _frame_samples(frame)
            self.rate, self.n_channels = frame.sample_rate, len(samples)
            if frame.pts is not None:
                yield from self._catch_up(frame.pts * self.tick, position - self.read_to)
            self.seconds += frame.samples / self.rate
            self.n_junk_bytes, self.has_failed = 0, False
            yield self.rate, samples
        if frames and packet is not None:
            self.read_to = position + packet.size

    def _fail(self, packet: av.Packet) -> None:
        self.has_failed = True
        if self.origin is None and packet.pts is not None:
            self.origin = packet.pts * self.tick

    def _catch_up(self, timestamp: float, n_skipped_bytes: int) -> Iterator[Block]:
        """Yield the silence that puts the next frame at its timestamp."""
        if self.origin is None:
            lost_its_start = (
                self.format in _START_AT_ZERO
                and len(self.media.streams) == 1
                and _CODEC_PADDING_SECONDS < timestamp < _LONGEST_PAUSE_SECONDS
                and n_skipped_bytes > 4 * _LOWEST_BYTE_RATE * timestamp
            )
            self.origin = 0 if lost_its_start or self._is_exact(timestamp) else timestamp
        if self.n_junk_bytes:
            junk_seconds = self.n_junk_bytes * self._seconds_per_junk_byte
            self.origin -= junk_seconds
            self.reached += junk_seconds
        gap = timestamp - self.origin - self.seconds
        if abs(gap) < (0.002 if self.has_failed or self.format == "flac" else _JITTER_SECONDS):
            return
        is_lost = n_skipped_bytes > _LOWEST_BYTE_RATE * gap
        room = self.promised - self.seconds if self.promised else _LONGEST_PAUSE_SECONDS
        if gap > 0 and (is_lost or gap < room):
            self.lost += gap if is_lost else 0
            yield from self._silence(gap)
        elif abs(gap) > _CODEC_PADDING_SECONDS:  # the clock was set, as where two streams meet
            self.origin += gap

    def _is_exact(self, timestamp: float) -> bool:
        return self.format == "flac" and timestamp < self.promised

    def _finish(self) -> Iterator[Block]:
        """Refuse a track that is cut short or mostly lost, and fill in a lost end."""
        reached = max(self.seconds, self.reached - self._start())
        if self.format == "flac":  # its header is exact
            reached, allowance = self.seconds, 1e-6
        elif len(self.media.streams) > 1 and self.format != "mov":
            allowance = _VIDEO_FRAME_SECONDS
        else:
            allowance = _CODEC_PADDING_SECONDS
        if self.promised - reached > allowance:
            raise truncated(self.name)
        lost_end = max(0, self.promised - self.seconds) if self.has_failed else 0
        is_mostly_unread = (
            not self.promised
            and len(self.media.streams) == 1
            and self.part.count_unexplained(self.read_to) > self.read_to
        )
        if is_mostly_unread or self.lost + lost_end > (self.seconds + lost_end) / 2:
            raise ValueError(
                f"{self.name} is damaged: most of it cannot be decoded. Replace it or leave it out."
            )
        yield from self._silence(lost_end)

    def _silence(self, seconds: float) -> Iterator[Block]:
        check_limits(self.name, self.rate, self.n_channels, self.seconds + seconds)
        n_samples = round(seconds * self.rate)
        self.seconds += n_samples / self.rate
        for start in range(0, n_samples, self.rate):
            shape = self.n_channels, min(self.rate, n_samples - start)
            yield self.rate, np.zeros(shape, np.float32)

    def _is_junk(self, packet: av.Packet) -> bool:
        return self.format in _BARE_FORMATS and not _FRAME_START.match(bytes(packet))

    def _start(self) -> float:
        return max(0, (self.media.start_time or 0) / av.time_base)

    def _promised_seconds(self) -> float:
        """Return the duration that the header states, or 0 if it states none."""
        if n_frames := self.part.stated.get("n_frames"):
            return n_frames * (1152 if self.rate >= 32_000 else 576) / max(1, self.rate)
        if self.format not in _STATE_A_DURATION and not (self.format == "avi" and self.part.stated):
            return 0
        if self.stream.duration:
            return self.stream.duration * self.tick
        duration = (self.media.duration or 0) / av.time_base
        # Where timestamps start late, some containers state the last one in its place.
        return duration - self._start() if duration > self._start() else duration

    @cached_property
    def _seconds_per_junk_byte(self) -> float:
        """Share out the time that the frames fall short of the header, or go by their bit rate."""
        seconds, n_bytes, n_junk_bytes = self._survey
        if self.promised >= seconds - 1e-6 and n_junk_bytes:
            return max(0, self.promised - seconds) / n_junk_bytes
        return seconds / max(1, n_bytes)

    @cached_property
    def _survey(self) -> _Survey:
        """Add up the packets as far as the limit, which is far quicker than decoding them."""
        seconds, n_bytes, n_junk_bytes, n_unconfirmed = 0.0, 0, 0, 0
        with self.reopen() as media:
            for packet in media.demux(media.streams[self.stream.index]):
                if self._is_junk(packet):
                    n_unconfirmed += packet.size  # at the end, it is padding
                    continue
                seconds += (packet.duration or 0) * self.tick
                n_bytes += packet.size
                n_junk_bytes, n_unconfirmed = n_junk_bytes + n_unconfirmed, 0
                if seconds > MAX_HOURS * 3600:
                    break
        return _Survey(seconds, n_bytes, n_junk_bytes)


def _frame_samples(frame: av.AudioFrame) -> np.ndarray:
    samples: np.ndarray = frame.to_ndarray()
    if samples.dtype == np.uint8:
        samples = (samples ^ 128).view(np.int8)
    return samples if frame.format.is_planar else samples.reshape(frame.samples, -1).T
