"""Work on many clips in order, in worker processes when the job repays starting them."""

import multiprocessing
import os
import pickle
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future
from contextlib import suppress
from functools import cache
from itertools import accumulate, repeat
from typing import Any, TypeVar

import cloudpickle

from iwax._utils import batch_by_size
from iwax.audio.clips import Clip

Result = TypeVar("Result")

# Starting the workers takes about as long as decoding this much FLAC.
_MIN_BYTES = 16 * 2**20
_BYTES_PER_TASK = 2**20
_MAX_WORKERS = 16
_IDLE_SECONDS = 20


def offload(
    work: Callable[[Clip], Result | None], clips: Sequence[Clip], cost_of: Callable[[Clip], int]
) -> Iterator[Result | None]:
    """Yield the workers' result for each clip, or None where the caller must do the work itself.

    That is so for a small job, for a clip of no cost, for work that cannot be pickled, and for
    work that fails, whose error the caller then meets in its turn. Only a few results are held.
    """
    is_large = any(total >= _MIN_BYTES for total in accumulate(map(cost_of, clips)))
    n_workers = _count_workers() if is_large and len(clips) > 1 else 0
    pickled = _pickle(work) if n_workers >= 2 else None
    if pickled is None:
        yield from repeat(None, len(clips))
        return

    pool = _pool(n_workers, os.getpid())
    pending: deque[Future[list[Result | None]]] = deque()
    costed = ((clip, cost_of(clip)) for clip in clips)
    try:
        for batch in batch_by_size(costed, lambda pair: pair[1], _BYTES_PER_TASK):
            task = [clip if cost else None for clip, cost in batch]
            pending.append(pool.submit(_run_task, pickled, task, os.getcwd()))  # noqa: PTH109
            if len(pending) > 2 * n_workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenExecutor:
        _pool.cache_clear()
        raise


def _pickle(work: object) -> bytes | None:
    with suppress(Exception):  # a user's function may hold anything, such as a lock
        return bytes(cloudpickle.dumps(work))
    return None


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

    return ProcessPoolExecutor(
        n_workers,
        timeout=_IDLE_SECONDS,
        env={"OPENBLAS_NUM_THREADS": "1"},
        # After Ctrl-C, we would wait for ever for the rest of a result that a worker had begun.
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )


def _run_task(pickled: bytes, clips: Sequence[Clip | None], folder: str) -> list[object]:
    results: list[object] = [None] * len(clips)
    with suppress(Exception):
        os.chdir(folder)  # an augmenter may hold relative paths
        work = pickle.loads(pickled)
        for place, clip in enumerate(clips):
            if clip is not None:
                results[place] = work(clip)
    return results
