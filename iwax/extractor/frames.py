"""``Frames``: what a classifier reads, whether computed lazily, held in an array or joined."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from iwax._utils import fits_budget
from iwax.audio import SAMPLE_RATE, Audio
from iwax.audio.alteration import Augmenter
from iwax.extractor.readout import ReadoutLike, Reducer, reduce_all
from iwax.inference.batches import Batch, whole_clips
from iwax.nn.frontend import Geometry, Layer

_DENSE_BATCH_SIZE = 64


class UnavailableError(Exception):
    """The input cannot give an analysis. The message says why."""


class Frames(ABC):
    """The frames of some clips."""

    geometry: Geometry
    """The sizes of the front-end, as far as they are known."""
    audio: Audio | None = None
    """The clips, if they are known."""
    times: np.ndarray | None = None
    """The frames' centres in seconds, or None if each clip is already one vector."""
    readout: ReadoutLike | None = None
    """What made those vectors, if it is known."""
    passband: tuple[float, float] = 0, SAMPLE_RATE / 2
    """The frequencies in Hz that the filters pass."""
    guarded_hashes: np.ndarray = np.empty(0, np.uint64)
    """Hashes of the clips that the front-end was tuned on, which must not pass for held out."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The numbers of clips, of frames if there is a time axis, and of channels."""

    @abstractmethod
    def __getitem__(self, rows: Any) -> Any: ...

    @abstractmethod
    def read_windows(self, reducers: Sequence[Reducer], hop: int | None = None) -> Iterator[Batch]:
        """Yield each reducer's values for windows ``hop`` samples apart, or else the first ones."""

    def __len__(self) -> int:
        return self.shape[0]

    def read_many(self, reducers: Sequence[Reducer]) -> list[np.ndarray]:
        """Return each reducer's values for every clip's first window, from one pass."""
        return collect(self.read_windows(reducers), len(self))

    def read_bands(
        self, bands: Sequence[tuple[float, float]], readout: ReadoutLike = "mean"
    ) -> np.ndarray:
        """Return the read-out of each band, of shape (n_clips, n_bands, n_columns)."""
        raise UnavailableError("arrays have no audio to filter. Fit on FrameFeatures or audio.")

    def altered(self, augment: Sequence[Augmenter], *, seed: int = 0, max_samples: int) -> "Frames":
        """Return the frames of an altered copy of each clip, as :meth:`Audio.altered` makes it."""
        raise ValueError("augment needs audio, and X is an array. Pass audio or FrameFeatures.")

    def for_rereading(self, layers: tuple[Layer, ...]) -> "Frames":
        """Return these layers' frames computed once and for all, if that saves time and fits."""
        return self

    def _fits_in_memory(self, layers: tuple[Layer, ...]) -> bool:
        return fits_budget((*self.shape[:2], sum(map(self.geometry.count_channels, layers))))


class ArrayFrames(Frames):
    """Some layers' frames, each in an array of shape (n_clips, n_frames, n_channels)."""

    def __init__(self, states: dict[Layer, np.ndarray], geometry: Geometry) -> None:
        self.states, self.geometry = states, geometry
        self._n_clips, n_frames, _ = next(iter(states.values())).shape
        self.times: np.ndarray = geometry.times(n_frames)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of clips, frames and channels."""
        return self._n_clips, len(self.times), self.geometry.n_channels

    def __getitem__(self, rows: np.ndarray) -> "ArrayFrames":
        return ArrayFrames({layer: f[rows] for layer, f in self.states.items()}, self.geometry)

    def read_windows(self, reducers: Sequence[Reducer], hop: int | None = None) -> Iterator[Batch]:
        """Yield each reducer's values, with the same arithmetic as for lazy frames."""
        for reducer in reducers:
            if not set(reducer.layers) <= self.states.keys():
                raise ValueError(
                    f"An array holds only the network's output, and {reducer!r} reads other "
                    "layers. Pass FrameFeatures or audio, or read layers=[-1]."
                )
        for start in range(0, len(self), _DENSE_BATCH_SIZE):
            states = [torch.tensor(f[start:][:_DENSE_BATCH_SIZE]) for f in self.states.values()]
            values = [part.numpy() for part in reduce_all(reducers, list(self.states), states)]
            yield Batch(whole_clips(range(start, start + len(states[0]))), values)


class TableFrames(Frames):
    """Clips that were read out already: a table of shape (n_clips, n_columns)."""

    def __init__(self, table: np.ndarray) -> None:
        self.table, self.geometry = table, Geometry(0, table.shape[1])

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of clips and columns."""
        return self.table.shape

    def __getitem__(self, rows: np.ndarray) -> "TableFrames":
        return TableFrames(self.table[rows])

    def read_windows(self, reducers: Sequence[Reducer], hop: int | None = None) -> Iterator[Batch]:
        """Yield the table, whatever the reducer."""
        yield Batch(whole_clips(range(len(self))), [self.table] * len(reducers))


class JoinedFrames(Frames):
    """The clips of one input, then those of another of the same kind."""

    def __init__(self, first: Frames, second: Frames) -> None:
        self.parts = first, second
        self.geometry, self.times, self.passband = first.geometry, first.times, first.passband

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the parts, with their clips added up."""
        return sum(map(len, self.parts)), *self.parts[0].shape[1:]

    def __getitem__(self, rows: np.ndarray) -> "JoinedFrames":
        """Return the clips at these rows, which ascend."""
        first, second = self.parts
        return JoinedFrames(
            first[rows[rows < len(first)]], second[rows[rows >= len(first)] - len(first)]
        )

    def read_windows(self, reducers: Sequence[Reducer], hop: int | None = None) -> Iterator[Batch]:
        """Yield each part's batches in turn."""
        for offset, part in zip([0, len(self.parts[0])], self.parts, strict=True):
            for batch in part.read_windows(reducers, hop):
                batch.places["row"] += offset
                yield batch

    def read_bands(
        self, bands: Sequence[tuple[float, float]], readout: ReadoutLike = "mean"
    ) -> np.ndarray:
        """Return the read-out of each band, of shape (n_clips, n_bands, n_columns)."""
        return np.concatenate([part.read_bands(bands, readout) for part in self.parts])

    def for_rereading(self, layers: tuple[Layer, ...]) -> Frames:
        """Return both parts computed once and for all, if they fit together."""
        if not self._fits_in_memory(layers):
            return self
        return JoinedFrames(*(part.for_rereading(layers) for part in self.parts))


def collect(batches: Iterable[Batch], n_clips: int) -> list[np.ndarray]:
    """Gather batches of first windows into arrays with a row for each clip."""
    tables: list[np.ndarray] = []
    for places, values in batches:
        tables = tables or [np.empty((n_clips, *part.shape[1:]), part.dtype) for part in values]
        for table, part in zip(tables, values, strict=True):
            table[places["row"]] = part
    if not tables:
        raise ValueError("This view has no clips to read. Select at least one.")
    return tables
