"""Run windows through a network as fast as is safe on its device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from iwax._utils import progress, read_ahead
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.nn.fused import Forward

PRECISIONS = ("auto", "float32", "float16", "bfloat16")
_GPU_BATCH_SIZE = 128
_CPU_READ_AHEAD = 8


class Engine:
    """Inference copies of one state of a network's weights, made at first need."""

    def __init__(
        self,
        make_copy: Callable[[torch.dtype], Forward],
        device: torch.device,
        precision: str,
        batch_size: int | str,
    ) -> None:
        self.make_copy, self.device = make_copy, device
        if precision == "auto":
            precision = "float16" if self.device.type == "cuda" else "float32"
        self.dtype = getattr(torch, precision)
        if self.device.type == "cpu":
            # One window's activations stay in the cache, so batches would only be slower.
            self.batch_size = 1
        else:
            self.batch_size = _GPU_BATCH_SIZE if isinstance(batch_size, str) else batch_size
        self._copies: dict[torch.dtype, Forward] = {}

    def run(
        self, audio: Audio, prepare: Forward, reduce: Forward, *, every: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of clip rows and of ``reduce(network(prepare(windows)))``."""
        for rows, windows in read_ahead(self._batches(audio, every)):
            with torch.no_grad(), torch.autocast(self.device.type, enabled=False), _true_float32():
                values, finite = self._extract(windows, prepare, reduce, self.dtype)
                if not finite.all() and self.dtype != torch.float32:
                    redo = ~finite
                    values[redo], finite[redo] = self._extract(
                        windows[redo], prepare, reduce, torch.float32
                    )
            if not finite.all():
                raise ValueError(
                    f"{audio.name(rows[~finite.numpy()][0])} gives NaN or infinite features even "
                    "in float32. Check its scale, and that the extractor's weights are finite."
                )
            yield rows, values.numpy()

    def _batches(self, audio: Audio, every: bool) -> Iterator[tuple[np.ndarray, Tensor]]:
        stream, pinned = audio.unfiltered_windows(every=every), self.device.type == "cuda"
        size = _CPU_READ_AHEAD if self.device.type == "cpu" else self.batch_size
        with progress(None, "Extracting", total=len(audio), unit="clip") as bar:
            while batch := list(islice(stream, size)):
                rows, windows = zip(*batch, strict=True)
                shape = len(rows), WINDOW_SAMPLES
                stacked = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=pinned)
                np.stack(windows, out=stacked.numpy())
                yield np.array(rows), stacked
                bar.update(rows[-1] + 1 - bar.n)

    def _extract(
        self, windows: Tensor, prepare: Forward, reduce: Forward, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Return reduced frames and which are finite, in smaller batches if memory runs out."""
        if dtype not in self._copies:
            self._copies[dtype] = self.make_copy(dtype)
        values, finite = [], []
        while len(windows):
            batch = windows[: self.batch_size]
            try:
                frames = self._copies[dtype](prepare(batch.to(self.device, non_blocking=True)))
                # An overflow anywhere in the network reaches the output as NaN or infinity.
                batch_finite = frames.flatten(1).sum(1, dtype=torch.float32).isfinite()
                values.append(reduce(frames.float()).cpu())
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    error.add_note("Not even one clip fits. Free the GPU, or set device='cpu'.")
                    raise
                self.batch_size = len(batch) // 2
                continue
            finite.append(batch_finite.cpu())
            windows = windows[len(batch) :]
        return torch.cat(values), torch.cat(finite)  # cat copies, which frees the frames


@contextmanager
def _true_float32() -> Iterator[None]:
    """Keep cuDNN from running float32 convolutions with 10-bit fractions, its default."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
