"""A lazy view of the frames that an extractor gives for some audio."""

import copy
import json
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from torch import Tensor

from iwax._utils import check_dense_size, select_rows
from iwax.audio import WINDOW_SAMPLES, Audio, SincBandFilter, as_audio
from iwax.audio.alteration import Augmenter
from iwax.extractor.caching import read_cached
from iwax.extractor.frames import ArrayFrames, Frames, collect
from iwax.extractor.module import LazyFrontEnd
from iwax.extractor.readout import (
    OfFrames,
    ReadoutLike,
    Reducer,
    as_readout,
    layers_of,
    reduce_all,
)
from iwax.inference.batches import Batch
from iwax.inference.engine import EngineSettings
from iwax.inference.ranks import read_in_shares
from iwax.inference.storage import Storage
from iwax.nn.frontend import OUTPUT, Forward, Layer, depth_of, standardize

Bands = tuple[SincBandFilter, ...]


class FrameFeatures(Frames):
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

    audio: Audio
    times: np.ndarray

    def __init__(self, audio: Audio, extractor: LazyFrontEnd) -> None:
        self.audio = audio
        self.extractor = extractor
        self.geometry = extractor.front_end.geometry
        self.times = self.geometry.times(self.geometry.n_frames)
        self._version, self._standardizes = extractor.runner.version(), extractor.standardizes
        self._bands: Bands = ()
        self._cache_dir = extractor.cache_dir
        self._kept_layers: tuple[Layer, ...] = (OUTPUT,)  # whose frames are cached unasked

    @property
    def shape(self) -> tuple[int, int, int]:
        """The number of clips, frames and channels."""
        return len(self.audio), len(self.times), self.geometry.n_channels

    @property
    def passband(self) -> tuple[float, float]:  # type: ignore[override]
        """The frequencies in Hz that all the filters pass."""
        filters = [*self.audio.filters, *self._bands]
        edges = np.array([Frames.passband, *((f.low_hz, f.high_hz) for f in filters)])
        return edges[:, 0].max(), edges[:, 1].min()

    @property
    def guarded_hashes(self) -> np.ndarray:  # type: ignore[override]
        """Hashes of the clips that the extractor was tuned on, unless it allows them."""
        if self.extractor.allow_tuned_clips:
            return Frames.guarded_hashes
        return getattr(self.extractor, "tuned_hashes_", Frames.guarded_hashes)

    @property
    def tuned_on(self) -> np.ndarray:
        """Which clips the extractor was fine-tuned on, as a mask of shape (n_clips,).

        Clips are known by their samples, so for a tuned extractor this reads them.
        """
        if not hasattr(self.extractor, "tuned_hashes_"):
            return np.zeros(len(self), bool)
        return np.isin(self.audio.hashes(), self.extractor.tuned_hashes_)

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
        for _, (frames,) in self.read_windows([OfFrames()]):
            yield from frames

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        check_dense_size(
            self.shape,
            "Call .read_out(), .channels() or .read() on the view, or slice it. To feed an "
            "ordinary estimator, set W2V2Extractor(readout='mean').",
        )
        return np.asarray(self.read(lambda frames: frames), dtype)

    def read_out(self, readout: ReadoutLike = "mean") -> np.ndarray:
        """Return one vector for each clip.

        Parameters
        ----------
        readout : "mean", float or Pooling, default="mean"
            The mean over frames, the frame at a relative position from 0 to 1, or statistics of
            several layers.

        Returns
        -------
        vectors : ndarray of shape (n_clips, n_columns)
        """
        return self.read_many([as_readout(readout)])[0]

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
        columns = np.arange(self.shape[2])[list(channels)].tolist()
        return self.read(lambda frames: frames[:, :, columns])

    def read(self, reduce: Forward) -> np.ndarray:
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
        return self.read_many([OfFrames(reduce)])[0]

    def read_bands(
        self, bands: Sequence[tuple[float, float]], readout: ReadoutLike = "mean"
    ) -> np.ndarray:
        """Return the read-out of each band, as :meth:`in_band` gives it, from one decoding.

        Parameters
        ----------
        bands : sequence of (low_hz, high_hz)
            The cutoffs.
        readout : "mean", float or Pooling, default="mean"
            What to read of each band's frames.

        Returns
        -------
        vectors : ndarray of shape (n_clips, n_bands, n_columns)
        """
        variants = [(*self._bands, SincBandFilter(*band).fit()) for band in bands]
        return collect(self._run([as_readout(readout)], None, variants), len(self))[0]

    def iter_windows(self, reduce: Forward) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Read every window of every clip, in order. A clip's last window aligns to its end.

        Parameters
        ----------
        reduce : callable
            From frames of shape (batch, n_frames, n_channels) to a tensor of shape (batch, ...).

        Yields
        ------
        rows : ndarray of shape (batch,)
            The clip that each window comes from.
        values : ndarray of shape (batch, ...)
            The reduced frames.
        """
        for places, (values,) in self.read_windows([OfFrames(reduce)], WINDOW_SAMPLES):
            yield places["row"], values

    def read_windows(self, reducers: Sequence[Reducer], hop: int | None = None) -> Iterator[Batch]:
        """Yield each reducer's values for windows ``hop`` samples apart, or else the first ones."""
        for places, values in self._run(reducers, hop, [self._bands]):
            yield Batch(places, [part[:, 0] for part in values])

    def for_rereading(self, layers: tuple[Layer, ...]) -> Frames:
        """Return a view that keeps these layers' frames: in the cache, or in memory if they fit."""
        if self._cache_dir is not None:
            view = copy.copy(self)
            view._kept_layers = layers
            return view
        if not self._fits_in_memory(layers):
            return self
        states = self.read_many([OfFrames(layers=(layer,)) for layer in layers])
        return ArrayFrames(dict(zip(layers, states, strict=True)), self.geometry)

    def altered(self, augment: Sequence[Augmenter], *, seed: int = 0, max_samples: int) -> Self:
        """Return the view of an altered copy of each clip, as :meth:`Audio.altered` makes it."""
        view = copy.copy(self)
        view.audio = self.audio.altered(augment, seed=seed, max_samples=max_samples)
        view._kept_layers = ()
        return view

    def with_cache(self, folder: str | os.PathLike[str]) -> Self:
        """Return the view that is cached in this folder, unless it has a cache already."""
        view = copy.copy(self)
        view._cache_dir = self._cache_dir or folder
        return view

    def without_cache(self) -> Self:
        """Return the view that neither reads nor fills a cache."""
        view = copy.copy(self)
        view._cache_dir = None
        return view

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
        view._bands = *self._bands, SincBandFilter(low_hz, high_hz).fit()
        return view

    def apply_bands(self, windows: Tensor) -> Tensor:
        """Cut the bands of :meth:`in_band` out of standardised windows."""
        return _apply(self._bands, windows)

    def _run(
        self, reducers: Sequence[Reducer], hop: int | None, variants: Sequence[Bands]
    ) -> Iterator[Batch]:
        """Yield each reducer's values, of shape (batch, len(variants), ...)."""
        extractor, runner, audio = self.extractor, self.extractor.runner, self.audio
        layers, n_layers = layers_of(reducers), self.geometry.n_layers
        depths = [*map(depth_of, layers)]
        if max(depths) > n_layers:
            raise ValueError(
                f"The read-out asks for layer {max(depths)}, but the extractor has {n_layers}. "
                "Raise n_layers, or read lower layers."
            )
        if (runner.version(), extractor.standardizes) != (self._version, self._standardizes):
            raise RuntimeError(
                "The extractor's weights or settings changed after this view was made. "
                "Call transform again."
            )
        front_end = runner.front_end
        settings = extractor.precision, extractor.batch_size, extractor.torch_compile
        engine = runner.engine(self._version, EngineSettings(front_end.device, *settings))
        prepares = [partial(_prepare, audio, self._standardizes, bands) for bands in variants]

        def read(clips: Audio) -> Iterator[Batch]:
            windows = clips.windows(hop=hop or 1, first_only=hop is None, in_place=True)
            reduce = partial(reduce_all, reducers, layers)
            return engine.run(clips, windows, prepares, reduce, layers)

        def recipes() -> list[object]:
            network = [runner.weights_digest(), front_end.settings, self._standardizes]
            return [[network, _kernels(audio.filters), _kernels(bands)] for bands in variants]

        def read_with_cache(storage: Storage, clips: Audio) -> Iterator[Batch]:
            stored = list(zip(prepares, recipes(), strict=True))
            kept_layers = () if any(variants) else self._kept_layers
            return read_cached(
                storage,
                engine,
                clips,
                hop,
                reducers,
                stored,
                self.geometry,
                kept_layers=kept_layers,
            )

        def describe() -> object:
            return json.dumps([recipes(), str(engine.dtype), hop]), reducers

        if runner.is_edited:  # no key can stand for the code that an edit may hold
            return read(audio)
        if self._cache_dir is None or min(depths) < OUTPUT:  # the cache has no room for prompts
            return read_in_shares(read, audio, describe, engine.device)
        storage = Storage(self._cache_dir, extractor.cache_limit)
        return read_in_shares(partial(read_with_cache, storage), audio, describe, engine.device)


def _prepare(audio: Audio, standardizes: bool, bands: Bands, windows: Tensor) -> Tensor:
    windows = audio.apply_filters(windows)
    return _apply(bands, standardize(windows) if standardizes else windows)


def _apply(bands: Bands, windows: Tensor) -> Tensor:
    for band in bands:
        windows = band(windows)
    return windows


def _kernels(filters: Sequence[Any]) -> list[list[float]]:
    return [band_filter.kernel.tolist() for band_filter in filters]
