"""An extractor's own read-outs: a plain table, which remembers the windows behind its rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from iwax.audio import WINDOW_SAMPLES
from iwax.audio.alteration import Augmenter
from iwax.extractor.features import FrameFeatures
from iwax.extractor.frames import Frames
from iwax.extractor.readout import ReadoutLike, Reducer, as_readout
from iwax.inference.batches import PLACE, Batch


class ReadOutFrames(Frames):
    """A view's clips, reduced by one read-out. Those of one window are not computed again."""

    readout: ReadoutLike

    def __init__(self, view: FrameFeatures, readout: ReadoutLike) -> None:
        self.view, self.readout, self.audio = view, readout, view.audio
        self.reducer, self.geometry = as_readout(readout), view.geometry
        n_columns = len(self.reducer.columns(view.geometry))
        self.means = np.zeros((len(view), n_columns), np.float32)
        self.first_places = np.zeros(len(view), PLACE)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of clips and columns."""
        return self.means.shape

    def __getitem__(self, rows: np.ndarray) -> "ReadOutFrames":
        return ReadOutFrames(self.view[rows], self.readout)

    def altered(self, augment: Sequence[Augmenter], *, seed: int = 0, max_samples: int) -> Frames:
        """Return the same read-out of an altered copy of each clip."""
        view = self.view.altered(augment, seed=seed, max_samples=max_samples)
        return ReadOutFrames(view, self.readout)

    def average(self) -> "ReadOutTable":
        """Return each clip's read-out, averaged over its windows."""
        counts = np.zeros((len(self), 1), np.float32)
        for places, (vectors,) in self.view.read_windows([self.reducer], WINDOW_SAMPLES):
            np.add.at(self.means, places["row"], vectors)
            np.add.at(counts, places["row"], 1)
            first = places[places["start"] == 0]
            self.first_places[first["row"]] = first
        self.means /= counts
        table = self.means.copy().view(ReadOutTable)
        table.frames = self
        return table

    def read_windows(self, reducers: Sequence[Reducer], hop: int | None = None) -> Iterator[Batch]:
        """Yield the read-out, whatever the reducer."""
        is_known = self.first_places["is_last"]
        if is_known.any():
            yield Batch(self.first_places[is_known], [self.means[is_known]] * len(reducers))
        if len(rows := np.flatnonzero(~is_known)):
            for places, values in self.view[rows].read_windows([self.reducer], hop):
                places["row"] = rows[places["row"]]
                yield Batch(places, values * len(reducers))


class ReadOutTable(np.ndarray):
    """An array to any estimator, but ours can still score each window of a long clip.

    An average would hide a spoofed passage. Slices and results of arithmetic have no ``frames``.
    """

    frames: ReadOutFrames | None = None

    def __array_wrap__(self, array: np.ndarray, *args: object) -> np.ndarray:  # type: ignore[override]
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce__(self) -> str | tuple:
        return np.asarray(self).__reduce__()
