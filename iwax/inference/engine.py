"""Run windows through a network as fast as is safe on its device."""

import hashlib
import math
import pickle
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby, islice, product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from iwax._utils import batch_by_size, progress, read_ahead
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.audio.waveform import Window
from iwax.inference.batches import Batch, places_of
from iwax.inference.cluster import TASKS_PER_WORKER, count_workers, map_on_workers
from iwax.inference.cores import map_on_cores
from iwax.inference.parcels import pack
from iwax.nn.devices import true_float32
from iwax.nn.frontend import Forward
from iwax.nn.norms import compiling

PRECISIONS = ("auto", "float32", "float16", "bfloat16", "int8")
_GPU_BATCH_SIZE = 128
_MIN_READ_AHEAD = 8
_WINDOWS_THAT_REPAY_COMPILING = 100_000

Network = Callable[..., list[Tensor]]
Reduce = Callable[[list[Tensor]], Sequence[Tensor]]


class EngineSettings(NamedTuple):
    """Where and how a network runs."""

    device: torch.device
    precision: str = "float32"
    batch_size: int | str = "auto"
    torch_compile: bool | str = False
    cpu_batch_size: int = 1  # one window's activations stay in the processor's cache
    is_thread_safe: bool = True


class _Task(NamedTuple):
    prepares: Sequence[Forward]
    reduce: Reduce
    arguments: tuple[object, ...]


class _Job(NamedTuple):
    """A batch that a GPU may still be working on."""

    places: np.ndarray
    windows: Tensor
    parts: list[list[Tensor]]
    """For each forward pass, its reduced values and, last, which of its windows stayed finite."""
    finished: torch.Event | None


class _Result(NamedTuple):
    places: np.ndarray
    values: list[np.ndarray]
    finite: np.ndarray


_Input = tuple[np.ndarray, Any]
"""The places of a batch, and its samples: as one tensor or array, or as a list of GPU tensors."""


class Engine:
    """Inference copies of one state of a network's weights, made at first need.

    On a GPU, one batch is decoded and another read by the caller while a third is computed.
    On a CPU, each core takes a window, here or in the workers that joblib is set to use.
    """

    def __init__(
        self, make_copy: Callable[[torch.dtype], Network], settings: EngineSettings
    ) -> None:
        self.make_copy, self.settings = make_copy, settings
        self.device, precision, batch_size, self.torch_compile, cpu_batch_size, _ = settings
        is_cuda = self.device.type == "cuda"
        if precision == "auto" or (precision == "int8" and is_cuda):
            precision = "float16" if is_cuda else "float32"
        self.dtype = getattr(torch, precision)
        gpu_batch_size = _GPU_BATCH_SIZE if isinstance(batch_size, str) else batch_size
        self.batch_size = gpu_batch_size if is_cuda else cpu_batch_size
        self._n_windows = 0
        self._copies: dict[torch.dtype, Network] = {}
        self._copying = threading.Lock()
        self._uploads = torch.cuda.Stream(self.device) if is_cuda else None
        self._key: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.make_copy, self.settings)

    def run(
        self,
        audio: Audio,
        windows: Iterator[Window],
        prepares: Sequence[Forward],
        reduce: Reduce,
        *arguments: object,
    ) -> Iterator[Batch]:
        """Yield ``reduce(network(prepare(windows), *arguments))`` for the windows of ``audio``.

        Each of the values has shape (batch, len(prepares), ...). Windows may differ in length:
        only neighbours of one length share a batch, so nothing is padded.
        """
        self._n_windows += len(audio) * len(prepares)
        task, size = _Task(prepares, reduce, arguments), max(self.batch_size, _MIN_READ_AHEAD)
        compute = self._compute
        if self.device.type == "cpu" and (n_workers := count_workers()):
            compute = self._compute_on_workers
            size = min(size, math.ceil(len(audio) / (TASKS_PER_WORKER * n_workers)))
        batches = self._batches(windows, len(audio), size)
        for places, values, finite in compute(
            task, read_ahead(batches) if len(audio) > 1 else batches
        ):
            if not finite.all():
                raise ValueError(
                    f"{audio.name(places['row'][~finite][0])} gives NaN or infinite features even "
                    "in float32. Check its samples, and that the model's weights are finite."
                )
            yield Batch(places, values)

    def _compute(self, task: _Task, batches: Iterator[_Input]) -> Iterator[_Result]:
        # The compiler builds its kernels for one number of threads.
        if self.device.type == "cpu" and self.settings.is_thread_safe and not self._compiles:
            return (self._finish(job, task) for job in self._run_on_cores(task, batches))
        return (self._finish(job, task) for job in self._run_in_turn(task, batches))

    def _compute_on_workers(self, task: _Task, batches: Iterator[_Input]) -> Iterator[_Result]:
        head = list(islice(batches, 2))
        batches = chain(head, batches)
        if len(head) < 2:
            return self._compute(task, batches)
        try:
            # A task may refer to the front-end too, and must not bring a second copy of it.
            residents = self, getattr(self.make_copy, "__self__", self.make_copy)
            self._key = self._key or hashlib.sha256(pack(residents)).digest()
            work = pack(partial(self._compute_batch, task), residents)
        except pickle.PicklingError as error:
            warnings.warn(
                f"This work cannot go to joblib's workers, so it runs here. {error}", stacklevel=1
            )
            return self._compute(task, batches)
        arrays = ((places, _stack(samples).cpu().numpy()) for places, samples in batches)
        return map_on_workers(work, arrays, residents, self._key)

    def _compute_batch(self, task: _Task, batch: _Input) -> _Result:
        places, samples = batch
        (result,) = self._compute(task, iter([(places.copy(), torch.tensor(samples))]))
        return result

    def _run_in_turn(self, task: _Task, batches: Iterator[_Input]) -> Iterator[_Job]:
        running = None
        for places, samples in batches:
            # The next job starts before this one is waited for, so that a GPU never idles.
            previous, running = running, self._start(places, _stack(samples), task, self.dtype)
            if previous:
                yield previous
        if running:
            yield running

    def _run_on_cores(self, task: _Task, batches: Iterator[_Input]) -> Iterator[_Job]:
        # Threads may add in another order, and rounding to 8 bits would magnify the difference.
        alone = self.dtype == torch.int8

        def split() -> Iterator[tuple[_Job, Tensor, Forward, bool]]:
            for places, samples in batches:
                if not alone:
                    self._copy(self.dtype)  # made here, with every core
                job = _Job(places, _stack(samples), [], None)
                passes = list(product(task.prepares, job.windows.split(self.batch_size)))
                for number, (prepare, windows) in enumerate(passes, 1):
                    yield job, windows, prepare, number == len(passes)

        def work(piece: tuple[_Job, Tensor, Forward, bool]) -> tuple[_Job, list, bool]:
            job, windows, prepare, is_last = piece
            with self._modes():
                return job, list(self._extract(windows, prepare, task, self.dtype)), is_last

        for job, parts, is_last in map_on_cores(work, split(), alone=alone):
            job.parts.extend(parts)
            if is_last:
                yield job

    def _finish(self, job: _Job, task: _Task) -> _Result:
        values, finite = _wait(job, len(task.prepares))
        if not finite.all() and self.dtype != torch.float32:
            redo = ~finite
            again = self._start(job.places[redo], job.windows[redo], task, torch.float32)
            exact, finite[redo] = _wait(again, len(task.prepares))
            for part, replacement in zip(values, exact, strict=True):
                part[redo] = replacement
        return _Result(job.places, values, finite)

    @property
    def _compiles(self) -> bool:
        if self.torch_compile != "auto":
            return bool(self.torch_compile)
        return self.device.type == "cuda" and self._n_windows >= _WINDOWS_THAT_REPAY_COMPILING

    def _batches(self, windows: Iterator[Window], n_clips: int, size: int) -> Iterator[_Input]:
        n_samples = size * WINDOW_SAMPLES
        runs = (run for _, run in groupby(windows, _length))
        batches = (batch for run in runs for batch in batch_by_size(run, _length, n_samples))
        counting = {"total": n_clips, "unit": "clip"} if n_clips > 1 else {"unit": "window"}
        with progress(None, "Extracting", **counting) as bar:
            for batch in batches:
                samples = [window.samples for window in batch]
                is_on_gpu = torch.is_tensor(samples[0])
                yield places_of(batch), samples if is_on_gpu else self._pack(samples)
                bar.update(batch[-1].row + 1 - bar.n if n_clips > 1 else len(batch))

    def _pack(self, windows: Sequence[np.ndarray]) -> Tensor:
        shape, pinned = (len(windows), len(windows[0])), self.device.type == "cuda"
        packed = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=pinned)
        np.stack(windows, out=packed.numpy())
        return packed

    def _upload(self, windows: Tensor) -> Tensor:
        if self._uploads is None or not windows.is_cpu:
            return windows.to(self.device)
        with torch.cuda.stream(self._uploads):  # so that it overlaps the last batch's work
            windows = windows.to(self.device, non_blocking=True)
        working = torch.cuda.current_stream(self.device)
        working.wait_stream(self._uploads)
        windows.record_stream(working)
        return windows

    @contextmanager
    def _modes(self) -> Iterator[None]:
        with (
            torch.no_grad(),
            torch.autocast(self.device.type, enabled=False),
            true_float32(self.device),
            compiling(self._compiles),
        ):
            yield

    def _copy(self, dtype: torch.dtype) -> Network:
        with self._copying:
            if dtype not in self._copies:
                with self._modes():
                    self._copies[dtype] = self.make_copy(dtype)
            return self._copies[dtype]

    def _start(self, places: np.ndarray, windows: Tensor, task: _Task, dtype: torch.dtype) -> _Job:
        """Queue the work on the device."""
        with self._modes():
            parts = [
                part
                for prepare in task.prepares
                for part in self._extract(windows, prepare, task, dtype)
            ]
        if self._uploads is None:
            return _Job(places, windows, parts, None)
        return _Job(places, windows, parts, torch.cuda.current_stream(self.device).record_event())

    def _extract(
        self, windows: Tensor, prepare: Forward, task: _Task, dtype: torch.dtype
    ) -> Iterator[list[Tensor]]:
        """Yield the parts of a job, in smaller batches if memory runs out."""
        network = self._copy(dtype)
        while len(windows):
            batch = windows[: self.batch_size]
            try:
                states = network(prepare(self._upload(batch)), *task.arguments)
                # An overflow anywhere in the network reaches the output as NaN or infinity.
                sums = [
                    state.reshape(len(batch), -1).sum(1, dtype=torch.float32) for state in states
                ]
                reduced = task.reduce([state.float() for state in states])
                part = [*map(self._download, [*reduced, torch.stack(sums).sum(0).isfinite()])]
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    error.add_note("Not even one clip fits. Free the GPU, or set device='cpu'.")
                    raise
                self.batch_size = len(batch) // 2
                continue
            yield part
            windows = windows[len(batch) :]

    def _download(self, values: Tensor) -> Tensor:
        # The copy also frees the frames that a slice would keep alive.
        return values.to("cpu", non_blocking=self._uploads is not None, copy=True)


def _stack(samples: Tensor | list[Tensor]) -> Tensor:
    return torch.stack(samples).float() if isinstance(samples, list) else samples


def _length(window: Window) -> int:
    return len(window.samples)


def _wait(job: _Job, n_prepares: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Wait for a job, and return its values and which windows gave finite ones."""
    if job.finished is not None:
        job.finished.synchronize()
    values = []
    for pieces in zip(*job.parts, strict=True):
        # NumPy, because waking torch's threads would take cores from the decoders.
        joined = np.concatenate([piece.numpy() for piece in pieces])
        values.append(joined.reshape(n_prepares, len(job.places), *joined.shape[1:]).swapaxes(0, 1))
    return values[:-1], np.logical_and.reduce(values[-1], axis=1)
