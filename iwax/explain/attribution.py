"""``attribute``: one call that explains a clip, for any of the detectors."""

from collections.abc import Callable, Iterable
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted

from iwax._scoring import list_steps, spoof_scores
from iwax._utils import check_count, check_option, progress
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, Audio, SincBandFilter, as_audio
from iwax.audio.view import as_one_clip, is_one_clip
from iwax.audio.waveform import iter_windows, window_starts
from iwax.classifier import IWAXClassifier
from iwax.classifier.shift import quietly
from iwax.detectors import AASISTDetector, SpectrogramDetector
from iwax.explain.layers import LayerTracer
from iwax.explain.maps import Attribution
from iwax.explain.path import trace_aasist, trace_trees
from iwax.extractor import W2V2Extractor

_BATCH_SIZE = 16
_PATH_STEPS = 12


def attribute(
    model: Any,
    clip: Any,
    *,
    method: str | None = None,
    start: float | None = None,
    n_steps: int | None = None,
    **options: Any,
) -> Any:
    """Say which moments and frequencies of a clip gave it its score.

    Parameters
    ----------
    model : fitted estimator
        An iWAX model, an :class:`~iwax.detectors.AASISTDetector` or a
        :class:`~iwax.detectors.SpectrogramDetector`, alone or in a Pipeline after any filters.
    clip : path or waveform
        Or several, in any form that estimators take.
    method : str, default=None
        iWAX and AASIST have one, "path". Spectrogram detectors have "lrp" (their default),
        "deep_taylor" and "integrated_gradients", which needs Captum.
    start : float, default=None
        Where the 4 s to explain begin, in seconds. By default a long clip's most suspect window.
    n_steps : int, default=None
        Gradients along the path: 12 for "path" and 64 for "integrated_gradients".
    **options
        For spectrogram detectors. ``target`` is a label whose logit to explain, in place of the
        margin (or, for Deep Taylor, of the predicted class's logit). ``epsilon=1e-6`` is LRP's.
        ``first_layer`` is Deep Taylor's rule there: "zb", the default, or "w2".

    Returns
    -------
    attribution : Attribution
        Or a list of them, for several clips.

    Examples
    --------
    >>> why = attribute(model, "call.m4a")  # doctest: +SKIP
    >>> why.plot(), why.listen().save("why.wav")  # doctest: +SKIP
    """
    check_is_fitted(model)
    if n_steps is not None:
        check_count("n_steps", n_steps)
    audio = as_one_clip(clip) if is_one_clip(clip) else as_audio(clip)
    steps = list_steps(model)
    filters = [*audio.filters]
    while isinstance(steps[0], SincBandFilter) and len(steps) > 1:
        filters.append(steps.pop(0))
    attributions = []
    with torch.inference_mode(False), torch.enable_grad():
        method, trace = _choose_tracer(steps, method, n_steps, options)
        waveforms = progress(audio.waveforms(), "Explaining", total=len(audio), unit="clip")
        excerpts = (_choose_excerpt(model, audio, waveform, start) for waveform in waveforms)
        while batch := list(islice(excerpts, _BATCH_SIZE if method != "path" else 1)):
            found = trace(Audio([waveform for waveform, _ in batch]).with_filters(*filters))
            attributions += [
                Attribution(waveform=waveform, start=first / SAMPLE_RATE, method=method, **fields)
                for (waveform, first), fields in zip(batch, found, strict=True)
            ]
    return attributions[0] if is_one_clip(clip) else attributions


def _choose_tracer(
    steps: list[Any], method: str | None, n_steps: int | None, options: dict[str, Any]
) -> tuple[str, Callable[[Audio], Iterable[dict[str, Any]]]]:
    n_path_steps = n_steps or _PATH_STEPS
    if not isinstance(steps[-1], SpectrogramDetector):
        check_option("method", method, [None, "path"])
        if options:
            raise TypeError(f"{min(options)} is not an option of method='path'. Leave it out.")
    match steps:
        case [SpectrogramDetector() as detector]:
            return method or "lrp", LayerTracer(detector, method or "lrp", n_steps, **options)
        case [AASISTDetector() as aasist]:
            return "path", lambda audio: [trace_aasist(aasist, audio, n_path_steps)]
        case [IWAXClassifier(extractor_=inner) as classifier] if inner is not None:
            return _choose_tracer([*list_steps(inner), classifier], method, n_steps, options)
        case [W2V2Extractor() as extractor, IWAXClassifier() as trees]:
            return "path", lambda audio: [trace_trees(trees, extractor, audio, n_path_steps)]
    raise TypeError(
        f"Cannot trace a score through {[type(step).__name__ for step in steps]}. Pass the whole "
        "model: any filters, then a W2V2Extractor and an IWAXClassifier, or one of iwax.detectors."
    )


def _choose_excerpt(
    model: Any, audio: Audio, waveform: np.ndarray, start: float | None
) -> tuple[np.ndarray, int]:
    """Return at most a window of the waveform, and its first sample's number."""
    starts, first = window_starts(len(waveform)), 0
    if start is not None:
        if not (isinstance(start, Real) and 0 <= start < len(waveform) / SAMPLE_RATE):
            raise ValueError(
                f"start must be within the clip's {len(waveform) / SAMPLE_RATE:g} s, got {start!r}."
            )
        first = min(round(start * SAMPLE_RATE), starts[-1])
    elif len(starts) > 1 and list_steps(model)[-1].windows == "all":
        with quietly():
            windows = Audio(list(iter_windows(waveform))).with_filters(*audio.filters)
            first = starts[spoof_scores(model, windows).argmax()]
    return waveform[first : first + WINDOW_SAMPLES].copy(), first
