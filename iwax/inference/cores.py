"""Give each core a window of its own. Threads that share one window wait for each other."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_STARTING = threading.Lock()


def map_on_cores(
    work: Callable[[Item], Result], items: Iterator[Item], *, alone: bool = False
) -> Iterator[Result]:
    """Yield ``work(item)`` in order, on as many cores as torch has, holding two items for each.

    Items too few to fill more than half of the cores run one by one, each on all of them,
    unless every item must have one core ``alone``.
    """
    n_cores = torch.get_num_threads()
    if n_cores == 1:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        while len(group := list(islice(items, n_cores))) > (0 if alone else n_cores // 2):
            pending.extend(_threads(n_cores, os.getpid()).submit(work, item) for item in group)
            while len(pending) > n_cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:  # no work may outlive a read that failed or was abandoned
        wait([future for future in pending if not future.cancel()])
    yield from map(work, group)


@cache
def _threads(n_cores: int, _process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_cores, "iwax", initializer=_keep_to_one_core)


def _keep_to_one_core() -> None:
    """Limit this thread alone. The call also sets the count for new threads, so undo that part."""
    with _STARTING:
        undo = threading.Thread(target=torch.set_num_threads, args=[torch.get_num_threads()])
        torch.set_num_threads(1)
        undo.start()
        undo.join()
