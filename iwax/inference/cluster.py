"""Spread work over the workers that ``joblib.parallel_config`` names: loky, Dask or Ray."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from iwax._utils import read_ahead
from iwax.inference.parcels import pack, unpack

TASKS_PER_WORKER = 4
"""In each round. joblib runs ahead of a slow reader without limit, so work goes out in rounds."""

_MAX_BYTES_SENT_AT_ONCE = 2**32
_N_RESIDENTS = 2

_residents: dict[bytes, tuple[object, ...]] = {}  # what this process keeps, as a worker
_unpacking = threading.Lock()


def count_workers() -> int:
    """Return how many other processes joblib offers here, or 0 if there is no gain in them."""
    backend, n_jobs = get_active_backend()
    if getattr(backend, "uses_threads", False) or _is_dask_worker():
        return 0
    n_workers = effective_n_jobs(n_jobs or backend.default_n_jobs)
    return n_workers if n_workers > 1 else 0


def _is_dask_worker() -> bool:
    """Other backends give a worker threads for nested work. Dask offers the whole cluster again."""
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker() is not None
    return False


def map_on_workers(
    work: bytes, items: Iterator[Any], residents: Sequence[object], key: bytes
) -> Iterator[Any]:
    """Yield a packed function's result for each item, in order.

    It was packed without ``residents``: large objects that a worker receives once, and keeps
    under ``key`` for later jobs.
    """
    n_workers = count_workers()
    rounds = iter(lambda: list(islice(items, TASKS_PER_WORKER * n_workers)), [])
    parcel = cache(partial(pack, residents))
    is_dask = hasattr(get_active_backend()[0], "client")
    # loky and Ray put one array in shared memory, however many tasks refer to it.
    shared = None if is_dask else np.frombuffer(parcel(), np.uint8)
    with Parallel(n_workers, batch_size=1, pre_dispatch="all") as parallel:
        for some in read_ahead(rounds):
            tasks = [(key, work, item) for item in some]
            if is_dask:
                yield from _run_on_dask(parallel, tasks, parcel)
            else:
                yield from parallel(delayed(_work)(task, shared) for task in tasks)


def _run_on_dask(parallel: Parallel, tasks: list[tuple], parcel: Callable[[], bytes]) -> list[Any]:
    """Offer the tasks, and send the parcel with some of those that come back undone.

    Dask moves an array to one worker ahead of its task, and loses it if that worker dies. Bytes
    and tuples stay with the scheduler, which can run the task again, but go with every task.
    """
    results: list[Any] = [None] * len(tasks)
    n_parcels = 0
    while undone := [n for n, result in enumerate(results) if result is None]:
        calls = [
            delayed(_work)(tasks[n], parcel() if place < n_parcels else None)
            for place, n in enumerate(undone)
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            for n, result in zip(undone, parallel(calls), strict=True):
                results[n] = result
        if any(result is None for result in results):
            n_parcels = min(parallel.n_jobs, 1 + _MAX_BYTES_SENT_AT_ONCE // len(parcel()))
    return results


def _work(task: tuple[bytes, bytes, Any], parcel: Any) -> Any:
    """Return the result for one item, or None if this worker lacks the resident objects."""
    key, work, item = task
    with _unpacking:
        if key not in _residents and parcel is not None:
            if len(_residents) == _N_RESIDENTS:
                del _residents[next(iter(_residents))]
            _residents[key] = unpack(parcel)
        objects = _residents.get(key)
    return None if objects is None else unpack(work, objects)(item)
