"""Run windows through a network as fast as is safe on its device."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from iwax._utils import progress, read_ahead
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.nn.devices import true_float32
from iwax.nn.fused import Forward
from iwax.nn.norms import compiling

PRECISIONS = ("auto", "float32", "float16", "bfloat16")
_GPU_BATCH_SIZE = 128
_MIN_READ_AHEAD = 8
_WINDOWS_THAT_REPAY_COMPILING = 100_000

Batches = Iterator[tuple[np.ndarray, np.ndarray]]
"""Each window's clip, of shape (batch,), with its values."""


class _Job(NamedTuple):
    """A batch that a GPU may still be working on."""

    rows: np.ndarray
    windows: Tensor
    values: list[Tensor]
    finite: list[Tensor]
    done: Any


class Engine:
    """Inference copies of one state of a network's weights, made at first need.

    On a GPU, one batch is decoded and another read by the caller while a third is computed.
    """

    def __init__(
        self,
        make_copy: Callable[[torch.dtype], Forward],
        device: torch.device,
        precision: str,
        batch_size: int | str,
        torch_compile: bool | str = False,
        cpu_batch_size: int = 1,  # one window's activations stay in the processor's cache
    ) -> None:
        self.make_copy, self.device = make_copy, device
        if precision == "auto":
            precision = "float16" if self.device.type == "cuda" else "float32"
        self.dtype = getattr(torch, precision)
        if self.device.type == "cpu":
            self.batch_size = cpu_batch_size
        else:
            self.batch_size = _GPU_BATCH_SIZE if isinstance(batch_size, str) else batch_size
        self.torch_compile, self._n_windows = torch_compile, 0
        self._copies: dict[torch.dtype, Forward] = {}
        self._uploads = torch.cuda.Stream(device) if device.type == "cuda" else None

    def run(
        self,
        audio: Audio,
        prepares: Sequence[Forward],
        reduce: Forward,
        windows: Iterator[tuple[int, Any]],
    ) -> Batches:
        """Yield ``reduce(network(prepare(windows)))``, of shape (batch, len(prepares), ...).

        ``windows`` are of ``audio``, each with its clip's row.
        """
        self._n_windows += len(audio) * len(prepares)
        batches = self._batches(windows, len(audio))
        batches = read_ahead(batches) if len(audio) > 1 else batches
        jobs = (self._start(rows, part, prepares, reduce, self.dtype) for rows, part in batches)
        # Pairing starts the next job before this one is waited for.
        for job, _ in pairwise(chain[Any](jobs, [None])):
            values, finite = _finish(job, len(prepares))
            if not finite.all() and self.dtype != torch.float32:
                redo = ~finite
                again = self._start(job.rows, job.windows[redo], prepares, reduce, torch.float32)
                values[redo], finite[redo] = _finish(again, len(prepares))
            if not finite.all():
                raise ValueError(
                    f"{audio.name(job.rows[~finite][0])} gives NaN or infinite features even in "
                    "float32. Check its samples, and that the model's weights are finite."
                )
            yield job.rows, values

    @property
    def _compiles(self) -> bool:
        if self.torch_compile != "auto":
            return bool(self.torch_compile)
        return self.device.type == "cuda" and self._n_windows >= _WINDOWS_THAT_REPAY_COMPILING

    def _batches(
        self, windows: Iterator[tuple[int, Any]], n_clips: int
    ) -> Iterator[tuple[np.ndarray, Any]]:
        size = max(self.batch_size, _MIN_READ_AHEAD)
        with progress(None, "Extracting", total=n_clips, unit="clip") as bar:
            while batch := list(islice(windows, size)):
                rows, samples = zip(*batch, strict=True)
                yield (
                    np.array(rows),
                    samples if torch.is_tensor(samples[0]) else self._pack(samples),
                )
                bar.update(rows[-1] + 1 - bar.n)

    def _pack(self, windows: Sequence[np.ndarray]) -> Tensor:
        shape, pinned = (len(windows), WINDOW_SAMPLES), self.device.type == "cuda"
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

    def _start(
        self,
        rows: np.ndarray,
        windows: Any,
        prepares: Sequence[Forward],
        reduce: Forward,
        dtype: torch.dtype,
    ) -> _Job:
        """Queue the work on the device."""
        windows = windows if torch.is_tensor(windows) else torch.stack(windows).float()
        values, finite, done = [], [], None
        with (
            torch.no_grad(),
            torch.autocast(self.device.type, enabled=False),
            true_float32(),
            compiling(self._compiles),
        ):
            if dtype not in self._copies:
                self._copies[dtype] = self.make_copy(dtype)
            for prepare in prepares:
                for reduced, is_finite in self._extract(windows, prepare, reduce, dtype):
                    values.append(reduced)
                    finite.append(is_finite)
        if self._uploads is not None:
            done = torch.cuda.current_stream(self.device).record_event()
        return _Job(rows, windows, values, finite, done)

    def _extract(
        self, windows: Tensor, prepare: Forward, reduce: Forward, dtype: torch.dtype
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield reduced frames and which are finite, in smaller batches if memory runs out."""
        while len(windows):
            batch = windows[: self.batch_size]
            try:
                frames = self._copies[dtype](prepare(self._upload(batch)))
                # An overflow anywhere in the network reaches the output as NaN or infinity.
                is_finite = frames.flatten(1).sum(1, dtype=torch.float32).isfinite()
                reduced = self._download(reduce(frames.float()))
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    error.add_note("Not even one clip fits. Free the GPU, or set device='cpu'.")
                    raise
                self.batch_size = len(batch) // 2
                continue
            yield reduced, self._download(is_finite)
            windows = windows[len(batch) :]

    def _download(self, values: Tensor) -> Tensor:
        # The copy also frees the frames that a slice would keep alive.
        return values.to("cpu", non_blocking=self._uploads is not None, copy=True)


def _finish(job: _Job, n_prepares: int) -> tuple[np.ndarray, np.ndarray]:
    """Wait for a job, and return its values and which windows gave finite ones."""
    if job.done is not None:
        job.done.synchronize()
    # NumPy, because waking torch's threads would take cores from the decoders.
    values, finite = (
        np.concatenate([t.numpy() for t in part]) for part in (job.values, job.finite)
    )
    values = values.reshape(n_prepares, len(job.windows), *values.shape[1:]).swapaxes(0, 1)
    return values, np.logical_and.reduce(finite.reshape(n_prepares, -1))
