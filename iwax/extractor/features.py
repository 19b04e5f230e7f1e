"""A lazy view of the frames that an extractor gives for some audio."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from torch import Tensor

from iwax._utils import check_dense_size, select_rows
from iwax.audio import SAMPLE_RATE, Audio, SincBandFilter, as_audio
from iwax.extractor.cache import CachedRead, Variant
from iwax.extractor.engine import Batches
from iwax.extractor.readout import Readout, ReadOuts, check_readout
from iwax.nn.backbone import count_frames, frame_geometry

if TYPE_CHECKING:
    from iwax.extractor.estimator import W2V2Extractor

Reducer = Callable[[Tensor], Tensor]


class FrameFeatures:
    """Frames of shape (n_clips, n_frames, n_channels), computed when they are read.

    :meth:`W2V2Extractor.transform` returns this view. It holds audio, not features: each read
    runs the network in batches and reduces the frames on the device, unless the extractor's
    cache has them. Reads cover each clip's first window, except for :meth:`iter_windows`.

    An integer index gives one clip's frames. A slice, mask or array of rows gives another view.
    ``np.asarray`` gives them all, up to 1 GiB. Reading raises a ``RuntimeError`` once the
    extractor's weights have changed.

    Parameters
    ----------
    audio : Audio
        The clips, with their filters.
    extractor : W2V2Extractor
        The front-end.

    Attributes
    ----------
    times : ndarray of shape (n_frames,)
        The centre of each frame, in seconds.
    """

    def __init__(self, audio: Audio, extractor: "W2V2Extractor") -> None:
        self.audio = audio
        self.extractor = extractor
        self._signature = extractor._signature()
        self._band_filter: SincBandFilter | None = None
        self._cache_dir = extractor.cache_dir
        network = extractor.network
        self._n_channels = network.config.hidden_size
        self.times = frame_times(count_frames(network), *frame_geometry(network.config))

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of clips, frames and channels."""
        return len(self.audio), len(self.times), self._n_channels

    @property
    def tuned_on(self) -> np.ndarray:
        """Which clips the extractor was fine-tuned on, as a mask of shape (n_clips,).

        Clips are known by their samples, so for a tuned extractor this reads them.
        """
        if not hasattr(self.extractor, "tuned_hashes_"):
            return np.zeros(len(self), bool)
        return np.isin(self.audio.hashes(), self.extractor.tuned_hashes_)

    def __len__(self) -> int:
        return len(self.audio)

    def __repr__(self) -> str:
        return f"FrameFeatures(shape={self.shape})"

    def __getitem__(self, key: Any) -> Any:
        rows = select_rows(key, len(self))
        if isinstance(rows, int):
            return np.asarray(self[rows : rows + 1])[0]
        view = copy.copy(self)
        view.audio = self.audio[rows]
        return view

    def __iter__(self) -> Iterator[np.ndarray]:
        for _, frames in self._batches(lambda frames: frames, every=False):
            yield from frames

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        check_dense_size(
            self.shape,
            "Call .read_out(), .channels() or .read() on the view, or slice it. To feed an "
            "ordinary estimator, set W2V2Extractor(readout='mean').",
        )
        return np.asarray(self.read(lambda frames: frames), dtype)

    def read_out(self, readout: Readout = "mean") -> np.ndarray:
        """Return one vector for each clip.

        Parameters
        ----------
        readout : "mean" or float, default="mean"
            The mean over frames, or the frame at this relative position from 0 to 1.

        Returns
        -------
        vectors : ndarray of shape (n_clips, n_channels)
        """
        check_readout(readout)
        return self.read(ReadOuts((readout,)))[:, 0]

    def channels(self, channels: Sequence[int]) -> np.ndarray:
        """Return the trajectories of some channels.

        Parameters
        ----------
        channels : sequence of int
            Their numbers.

        Returns
        -------
        trajectories : ndarray of shape (n_clips, n_frames, len(channels))
        """
        columns = np.arange(self._n_channels)[list(channels)].tolist()
        return self.read(lambda frames: frames[:, :, columns])

    def read(self, reduce: Reducer) -> np.ndarray:
        """Return any function of each clip's frames, in one pass.

        Parameters
        ----------
        reduce : callable
            Takes a float32 tensor of shape (batch, n_frames, n_channels) on the extractor's
            device, and returns one of shape (batch, ...).

        Returns
        -------
        values : ndarray of shape (n_clips, ...)
        """
        return self._collect(self._batches(reduce, every=False))

    def read_bands(
        self, bands: Sequence[tuple[float, float]], readout: Readout = "mean"
    ) -> np.ndarray:
        """Return the read-out of each band, as :meth:`in_band` gives it, from one decoding.

        Parameters
        ----------
        bands : sequence of (low_hz, high_hz)
            The cutoffs.
        readout : "mean" or float, default="mean"
            As for :meth:`read_out`.

        Returns
        -------
        vectors : ndarray of shape (n_clips, n_bands, n_channels)
        """
        check_readout(readout)
        filters = [SincBandFilter(*band).fit() for band in bands]
        return self._collect(self._run(ReadOuts((readout,)), filters, every=False))[:, :, 0]

    def iter_windows(self, reduce: Reducer) -> Batches:
        """Read every window of every clip, in order. A clip's last window aligns to its end.

        Parameters
        ----------
        reduce : callable
            As for :meth:`read`.

        Yields
        ------
        rows : ndarray of shape (batch,)
            The clip that each window comes from.
        values : ndarray of shape (batch, ...)
            The reduced frames.
        """
        return self._batches(reduce, every=True)

    def with_audio(self, X: Any) -> Self:
        """Return the view of other clips through the same filters and extractor."""
        view = copy.copy(self)
        view.audio = as_audio(X).filtered_like(self.audio)
        return view

    def in_band(self, low_hz: float, high_hz: float) -> Self:
        """Return the view of one frequency band, with cutoffs in Hz.

        The band is cut out after the clip is standardised. The other way round, the residue
        in a nearly empty band would be raised to full scale.
        """
        view = copy.copy(self)
        view._band_filter = SincBandFilter(low_hz, high_hz).fit()
        return view

    def _prepare(self, band_filter: SincBandFilter | None, windows: Tensor) -> Tensor:
        windows = self.extractor._standardized(self.audio.apply_filters(windows))
        return windows if band_filter is None else band_filter(windows)

    def _collect(self, batches: Batches) -> np.ndarray:
        values = None
        for rows, batch in batches:
            if values is None:
                values = np.empty((len(self), *batch.shape[1:]), batch.dtype)
            values[rows] = batch
        if values is None:
            raise ValueError("This view has no clips to read. Select at least one.")
        return values

    def _batches(self, reduce: Reducer, *, every: bool, for_backend: bool = False) -> Batches:
        batches = self._run(reduce, [self._band_filter], every=every, for_backend=for_backend)
        return ((rows, values[:, 0]) for rows, values in batches)

    def _run(
        self,
        reduce: Reducer,
        band_filters: Sequence[SincBandFilter | None],
        *,
        every: bool,
        for_backend: bool = False,
    ) -> Batches:
        """Yield rows, and values of shape (batch, len(band_filters), ...)."""
        extractor, audio = self.extractor, self.audio
        for_backend = for_backend and hasattr(extractor.network, "prompts")  # else it is the same
        engine = extractor._engine_for(self._signature, for_backend)
        if self._cache_dir is None or for_backend:
            prepares = [partial(self._prepare, band) for band in band_filters]
            return engine.run(audio, prepares, reduce, audio.windows_in_place(every=every))
        recipe = [extractor._identity(), [f.kernel.tolist() for f in audio.filters]]
        variants = [
            Variant(
                partial(self._prepare, band), [*recipe, band and band.kernel.tolist()], not band
            )
            for band in band_filters
        ]
        folder = Path(self._cache_dir).expanduser().absolute()
        return iter(
            CachedRead(folder, engine, audio, variants, self.shape[1:], reduce, every=every)
        )


def frame_times(n_frames: int, width: int = 400, hop: int = 320) -> np.ndarray:
    """Return the centres of frames in seconds. The defaults are wav2vec 2.0's, in samples."""
    return (np.arange(n_frames) * hop + width / 2) / SAMPLE_RATE
