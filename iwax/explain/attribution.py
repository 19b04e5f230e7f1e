"""``attribute``: one call that explains a clip, for any model."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
import torch

from iwax._utils import check_count, check_option, progress
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, Audio, as_audio
from iwax.audio.view import as_one_clip, is_one_clip
from iwax.detection import Assessment, Unwrapped, shift, unwrap
from iwax.explain import layers
from iwax.explain.maps import Attribution
from iwax.explain.occlusion import trace_occlusion
from iwax.explain.path import trace_path

_BATCH_SIZE = 16
_TRACERS: dict[str, Callable[..., Iterator[dict[str, Any]]]] = {
    "path": trace_path,
    "occlusion": trace_occlusion,
    **{method: partial(layers.trace_layers, method) for method in layers.METHODS},
}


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
        Any detector, alone or in a Pipeline or calibrator. With ``method="occlusion"``, any model
        that scores audio.
    clip : path or waveform
        Or several, in any form that estimators take.
    method : str, default=None
        iWAX and AASIST have one, "path". Spectrogram detectors have "lrp" (their default),
        "deep_taylor" and "integrated_gradients", which needs Captum. "occlusion" needs no
        gradients, but scores about 150 altered copies of the clip.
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
    parts = unwrap(model)
    methods = [*getattr(parts.detector, "attribution_methods", ["path"]), "occlusion"]
    method = method or methods[0]
    check_option("method", method, methods)
    if n_steps is not None:
        check_count("n_steps", n_steps)
        options["n_steps"] = n_steps
    if unknown := options.keys() - inspect.signature(_TRACERS[method]).parameters:
        raise TypeError(f"{min(unknown)} is not an option of method={method!r}. Leave it out.")

    audio, attributions = as_one_clip(clip) if is_one_clip(clip) else as_audio(clip), []
    rows = progress(range(len(audio)), "Explaining", unit="clip")
    excerpts = (_choose_excerpt(parts, audio[[row]], start) for row in rows)
    with torch.inference_mode(False), torch.enable_grad():
        while batch := list(islice(excerpts, _BATCH_SIZE if method in layers.METHODS else 1)):
            clips = Audio([waveform for waveform, _ in batch]).with_filters(*audio.filters)
            traces = list(_TRACERS[method](parts, clips, **options))
            scored = parts.assess(clips)
            attributions += [
                _describe(scored, row, traces[row], method=method, waveform=waveform, start=seconds)
                for row, (waveform, seconds) in enumerate(batch)
            ]
    if attributions[0].shift_score is not None:
        shift.warn_of_clips(np.array([one.shift_score for one in attributions]), audio)
    return attributions[0] if is_one_clip(clip) else attributions


def _describe(scored: Assessment, row: int, trace: dict[str, Any], **fields: Any) -> Attribution:
    if not scored.has_speech[row]:  # the model gives even odds, so there is nothing to explain
        trace = {"values": 0 * trace["values"], "grid": trace["grid"], "total": 0.0, "gap": 0.0}
        trace["reference"] = "even odds, as it holds no speech"
    shift_score = None if scored.shift_scores is None else float(scored.shift_scores[row])
    return Attribution(margin=float(scored.scores[row]), shift_score=shift_score, **trace, **fields)


def _choose_excerpt(model: Unwrapped, clip: Audio, start: float | None) -> tuple[np.ndarray, float]:
    """Return at most a window of a clip, and where it starts in seconds."""
    waveform, first = next(clip.waveforms()), 0
    if start is not None:
        if not (isinstance(start, Real) and 0 <= start < len(waveform) / SAMPLE_RATE):
            raise ValueError(
                f"start must be within the clip's {len(waveform) / SAMPLE_RATE:g} s, got {start!r}."
            )
        first = min(round(start * SAMPLE_RATE), max(0, len(waveform) - WINDOW_SAMPLES))
    elif len(waveform) > WINDOW_SAMPLES:
        windows = model.assess(Audio([waveform]).with_filters(*clip.filters))
        most_suspect = np.where(windows.votes, windows.window_scores, -np.inf).argmax()
        first = int(windows.places["start"][most_suspect])
    return waveform[first : first + WINDOW_SAMPLES].copy(), first / SAMPLE_RATE
