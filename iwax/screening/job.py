"""``screen``: a verdict for each file."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from iwax._steps import list_steps
from iwax._utils import batch_by_size, progress
from iwax.audio import WINDOW_SAMPLES
from iwax.audio.clips import Clip
from iwax.audio.decode import file_size
from iwax.audio.workers import offload
from iwax.detection import unwrap
from iwax.persistence import load_pretrained
from iwax.screening.files import File, check_output, list_files
from iwax.screening.judging import Judge
from iwax.screening.results import Screening
from iwax.screening.rows import Row
from iwax.screening.survey import Survey, as_clip, survey
from iwax.screening.thresholds import default_thresholds

# An interruption loses the batch that is under way, so each is only a second or two of work.
_WINDOWS_PER_CORE, _MAX_BATCH_WINDOWS = 8, 256
_LARGEST_OFFLOADED = 2**23  # bytes. Python cannot exit while a worker reads a long file.
_WORK_PER_SAVE = 50  # times as long as the last save took


def screen(
    sources: File | Iterable[File],
    model: Any = None,
    *,
    csv: File | None = None,
    callback: Callable[[Row], object] | None = None,
) -> Screening:
    """Give each file a verdict: bonafide, spoof, inconclusive, no_speech or unreadable.

    A file that cannot be read gets a row that says why. Channels that carry different speech get
    a row each. Ctrl-C ends the work early, with a warning, and keeps the rows that are finished.

    Parameters
    ----------
    sources : str, path-like or a list of them
        Files and folders. Every file under a folder gets a row, whatever its name.
    model : fitted estimator, str or path-like, default=None
        Any model that scores audio, or a name that :func:`~iwax.load_pretrained` takes. By default
        the detector that comes with iwax. :func:`~iwax.screening.fit_thresholds` gives a model
        known error rates.
    csv : str or path-like, default=None
        A file for the table. It is brought up to date as the work goes on, so that even a crash
        loses little.
    callback : callable, default=None
        Called with each :class:`~iwax.screening.Row` as soon as it is finished.

    Returns
    -------
    screening : Screening
        Its ``table`` has the rows, and its ``to_html`` writes a report.

    Raises
    ------
    FileNotFoundError
        If none of ``sources`` exists.

    Examples
    --------
    >>> screen("inbox", model).table[["path", "verdict", "reason"]]  # doctest: +SKIP
    """
    paths = list_files(sources)
    if csv is not None:
        check_output(csv)
    given = "iwax-base" if model is None else model
    if isinstance(given, str | os.PathLike):
        model = load_pretrained(given)
        name = f"{os.fspath(given)} ({_describe(model)})"
    else:
        name = _describe(model)
    thresholds = getattr(list_steps(model)[-1], "thresholds_", None) or default_thresholds()
    judge = Judge(unwrap(model), thresholds)
    screening = Screening([], len(paths), model, name, thresholds, Path.cwd())

    next_save = 0.0
    try:
        for rows in progress(_judge_all(paths, judge), "Screening", total=len(paths), unit="file"):
            screening.rows.extend(rows)
            if csv is not None and (start := time.monotonic()) >= next_save:
                screening.to_csv(csv)
                next_save = start + _WORK_PER_SAVE * (time.monotonic() - start)
            if callback is not None:
                for row in rows:
                    callback(row)
    except KeyboardInterrupt:
        warnings.warn(
            f"Screening was interrupted, so {screening.n_unscreened:,} of {len(paths):,} files "
            "have no row.",
            stacklevel=2,
        )
    finally:
        if csv is not None and (screening.rows or not paths):  # or else an earlier table stays
            screening.to_csv(csv)
    return screening


def _judge_all(paths: list[str], judge: Judge) -> Iterator[list[Row]]:
    n_windows = _MAX_BATCH_WINDOWS
    if not torch.cuda.is_available():
        n_windows = min(n_windows, _WINDOWS_PER_CORE * torch.get_num_threads())
    for files in batch_by_size(_survey_all(paths), _count_windows, n_windows):
        yield from judge.judge(files)


def _survey_all(paths: list[str]) -> Iterator[tuple[str, Survey]]:
    clips = [*map(as_clip, paths)]
    surveys = offload(survey, clips, _worker_cost)
    for path, clip, found in zip(paths, clips, surveys, strict=True):
        yield path, found or survey(clip)


def _worker_cost(clip: Clip) -> int:
    size = file_size(clip.source)
    return size if size <= _LARGEST_OFFLOADED else 0


def _count_windows(file: tuple[str, Survey]) -> int:
    return max(1, sum(math.ceil(track.n_samples / WINDOW_SAMPLES) for track in file[1].tracks))


def _describe(model: Any) -> str:
    parts = unwrap(model)
    steps = [*parts.transformers, getattr(parts.final, "extractor_", None), parts.final]
    origins = [getattr(step, "name_", getattr(step, "checkpoint", None)) for step in steps]
    return " on ".join([type(parts.final).__name__, *map(str, filter(None, origins))])
