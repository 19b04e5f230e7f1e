"""Decode a track's packets to samples at their true times, with silence for what is lost."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from typing import Any, NamedTuple

import av
import numpy as np
from av.audio.plane import AudioPlane
from av.container import InputContainer

from iwax.audio import ogg
from iwax.audio.containers import Part, truncated
from iwax.audio.junk import JunkFinder
from iwax.audio.length import CODEC_PADDING_SECONDS, format_of, read_length
from iwax.audio.waveform import MAX_HOURS, Block, check_limits

_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_START_AT_ZERO = {"flac", "matroska", "ogg"}
_AMR_SILENCE_BYTES = 8  # frames this short stand for silence, and FFmpeg refuses them
_LOUDEST_MP3 = 8  # a frame above this is damage, which no checksum has kept out
_LOWEST_BYTE_RATE = 500  # a gap with fewer bytes a second is a pause, and not damage
_LONGEST_PAUSE_SECONDS = 10  # in a file of no stated length, a longer jump is a new clock
# Smaller gaps between timestamps are ignored: the second applies where they are exact.
_JITTER_SECONDS, _ROUNDING_SECONDS = 0.05, 0.002
_SECONDS_BEFORE_MEASURING = 120  # past the stated length, before the size limit is checked
_MAX_RESYNCS = 10_000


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
    media : InputContainer
        Its open container.
    stream : AudioStream
        The track.
    reopen : callable
        Opens the container a second time.
    """

    def __init__(
        self,
        name: str,
        part: Part,
        media: InputContainer,
        stream: av.AudioStream,
        reopen: Callable[[], AbstractContextManager[InputContainer]],
    ) -> None:
        self.name, self.part, self.media, self.stream = name, part, media, stream
        self.reopen = reopen
        self.format, self.codec = format_of(media), stream.codec_context.name
        self.is_only_track = len(media.streams) == 1
        self.tick = float(stream.time_base or 0)
        self.stated = read_length(part, media, stream)
        self.junk_finder = JunkFinder(part, self.format, stream)

        decoder = stream.codec_context
        self.rate, self.n_channels = decoder.sample_rate, decoder.layout.nb_channels
        self.origin: float | None = None  # the timestamp of the first sample
        self.seconds = 0.0  # yielded so far
        self.filled = self.lost = 0.0  # of those: silence for any gap, and for damage
        self.reached = 0.0  # the end of the latest packet, by its timestamp
        self.uncounted = 0.0  # what the timestamps lack, for junk
        self.read_to = 0  # the byte after the last packet that decoded
        self.n_junk_bytes, self.has_failed = 0, False  # since that packet
        self.error: av.FFmpegError | None = None  # the decoder's latest

    def __iter__(self) -> Iterator[Block]:
        check_limits(self.name, self.rate, self.n_channels, self.stated.seconds)
        packets, is_measured = self._packets(), False
        if self.format == "ogg":
            packets = ogg.retime(packets, self.part.peek, self.stream.codec_context.delay)
        for packet in packets:
            yield from self._decode(packet)
            if not is_measured and self.seconds > self.stated.seconds + _SECONDS_BEFORE_MEASURING:
                check_limits(self.name, self.rate, self.n_channels, self._survey.seconds)
                is_measured = True
        with suppress(av.FFmpegError):
            yield from self._place(self.stream.codec_context.decode(None), 0)
        yield from self._finish()

    def _packets(self) -> Iterator[av.Packet]:
        """Yield the track's packets, and note how far any track that the duration covers gets."""
        index = self.stream.index
        previous: dict[int, int] = {}
        for packet in self._demux():
            track, start = packet.stream_index, packet.pts
            if start is not None and (track == index or self.stated.covers_all_tracks):
                tick = self.tick if track == index else float(packet.time_base or 0)
                length = packet.duration or start - previous.get(track, start)
                end = start if packet.is_corrupt else start + length
                self.reached, previous[track] = max(self.reached, end * tick), start
            if track == index and packet.size:  # an empty packet would end the decoder
                yield packet

    def _demux(self) -> Iterator[av.Packet]:
        for _ in range(_MAX_RESYNCS):
            try:
                yield from self.media.demux()
            except BlockingIOError:  # a transport stream has stepped over junk, and can go on
                continue
            except IndexError:  # PyAV's, at the end of a file in which a track appeared late
                pass
            except av.FFmpegError:  # of no account after the last packet
                if not self.stated.seconds and self.part.holds_more(self.read_to):
                    raise
            return

    def _decode(self, packet: av.Packet) -> Iterator[Block]:
        is_frame, n_junk_bytes = self.junk_finder(packet)
        self.n_junk_bytes += n_junk_bytes
        position = self.read_to if packet.pos is None else packet.pos
        if not is_frame:
            self._fail(packet)
            self.uncounted -= (packet.duration or 0) * self.tick  # its bytes will tell
            return
        try:
            frames = self.stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            self._fail(packet)
            self.error = error
            if not self.codec.startswith("amr") or packet.size > _AMR_SILENCE_BYTES:
                return
            yield from self._silence((packet.duration or 0) * self.tick)
        else:
            if not frames:
                return
            yield from self._place(frames, max(position - self.read_to, self.n_junk_bytes))
        self.read_to, self.has_failed = position + packet.size, False

    def _place(self, frames: list[av.AudioFrame], n_skipped_bytes: int) -> Iterator[Block]:
        for frame in frames:
            samples = _frame_samples(frame)
            self.rate, self.n_channels = frame.sample_rate, len(samples)
            if self.codec == "mp3float" and np.abs(samples).max() > _LOUDEST_MP3:
                samples = np.zeros_like(samples)
                self.lost += frame.samples / self.rate
            if frame.pts is not None:
                yield from self._catch_up(frame.pts * self.tick, n_skipped_bytes)
            self.seconds += frame.samples / self.rate
            self.n_junk_bytes = 0
            yield self.rate, samples

    def _fail(self, packet: av.Packet) -> None:
        self.has_failed = True
        if self.origin is None and packet.pts is not None:
            self.origin = packet.pts * self.tick

    def _catch_up(self, timestamp: float, n_skipped_bytes: int) -> Iterator[Block]:
        """Yield the silence that puts the next frame at its timestamp."""
        if self.origin is None:
            self.origin = 0 if self._has_lost_its_start(timestamp, n_skipped_bytes) else timestamp
        if self.n_junk_bytes:
            self.uncounted += self.n_junk_bytes * self._seconds_per_junk_byte
        gap = timestamp + self.uncounted - self.origin - self.seconds
        is_exact = self.has_failed or self.format == "flac"
        if abs(gap) < (_ROUNDING_SECONDS if is_exact else _JITTER_SECONDS):
            return
        is_lost = n_skipped_bytes > _LOWEST_BYTE_RATE * gap
        room = self.stated.seconds - self.seconds if self.stated.seconds else _LONGEST_PAUSE_SECONDS
        if gap > 0 and (is_lost or gap < room):
            self.lost += gap if is_lost else 0
            self.filled += gap
            yield from self._silence(gap)
        elif abs(gap) <= CODEC_PADDING_SECONDS:
            return
        elif not self.stated.seconds:  # the clock was set, as where two streams meet
            self.origin += gap
        elif 0 < -gap < self.filled + CODEC_PADDING_SECONDS:
            raise self._damaged("its timestamps jump ahead and back")

    def _has_lost_its_start(self, first_timestamp: float, n_bytes_before: int) -> bool:
        """Tell a damaged start from timestamps that start late."""
        if self.format == "flac" and first_timestamp < self.stated.seconds:
            return True
        return (
            self.format in _START_AT_ZERO
            and self.is_only_track
            and CODEC_PADDING_SECONDS < first_timestamp < _LONGEST_PAUSE_SECONDS
            and n_bytes_before > 4 * _LOWEST_BYTE_RATE * first_timestamp  # more than the headers
        )

    def _finish(self) -> Iterator[Block]:
        """Refuse a track that is unsupported, cut short or mostly lost, and fill in a lost end."""
        if not self.read_to and isinstance(self.error, av.error.PatchWelcomeError):
            raise self.error
        reached = self.seconds
        if self.format != "flac":  # there, a cut last frame looks like a damaged one
            reached = max(reached, self.reached + self.uncounted - self.stated.start)
        if self.stated.seconds - reached > self.stated.allowance:
            is_damaged = self.is_only_track and self.part.holds_more(self.read_to)
            raise self._damaged("its end cannot be decoded") if is_damaged else truncated(self.name)
        lost_end = self._lost_end()
        is_mostly_unread = (
            not self.stated.seconds
            and self.is_only_track
            and self.part.holds_more(self.read_to, self.read_to)
        )
        if is_mostly_unread or self.lost + lost_end > (self.seconds + lost_end) / 2:
            raise self._damaged("most of it cannot be decoded")
        yield from self._silence(lost_end)

    def _lost_end(self) -> float:
        """Return the seconds at the end that are in the file, but did not decode."""
        missing = self.stated.seconds - self.seconds
        if not self.has_failed and not (self.is_only_track and missing > self.seconds):
            missing = 0
        if self.format == "ogg" and self.is_only_track:
            self.part.search(np.inf)
            last_page = ogg.find_last_page(self.part.peek, self.part.size)
            if last_page.start >= self.read_to and self.origin is not None:
                missing = last_page.granule * self.tick - self.origin - self.seconds
        return missing if missing > 2 * CODEC_PADDING_SECONDS else 0

    def _damaged(self, problem: str) -> ValueError:
        return ValueError(f"{self.name} is damaged: {problem}. Replace it or leave it out.")

    def _silence(self, seconds: float) -> Iterator[Block]:
        check_limits(self.name, self.rate, self.n_channels, self.seconds + seconds)
        n_samples = round(seconds * self.rate)
        self.seconds += n_samples / self.rate
        for start in range(0, n_samples, self.rate):
            shape = self.n_channels, min(self.rate, n_samples - start)
            yield self.rate, np.zeros(shape, np.float32)

    @cached_property
    def _seconds_per_junk_byte(self) -> float:
        """Share out the time that the frames fall short of the header, or go by their bit rate."""
        seconds, n_bytes, n_junk_bytes = self._survey
        if self.stated.seconds >= seconds - 1e-6 and n_junk_bytes:
            return max(0, self.stated.seconds - seconds) / n_junk_bytes
        return seconds / max(1, n_bytes)

    @cached_property
    def _survey(self) -> _Survey:
        """Add up the packets as far as the limit, which is far quicker than decoding them."""
        seconds, n_bytes, n_junk_bytes, n_unconfirmed = 0.0, 0, 0, 0
        junk_finder = JunkFinder(self.part, self.format, self.stream)
        with self.reopen() as media:
            for packet in media.demux(media.streams[self.stream.index]):
                is_frame, n_bytes_before = junk_finder(packet)
                n_unconfirmed += n_bytes_before  # at the end, it is padding
                if not is_frame:
                    continue
                seconds += (packet.duration or 0) * self.tick
                n_bytes += packet.size
                n_junk_bytes, n_unconfirmed = n_junk_bytes + n_unconfirmed, 0
                if seconds > MAX_HOURS * 3600:
                    break
        return _Survey(seconds, n_bytes, n_junk_bytes)


def _frame_samples(frame: av.AudioFrame) -> np.ndarray:
    """Return samples of shape (n_channels, n_samples), several times faster than ``to_ndarray``."""
    sample_format, n_samples, n_channels = frame.format, frame.samples, frame.layout.nb_channels
    dtype = _SAMPLE_TYPES[sample_format.name.removesuffix("p")]
    if sample_format.is_planar:
        planes: list[Any] = [AudioPlane(frame, channel) for channel in range(n_channels)]
        samples = np.array([np.frombuffer(plane, dtype, n_samples) for plane in planes])
    else:
        plane: Any = AudioPlane(frame, 0)
        interleaved = np.frombuffer(plane, dtype, n_samples * n_channels)
        samples = interleaved.reshape(n_samples, n_channels).T
    return (samples ^ 128).view(np.int8) if dtype == "u1" else samples
