"""What the cache keeps of each layer, and how a read is answered from that."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, product
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from iwax.audio import Audio
from iwax.extractor.readout import (
    POSITIONS,
    STATISTICS,
    Pooling,
    Position,
    Reducer,
    SideBySide,
    layers_of,
    reduce_all,
)
from iwax.inference.batches import Batch
from iwax.inference.cache import CachedRead, Entry, Variant
from iwax.inference.engine import Engine
from iwax.inference.storage import Storage
from iwax.nn.frontend import Forward, Geometry, Layer

# A layer's summary has a row for each of these, and is far smaller than its frames.
_SUMMARY_ROWS: list[str | float] = [*STATISTICS, *POSITIONS]


def read_cached(
    storage: Storage,
    engine: Engine,
    audio: Audio,
    hop: int | None,
    reducers: Sequence[Reducer],
    variants: Sequence[tuple[Forward, object]],
    geometry: Geometry,
    *,
    kept_layers: Sequence[Layer],
) -> Iterator[Batch]:
    """Act as the engine does, running only the windows that the cache lacks.

    Each variant is a way to prepare windows, with its recipe. Other frames than those of
    ``kept_layers`` are stored only if the summaries cannot answer.
    """
    layers, blocks = layers_of(reducers), [*map(_summary_blocks, reducers)]
    dtype = "float16" if engine.dtype == torch.float16 else "float32"
    frames, summaries = [], []
    for index, layer in enumerate(layers):
        width = geometry.count_channels(layer)
        shapes = (geometry.n_frames, width), (len(_SUMMARY_ROWS), width)
        frames.append(Entry(f"frames_{layer}", shapes[0], dtype, itemgetter(index)))
        summaries.append(
            Entry(f"summary_{layer}", shapes[1], "float32", partial(_summarize, index))
        )
    # Frames go first, so that a kill cannot leave a summary without them.
    kept = [entry for entry, layer in zip(frames, layers, strict=True) if layer in kept_layers]
    entries = (kept if all(blocks) else frames) + summaries
    stored = [Variant(prepare, [recipe, _SUMMARY_ROWS], entries) for prepare, recipe in variants]
    wanted = summaries if all(blocks) else frames
    for places, values in CachedRead(storage, engine, audio, hop, layers, stored, wanted):
        if all(blocks):
            by_layer = dict(zip(layers, values, strict=True))
            parts = [[by_layer[layer][:, :, row] for layer, row in own] for own in blocks]
            yield Batch(places, [np.concatenate(columns, 2) for columns in parts])
        else:
            yield Batch(places, _reduce_frames(engine, reducers, layers, values))


def _summarize(index: int, states: list[Tensor]) -> Tensor:
    rows = [statistic(states[index]) for statistic in STATISTICS.values()]
    return torch.stack(rows + [Position(at)([states[index]]) for at in POSITIONS], 1)


def _summary_blocks(reducer: Reducer) -> list[tuple[Layer, int]]:
    """Return the layers and summary rows of a reducer's columns, or none if it needs frames."""
    if type(reducer) is SideBySide:
        parts = [*map(_summary_blocks, reducer.parts)]
        return [*chain(*parts)] if all(parts) else []
    if type(reducer) is Pooling:
        return [*product(reducer.layers, map(_SUMMARY_ROWS.index, reducer.statistics))]
    if type(reducer) is Position and reducer.position in POSITIONS:
        return [*product(reducer.layers, [_SUMMARY_ROWS.index(reducer.position)])]
    return []


@torch.no_grad()
def _reduce_frames(
    engine: Engine, reducers: Sequence[Reducer], layers: Sequence[Layer], frames: list[np.ndarray]
) -> list[np.ndarray]:
    """Reduce each layer's frames, of shape (batch, n_variants, n_frames, n_channels)."""
    states = [torch.from_numpy(f).flatten(0, 1).to(engine.device).float() for f in frames]
    batches = zip(*(state.split(engine.batch_size) for state in states), strict=True)
    parts = [reduce_all(reducers, layers, batch) for batch in batches]
    return [
        torch.cat(values).cpu().unflatten(0, frames[0].shape[:2]).numpy()
        for values in zip(*parts, strict=True)
    ]
