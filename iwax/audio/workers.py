"""Decode many files in order, in worker processes when the job repays starting them."""

import multiprocessing
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from iwax._utils import batch_by_size
from iwax.audio.decode import file_size, stream_audio
from iwax.audio.waveform import SAMPLE_RATE, join, scale_pcm, take

# Starting the workers takes about as long as decoding this much FLAC.
_MIN_BYTES = 16 * 2**20
_BYTES_PER_TASK = 2**20
_MAX_WORKERS = 16
_IDLE_SECONDS = 20
_SHORT_SAMPLES = 60 * SAMPLE_RATE  # a file up to this length is decoded, and so checked, whole


def decode_files(paths: Sequence[str], max_samples: int | None) -> Iterator[Iterable[np.ndarray]]:
    """Yield each file's waveform in pieces, cut to ``max_samples``, holding few at a time."""
    is_large = any(total >= _MIN_BYTES for total in accumulate(map(file_size, paths)))
    n_workers = _count_workers() if is_large and len(paths) > 1 else 0
    if n_workers < 2:
        _check_files(paths if is_large else ())
        yield from (_stream(path, max_samples) for path in paths)
        return
    for path, waveform in zip(paths, _decode_in_pool(paths, max_samples, n_workers), strict=True):
        yield _stream(path, max_samples) if waveform is None else [scale_pcm(waveform)]


def _stream(path: str, max_samples: int | None) -> Iterable[np.ndarray]:
    if max_samples is None:
        return stream_audio(path)
    head = list(take(stream_audio(path), max(max_samples, _SHORT_SAMPLES)))
    return take(head, max_samples)


def _decode_in_pool(
    paths: Sequence[str], max_samples: int | None, n_workers: int
) -> Iterator[np.ndarray | None]:
    pool = _pool(n_workers, os.getpid())
    pending: deque[Future[list[np.ndarray | None]]] = deque()
    try:
        checked = pool.submit(_check_files, paths)
        for task in batch_by_size(paths, file_size, _BYTES_PER_TASK):
            pending.append(pool.submit(_decode_task, task, max_samples))
            if checked.done():
                checked.result()
            if len(pending) > 2 * n_workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenExecutor:
        _pool.cache_clear()
        raise


def _check_files(paths: Sequence[str]) -> None:
    """Stop a job for a missing file at its start, and not when the file's turn comes."""
    for path in paths:
        file_size(path)


def _count_workers() -> int:
    from joblib import cpu_count  # the workers import this module, and have no use for joblib

    n_cores = 0 if multiprocessing.current_process().daemon else cpu_count()
    return min(n_cores - n_cores // 8, _MAX_WORKERS)  # the rest feed the GPU


@cache
def _pool(n_workers: int, _process: int) -> Any:
    """Return this process's workers, which start at need and leave when idle."""
    # Loky, unlike multiprocessing, does not run the user's script again in each worker.
    # joblib.Parallel would decode ahead of a slow reader without limit.
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(n_workers, timeout=_IDLE_SECONDS, env={"OPENBLAS_NUM_THREADS": "1"})


def _decode_task(paths: Sequence[str], max_samples: int | None) -> list[np.ndarray | None]:
    """Return each waveform, or None for one that is too long to send whole."""
    heads = (join(list(take(_stream(path, max_samples), _SHORT_SAMPLES + 1))) for path in paths)
    return [_shrink(head) if len(head) <= _SHORT_SAMPLES else None for head in heads]


def _shrink(waveform: np.ndarray) -> np.ndarray:
    """Return 16-bit audio as such, which halves the traffic to the one reading process."""
    pcm = (waveform.clip(-1, 1) * 2**15).clip(max=2**15 - 1).astype(np.int16)
    return pcm if scale_pcm(pcm).tobytes() == waveform.tobytes() else waveform.copy()
