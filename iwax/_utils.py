"""Small things that every part shares."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from tqdm.auto import tqdm

MEMORY_BUDGET = 2**30
"""Bytes that a lazy view may take as one dense array."""


def progress(steps: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    """Return a progress bar that appears only once the work has proved slow."""
    return tqdm(steps, desc=title, delay=2, leave=False, **options)


@contextmanager
def restoring_on_failure(estimator: object) -> Iterator[None]:
    """Put an estimator's attributes back if the block fails, so that a failed fit loses nothing."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise


def import_extra(module: str, feature: str) -> Any:
    """Import a library that only one feature needs, or say how to get it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # torchaudio raises OSError beside another torch build
        command = "--upgrade torch torchaudio" if package == "torchaudio" else package
        raise ImportError(f"{feature} needs {package}: pip install {command}") from error


def check_option(name: str, value: object, options: Iterable[object]) -> None:
    """Raise unless the argument called ``name`` is one of ``options``."""
    options = list(options)
    if value not in options:
        raise ValueError(f"{name} must be one of {options}, got {value!r}.")


def check_count(name: str, value: object, minimum: int = 1) -> None:
    """Raise unless the argument called ``name`` is a whole number of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}.")


def check_scores(values: Any, n_trials: int, name: str) -> np.ndarray:
    """Return the argument called ``name`` as finite float64 numbers, one for each trial."""
    try:
        scores = np.asarray(values, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}.") from None
    if scores.shape != (n_trials,):
        raise ValueError(
            f"{name} must have shape ({n_trials},), got {scores.shape}. Pass one number for each."
        )
    if (bad := ~np.isfinite(scores)).any():
        raise ValueError(
            f"{bad.sum():,} of the {n_trials:,} values of {name} are NaN or infinite, such as "
            f"{scores[bad][0]} in row {bad.argmax()}. Find the cause and compute them again."
        )
    return scores


def check_shares(weights: Any, n_parts: int) -> np.ndarray:
    """Return the argument called ``weights`` as shares that add up to 1, equal for None."""
    shares = np.ones(n_parts) if weights is None else check_scores(weights, n_parts, "weights")
    if (shares < 0).any() or not shares.any():
        raise ValueError(f"weights must have one above 0 and none below, got {shares.tolist()}.")
    return shares / shares.sum()


def check_spans(values: Any, name: str) -> np.ndarray:
    """Return the argument called ``name`` as starts and ends in seconds, of shape (n_spans, 2)."""
    try:
        spans = np.array([(start, end) for start, end in values], float).reshape(-1, 2)
    except (TypeError, ValueError):
        spans = np.full((1, 2), np.nan)
    if not ((spans[:, 0] >= 0) & (spans[:, 0] <= spans[:, 1])).all():
        raise ValueError(
            f"{name} must be pairs of seconds with 0 <= start <= end, got {values!r:.80}."
        )
    return spans


def edges_around(centres: np.ndarray, end: float) -> np.ndarray:
    """Return the edges of cells from 0 to ``end``, which lie halfway between their centres."""
    return np.concatenate([[0], (centres[:-1] + centres[1:]) / 2, [end]])


def is_inside(times: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Tell which times lie in any of the spans, which may overlap."""
    starts, ends = np.sort(spans.T)
    return starts.searchsorted(times, "right") > ends.searchsorted(times, "right")


def tenths(values: np.ndarray) -> list[np.ndarray]:
    """Split values into the paper's ten intervals, or one for each if they are fewer."""
    return np.array_split(values, min(10, len(values)))


def check_dense_size(shape: tuple[int, ...], remedy: str) -> None:
    """Raise if a float32 array of this shape would pass the memory budget."""
    if not fits_budget(shape):
        raise ValueError(
            f"An array of shape {shape} would take over {MEMORY_BUDGET / 2**30:g} GiB. {remedy}"
        )


def fits_budget(shape: tuple[int, ...]) -> bool:
    """Tell whether a float32 array of this shape stays within the memory budget."""
    return bool(4 * np.prod(shape) <= MEMORY_BUDGET)


def select_rows(key: Any, n_rows: int) -> Any:
    """Turn an index into a row number or an array of them; scikit-learn sends ``[rows, ...]``."""
    if isinstance(key, tuple) and len(key) == 2 and key[1] is Ellipsis:
        key = key[0]
    if isinstance(key, tuple):
        raise IndexError("Only clips can be indexed here: use an integer, a slice, rows or a mask.")
    if isinstance(key, int | np.integer):
        return range(n_rows)[key]
    return np.arange(n_rows)[key]


def choose_held_out(
    targets: np.ndarray, fraction: float, rng: np.random.Generator, among: Any = True
) -> np.ndarray:
    """Return a mask that holds out the same share of each class, as far as ``among`` allows."""
    held_out, allowed = np.zeros(len(targets), bool), np.broadcast_to(among, len(targets))
    ends = np.unique(targets, return_counts=True)[1].cumsum()
    for members in np.split(targets.argsort(kind="stable"), ends[:-1])[::-1]:
        rows = rng.permutation(members[allowed[members]])
        held_out[rows[: round(fraction * len(members))]] = True
    return held_out


def batch_by_size(
    items: Iterable[Any], size_of: Callable[[Any], int], least: int
) -> Iterator[list[Any]]:
    """Yield lists of items, each closed once their sizes add up to ``least``."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if total >= least:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def read_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Yield the items, making the next in a thread while this one is used."""
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(next, items, None)
            yield item
