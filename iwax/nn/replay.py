"""Replay small GPU jobs as CUDA graphs. Launching their kernels takes longer than running them."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_CALLS_BEFORE_RECORDING = 4
_MAX_BATCH_SIZE = 4


class Replayed:
    """Wraps a function that only launches kernels, and records each small shape that recurs."""

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self.function, self.device = function, device
        self._calls: Counter[Any] = Counter()
        self._graphs: dict[Any, Any] = {}
        self._lock = threading.Lock()  # a graph has one set of buffers
        self._last_use: Any = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Return what the function does."""
        if self.device.type != "cuda" or any(len(batch) > _MAX_BATCH_SIZE for batch in inputs):
            return self.function(*inputs)
        shapes = tuple(batch.shape for batch in inputs)
        self._calls[shapes] += 1
        if self._calls[shapes] <= _CALLS_BEFORE_RECORDING:
            return self.function(*inputs)
        with (
            self._lock,
            torch.cuda.device(self.device),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            if shapes not in self._graphs:
                self._graphs[shapes] = self._record([batch.clone() for batch in inputs])
            graph, buffers, output = self._graphs[shapes]
            stream = torch.cuda.current_stream()
            if self._last_use is not None:
                stream.wait_event(self._last_use)
            for buffer, batch in zip(buffers, inputs, strict=True):
                buffer.copy_(batch)
            graph.replay()
            output, self._last_use = output.clone(), stream.record_event()
        return output

    def _record(self, buffers: list[Tensor]) -> tuple[Any, list[Tensor], Tensor]:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self.function(*buffers)  # the libraries set up their workspaces for this stream
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = self.function(*buffers)
        return graph, buffers, output
