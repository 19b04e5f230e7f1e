"""What the cache keeps of each layer, and how a read is answered from that."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from iwax.audio import Audio
from iwax.extractor.readout import (
    POSITIONS,
    STATISTICS,
    Pooling,
    Position,
    Reducer,
    layers_of,
    reduce_all,
)
from iwax.inference.batches import Batch
from iwax.inference.cache import CachedRead, Entry, Variant
from iwax.inference.engine import Engine
from iwax.nn.frontend import Forward

# A layer's summary has a row for each of these, and is far smaller than its frames.
_SUMMARY_ROWS: list[str | float] = [*STATISTICS, *POSITIONS]


def read_cached(
    folder: Path,
    engine: Engine,
    audio: Audio,
    hop: int | None,
    reducers: Sequence[Reducer],
    variants: Sequence[tuple[Forward, object]],
    shape: tuple[int, int],
    *,
    keeps_frames: bool,
) -> Iterator[Batch]:
    """Act as the engine does, running only the windows that the cache lacks.

    Each variant is a way to prepare windows, with its recipe. ``shape`` is one layer's frames'.
    Unless ``keeps_frames``, frames are stored only if the summaries cannot answer.
    """
    layers = layers_of(reducers)
    dtype = "float16" if engine.dtype == torch.float16 else "float32"
    frames = [_frames_entry(layers, layer, shape, dtype) for layer in layers]
    summaries = [_summary_entry(layers, layer, shape[1]) for layer in layers]
    needs_frames = not all(map(_summary_rows, reducers))
    # Frames go first, so that a kill cannot leave a summary without them.
    entries = frames + summaries if needs_frames or keeps_frames else summaries
    stored = [Variant(prepare, [recipe, _SUMMARY_ROWS], entries) for prepare, recipe in variants]
    wanted = frames if needs_frames else summaries
    for places, values in CachedRead(folder, engine, audio, hop, layers, stored, wanted):
        states = np.stack(values, 2)  # (batch, n_variants, n_layers, n_rows, n_channels)
        if needs_frames:
            yield Batch(places, _reduce_frames(engine, reducers, layers, states))
        else:
            yield Batch(places, [_from_summaries(r, layers, states) for r in reducers])


def _frames_entry(layers: tuple[int, ...], layer: int, shape: tuple[int, int], dtype: str) -> Entry:
    return Entry(f"frames{layer:+}", shape, dtype, lambda states: states[:, layers.index(layer)])


def _summary_entry(layers: tuple[int, ...], layer: int, n_channels: int) -> Entry:
    parts: list[Reducer] = [Pooling((layer,), tuple(STATISTICS))]
    parts += [Position(position, (layer,)) for position in POSITIONS]
    shape = len(_SUMMARY_ROWS), n_channels
    return Entry(
        f"summary{layer:+}",
        shape,
        "float32",
        lambda states: torch.cat(reduce_all(parts, layers, states), 1).unflatten(1, shape),
    )


def _summary_rows(reducer: Reducer) -> list[int]:
    """Return the rows of a summary that a reducer asks for, or none if it needs the frames."""
    if type(reducer) is Pooling:
        return [_SUMMARY_ROWS.index(name) for name in reducer.statistics]
    if type(reducer) is Position and reducer.position in POSITIONS:
        return [_SUMMARY_ROWS.index(reducer.position)]
    return []


def _from_summaries(reducer: Reducer, layers: tuple[int, ...], summaries: np.ndarray) -> np.ndarray:
    chosen = summaries[:, :, [layers.index(layer) for layer in reducer.layers]]
    return chosen[:, :, :, _summary_rows(reducer)].reshape(*summaries.shape[:2], -1)


@torch.no_grad()
def _reduce_frames(
    engine: Engine, reducers: Sequence[Reducer], layers: tuple[int, ...], frames: np.ndarray
) -> list[np.ndarray]:
    states = torch.from_numpy(frames).flatten(0, 1).to(engine.device).float()
    parts = [reduce_all(reducers, layers, part) for part in states.split(engine.batch_size)]
    return [
        torch.cat(values).cpu().unflatten(0, frames.shape[:2]).numpy()
        for values in zip(*parts, strict=True)
    ]
