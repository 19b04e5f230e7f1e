"""Replay small GPU jobs as CUDA graphs. Launching their kernels takes longer than running them."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_CALLS_BEFORE_RECORDING = 4
_MAX_BATCH_SIZE = 4
_CAPTURING = threading.Lock()  # torch allows one capture at a time in a process

_Shapes = tuple[torch.Size, ...]


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: list[Tensor]


class Replayed:
    """Wraps a function that only launches kernels, and records each small shape that recurs.

    A shape that cannot be recorded goes on running eagerly, with the same results.
    """

    def __init__(self, function: Callable[..., list[Tensor]], device: torch.device) -> None:
        self.function, self.device = function, device
        self._calls: Counter[_Shapes] = Counter()
        self._recordings: dict[_Shapes, _Recording | None] = {}
        self._lock = threading.Lock()  # a graph has one set of buffers
        self._last_use: torch.cuda.Event | None = None

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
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
            if shapes not in self._recordings:
                self._recordings[shapes] = self._record([batch.clone() for batch in inputs])
            if recording := self._recordings[shapes]:
                return self._replay(recording, inputs)
        return self.function(*inputs)

    def _record(self, buffers: list[Tensor]) -> _Recording | None:
        try:
            with _CAPTURING:
                graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
                stream.wait_stream(torch.cuda.current_stream())
                # This block also restores the current stream, which a failed capture does not.
                with torch.cuda.stream(stream):
                    self.function(*buffers)  # the libraries set up their workspaces for this stream
                    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                        outputs = self.function(*buffers)
        except RuntimeError:  # if the fault is the function's own, the eager call raises it again
            return None
        return _Recording(graph, buffers, outputs)

    def _replay(self, recording: _Recording, inputs: tuple[Tensor, ...]) -> list[Tensor]:
        stream = torch.cuda.current_stream()
        if self._last_use is not None:
            stream.wait_event(self._last_use)
        for buffer, batch in zip(recording.inputs, inputs, strict=True):
            buffer.copy_(batch)
        recording.graph.replay()
        outputs = [output.clone() for output in recording.outputs]
        self._last_use = stream.record_event()
        return outputs
