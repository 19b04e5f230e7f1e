"""Decode a track's packets to samples at their true times, with silence for what is lost."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import NamedTuple

import av
import numpy as np
from av.audio.plane import AudioPlane
from av.container import InputContainer

from iwax.audio import ogg
from iwax.audio.containers import Part, truncated
from iwax.audio.junk import JunkFinder
from iwax.audio.waveform import MAX_HOURS, Block, check_limits

# In other formats, the duration that FFmpeg gives may be a guess.
_STATE_A_DURATION = {"ape", "au", "flac", "flv", "matroska", "mov", "nistsphere", "rm", "tta", "wv"}
_START_AT_ZERO = {"flac", "matroska", "ogg"}

_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_SILENCE_FRAME_BYTES = 8
_MAX_RESYNCS = 10_000
_LOUDEST_MP3 = 8
_LOWEST_BYTE_RATE = 500
_JITTER_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 10
_CODEC_PADDING_SECONDS = 0.15
_VIDEO_FRAME_SECONDS = 0.5
_ASF_ERROR_SECONDS = 1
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
        self.junk_finder = JunkFinder(part, self.format, stream)
        self.is_float_mp3 = stream.codec_context.name == "mp3float"
        self.has_own_duration = bool(stream.duration) and self.format != "asf"
        self.promised = self._promised_seconds()
        self.origin: float | None = None  # the timestamp of the first sample
        self.seconds = 0.0  # yielded so far
        self.filled = self.lost = 0.0  # of those: silence for any gap, and for damage
        self.reached = 0.0  # the end of the latest packet, by its timestamp
        self.uncounted = 0.0  # what the timestamps lack, for junk
        self.read_to = 0  # the byte after the last packet that decoded
        self.n_junk_bytes, self.has_failed = 0, False  # since that packet

    def __iter__(self) -> Iterator[Block]:
        check_limits(self.name, self.rate, self.n_channels, self.promised)
        packets, is_measured = self._packets(), False
        if self.format == "ogg":
            packets = ogg.retime(packets, self.part.peek, self.stream.codec_context.delay)
        for packet in packets:
            yield from self._decode(packet)
            if not is_measured and self.seconds > self.promised + _SECONDS_BEFORE_MEASURING:
                check_limits(self.name, self.rate, self.n_channels, self._survey.seconds)
                is_measured = True
        yield from self._decode(None)
        yield from self._finish()

    def _packets(self) -> Iterator[av.Packet]:
        """Yield the track's packets, and note how far any track that the duration covers gets."""
        index = self.stream.index
        previous: dict[int, int] = {}
        for packet in self._demux():
            track, start = packet.stream_index, packet.pts
            if start is not None and (track == index or not self.has_own_duration):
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
                if not self.promised and self.part.holds_more(self.read_to):
                    raise
            return

    def _decode(self, packet: av.Packet | None) -> Iterator[Block]:
        if packet is not None:
            is_frame, n_junk_bytes = self.junk_finder(packet)
            self.n_junk_bytes += n_junk_bytes
            if not is_frame:
                self._fail(packet)
                self.uncounted -= (packet.duration or 0) * self.tick  # its bytes will tell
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
            if self.is_float_mp3 and np.abs(samples).max() > _LOUDEST_MP3:
                samples = np.zeros_like(samples)  # no checksum has kept the damage out
                self.lost += frame.samples / frame.sample_rate
            self.rate, self.n_channels = frame.sample_rate, len(samples)
            if frame.pts is not None:
                yield from self._catch_up(
                    frame.pts * self.tick, max(position - self.read_to, self.n_junk_bytes)
                )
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
            self.uncounted += self.n_junk_bytes * self._seconds_per_junk_byte
        gap = timestamp + self.uncounted - self.origin - self.seconds
        if abs(gap) < (0.002 if self.has_failed or self.format == "flac" else _JITTER_SECONDS):
            return
        is_lost = n_skipped_bytes > _LOWEST_BYTE_RATE * gap
        room = self.promised - self.seconds if self.promised else _LONGEST_PAUSE_SECONDS
        if gap > 0 and (is_lost or gap < room):
            self.lost += gap if is_lost else 0
            self.filled += gap
            yield from self._silence(gap)
        elif abs(gap) <= _CODEC_PADDING_SECONDS:
            return
        elif not self.promised:  # the clock was set, as where two streams meet
            self.origin += gap
        elif 0 < -gap < self.filled + _CODEC_PADDING_SECONDS:
            raise self._damaged("its timestamps jump ahead and back")

    def _is_exact(self, timestamp: float) -> bool:
        return self.format == "flac" and timestamp < self.promised

    def _finish(self) -> Iterator[Block]:
        """Refuse a track that is cut short or mostly lost, and fill in a lost end."""
        start = 0 if self.format == "mp3" else self._start()  # its header counts the codec's delay
        reached = max(self.seconds, self.reached + self.uncounted - start)
        if self.format == "flac":  # its header is exact
            reached, allowance = self.seconds, 1e-6
        elif self.format == "asf":
            allowance = _ASF_ERROR_SECONDS
        elif len(self.media.streams) > 1 and self.format != "mov":
            allowance = _VIDEO_FRAME_SECONDS
        else:
            allowance = _CODEC_PADDING_SECONDS
        if self.promised - reached > allowance:
            is_damaged = len(self.media.streams) == 1 and self.part.holds_more(self.read_to)
            raise self._damaged("its end cannot be decoded") if is_damaged else truncated(self.name)
        lost_end = self._lost_end()
        is_mostly_unread = (
            not self.promised
            and len(self.media.streams) == 1
            and self.part.holds_more(self.read_to, self.read_to)
        )
        if is_mostly_unread or self.lost + lost_end > (self.seconds + lost_end) / 2:
            raise self._damaged("most of it cannot be decoded")
        yield from self._silence(lost_end)

    def _lost_end(self) -> float:
        """Return the seconds at the end that are in the file, but did not decode."""
        is_only_track = len(self.media.streams) == 1
        missing = self.promised - self.seconds
        if not self.has_failed and not (is_only_track and missing > self.seconds):
            missing = 0
        if self.format == "ogg" and is_only_track:
            self.part.search(np.inf)
            last_page = ogg.find_last_page(self.part.peek, self.part.size)
            if last_page.start >= self.read_to and self.origin is not None:
                missing = last_page.granule * self.tick - self.origin - self.seconds
        return missing if missing > 2 * _CODEC_PADDING_SECONDS else 0

    def _damaged(self, problem: str) -> ValueError:
        return ValueError(f"{self.name} is damaged: {problem}. Replace it or leave it out.")

    def _silence(self, seconds: float) -> Iterator[Block]:
        check_limits(self.name, self.rate, self.n_channels, self.seconds + seconds)
        n_samples = round(seconds * self.rate)
        self.seconds += n_samples / self.rate
        for start in range(0, n_samples, self.rate):
            shape = self.n_channels, min(self.rate, n_samples - start)
            yield self.rate, np.zeros(shape, np.float32)

    def _start(self) -> float:
        return max(0, (self.media.start_time or 0) / av.time_base)

    def _promised_seconds(self) -> float:
        """Return the duration that the header states, or 0 if it states none."""
        if n_frames := self.part.stated.get("n_frames"):
            return n_frames * (1152 if self.rate >= 32_000 else 576) / max(1, self.rate)
        is_finished = self.format in {"asf", "avi"} and self.part.stated
        if self.format not in _STATE_A_DURATION and not is_finished:
            return 0
        if self.stream.duration and self.format in {"flv", "matroska"}:
            return 0  # they state none for a track, so this is a guess
        if self.has_own_duration:
            return (self.stream.duration or 0) * self.tick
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
        planes = (AudioPlane(frame, channel) for channel in range(n_channels))
        samples = np.array([np.frombuffer(plane, dtype, n_samples) for plane in planes])
    else:
        interleaved = np.frombuffer(AudioPlane(frame, 0), dtype, n_samples * n_channels)
        samples = interleaved.reshape(n_samples, n_channels).T
    return (samples ^ 128).view(np.int8) if dtype == "u1" else samples
