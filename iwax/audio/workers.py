"""Decode many files in order, in worker processes when the job repays starting them."""

import multiprocessing
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

import numpy as np

from iwax.audio.decode import file_size, load_audio

# Starting a worker costs about as much as decoding this much FLAC.
_BYTES_PER_WORKER = 32 * 2**20
_BYTES_PER_TASK = 2**20
_MAX_WORKERS = 16


def decode_files(paths: Sequence[str], max_samples: int | None) -> Iterator[np.ndarray]:
    """Yield each file's waveform, cut to ``max_samples``, holding only a few at a time."""
    # Imported here because the workers import this module and have no use for joblib.
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor

    sizes = [file_size(path) for path in paths]  # a missing file stops the job before it starts
    n_workers = min(sum(sizes) // _BYTES_PER_WORKER, len(paths), _MAX_WORKERS)
    if n_workers < 2 or cpu_count() < 2 or multiprocessing.current_process().daemon:
        yield from (load_audio(path)[:max_samples] for path in paths)
        return

    # Loky, unlike multiprocessing, does not run the user's script again in each worker.
    # joblib.Parallel would decode ahead of a slow reader without limit.
    n_workers = min(n_workers, cpu_count())
    pending: deque[Future[list[np.ndarray]]] = deque()
    with ProcessPoolExecutor(n_workers, env={"OPENBLAS_NUM_THREADS": "1"}) as pool:
        for task in _split_by_size(paths, sizes):
            pending.append(pool.submit(_decode_task, task, max_samples))
            if len(pending) > 2 * n_workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _split_by_size(paths: Sequence[str], sizes: list[int]) -> Iterator[Sequence[str]]:
    start = total = 0
    for stop, size in enumerate(sizes, start=1):
        total += size
        if total >= _BYTES_PER_TASK or stop == len(paths):
            yield paths[start:stop]
            start, total = stop, 0


def _decode_task(paths: Sequence[str], max_samples: int | None) -> list[np.ndarray]:
    return [load_audio(path)[:max_samples].copy() for path in paths]
