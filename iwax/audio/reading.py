"""Read or check many clips, with as much as pays done in the workers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from iwax._utils import progress
from iwax.audio.alteration import Alteration
from iwax.audio.clips import Clip
from iwax.audio.decode import check_file, file_size
from iwax.audio.waveform import SAMPLE_RATE, first_samples, gather, scale_pcm, stream_blocks
from iwax.audio.workers import offload

_SHORT_SAMPLES = 60 * SAMPLE_RATE  # a clip up to this length is read, and so checked, whole
_LARGEST_SENT = 2**23  # bytes or samples that are worth copying to a worker
_MAX_NAMED = 100
# Costs are in bytes of FLAC that take as long to decode.
_CHECK_COST = 1_000
_ALTERING_FACTOR = 4


@dataclass(frozen=True)
class Reader:
    """How clips become mono 16 kHz samples."""

    channel: int | None = None
    alterations: tuple[Alteration, ...] = ()

    def recipe(self) -> bytes:
        """Return all that decides the samples besides the clip, which is nothing by default."""
        channel = b"" if self.channel is None else b"channel %d" % self.channel
        return channel + b"".join(alteration.recipe for alteration in self.alterations)

    def stream(self, clip: Clip) -> Iterator[np.ndarray]:
        """Yield a clip in pieces."""
        pieces = stream_blocks(clip.name, clip.blocks(), self.channel)
        for alteration in self.alterations:
            pieces = alteration(clip.name, pieces)
        return pieces

    def streams(
        self, clips: Sequence[Clip], max_samples: int | None
    ) -> Iterator[Iterable[np.ndarray]]:
        """Yield the pieces of each clip, cut to ``max_samples``, holding few clips at a time."""
        waveforms = offload(
            partial(self._read_if_short, max_samples=max_samples), clips, self._cost
        )
        for clip, waveform in zip(clips, waveforms, strict=True):
            yield self._cut(clip, max_samples) if waveform is None else [scale_pcm(waveform)]

    def find_problems(self, clips: Sequence[Clip]) -> list[str]:
        """Return the message of the error that reading each clip raises, or else ``""``."""
        errors = _find_errors(self._read_through, clips, self._cost)
        return ["" if error is None else str(error) for error in errors]

    def _cut(self, clip: Clip, max_samples: int | None) -> Iterable[np.ndarray]:
        if max_samples is None:
            return self.stream(clip)
        head = list(first_samples(self.stream(clip), max(max_samples, _SHORT_SAMPLES + 1)))
        return first_samples(head, max_samples)

    def _read_if_short(self, clip: Clip, max_samples: int | None) -> np.ndarray | None:
        """Return a waveform for a worker to send, or None if it is too long to hold whole."""
        head = gather(first_samples(self._cut(clip, max_samples), _SHORT_SAMPLES + 1))
        return _as_pcm_if_exact(head) if len(head) <= _SHORT_SAMPLES else None

    def _read_through(self, clip: Clip) -> None:
        deque(self.stream(clip), maxlen=0)

    def _cost(self, clip: Clip) -> int:
        """Return the work that a worker can take over, or 0 to keep the clip from them."""
        if clip.is_file:
            size = file_size(clip.source)
        elif self.alterations and isinstance(clip.source, np.ndarray):
            size = clip.source.size  # a sample takes about a byte of FLAC
        else:
            return 0
        if size > _LARGEST_SENT and not isinstance(clip.source, str):
            return 0
        return size * _ALTERING_FACTOR if self.alterations else size


def check_files(clips: Sequence[Clip]) -> None:
    """Raise one error that names every file that is bad by its size or its first bytes."""
    files = [clip for clip in clips if clip.is_file]
    found = _find_errors(_check, files, lambda clip: _CHECK_COST * isinstance(clip.source, str))
    errors = list({str(error): error for error in found if error is not None}.values())
    if len(errors) == 1:
        raise errors[0]
    if errors:
        lines = [f"{len(errors):,} files cannot be read:", *map(str, errors[:_MAX_NAMED])]
        if len(errors) > _MAX_NAMED:
            lines.append(f"... and {len(errors) - _MAX_NAMED:,} more.")
        lines.append("iwax.Audio(clips).problems() marks every bad clip, so you can go on without.")
        are_missing = all(isinstance(error, FileNotFoundError) for error in errors)
        raise (FileNotFoundError if are_missing else ValueError)("\n".join(lines))


def _check(clip: Clip) -> None:
    check_file(clip.name, clip.source)


def _find_errors(
    read: Callable[[Clip], None], clips: Sequence[Clip], cost_of: Callable[[Clip], int]
) -> Iterator[Exception | None]:
    results = zip(clips, offload(partial(_errors_of, read), clips, cost_of), strict=True)
    for clip, errors in progress(results, "Checking", total=len(clips), unit="clip"):
        yield next(iter(_errors_of(read, clip) if errors is None else errors), None)


def _errors_of(read: Callable[[Clip], None], clip: Clip) -> list[Exception]:
    try:
        read(clip)
    except (OSError, ValueError) as error:
        return [error.with_traceback(None)]
    return []


def _as_pcm_if_exact(waveform: np.ndarray) -> np.ndarray:
    """Return 16-bit audio as such, which halves the traffic to the one reading process."""
    pcm = (waveform.clip(-1, 1) * 2**15).clip(max=2**15 - 1).astype(np.int16)
    return pcm if scale_pcm(pcm).tobytes() == waveform.tobytes() else waveform.copy()
