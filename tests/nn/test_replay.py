"""The logic around CUDA graphs, with stand-ins for what needs a GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from unittest.mock import MagicMock

import pytest
import torch

from iwax.nn import replay
from iwax.nn.replay import Replayed


class FakeCuda:
    """Records the kernel of ``double``, and refuses two captures at once as CUDA does."""

    def __init__(self):
        self.current_graph, self.on_capture = threading.local(), lambda: None
        self.capturing = threading.Lock()
        self.n_captures = self.n_launches = 0

    @contextmanager
    def graph(self, graph, **options):
        self.n_captures += 1
        assert self.capturing.acquire(blocking=False), "Two captures overlap."
        self.current_graph.value = graph
        try:
            self.on_capture()
            yield
        finally:
            self.current_graph.value = None
            self.capturing.release()

    def double(self, batch):
        self.n_launches += 1
        if (graph := getattr(self.current_graph, "value", None)) is None:
            return 2 * batch
        output = torch.full_like(batch, torch.nan)
        graph.replay = lambda: torch.mul(batch, 2, out=output)
        return output

    def check(self, n_calls=6):
        double = Replayed(lambda batch: [self.double(batch)], torch.device("cuda", 0))
        results = [double(torch.tensor([float(number)]))[0] for number in range(n_calls)]
        assert torch.cat(results).tolist() == [*range(0, 2 * n_calls, 2)]


@pytest.fixture
def cuda(monkeypatch):
    fake = FakeCuda()
    monkeypatch.setattr(replay, "_CALLS_BEFORE_RECORDING", 1)
    monkeypatch.setattr(torch.cuda, "graph", fake.graph)
    for name in ("CUDAGraph", "Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)
    return fake


def test_a_recurring_shape_is_recorded_once(cuda):
    cuda.check()
    assert (cuda.n_captures, cuda.n_launches) == (1, 3)  # eagerly, to warm up, and to record


@pytest.mark.parametrize("error", [RuntimeError, torch.OutOfMemoryError])
def test_a_failed_capture_is_not_tried_again_and_the_results_stay_right(cuda, error):
    cuda.on_capture = MagicMock(side_effect=error)
    cuda.check()
    assert cuda.n_captures == 1


def test_two_networks_never_capture_at_once(cuda):
    barrier = threading.Barrier(2)

    def wait_for_the_other():
        with suppress(threading.BrokenBarrierError):
            barrier.wait(0.3)

    cuda.on_capture = wait_for_the_other
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(cuda.check, [6, 6]))
    assert cuda.n_captures == 2
