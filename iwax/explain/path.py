"""Carry a score back to a clip's cells, through a network that reads waveforms.

These networks hardly notice loudness, so a straight path to silence would stay flat and then jump.
Ours fades each cell, evenly in decibels, to the level of the clip's quiet cells.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from iwax._scoring import sign_of
from iwax._utils import progress
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.detectors import AASISTDetector
from iwax.explain.grid import MelGrid
from iwax.extractor import FrameFeatures, W2V2Extractor
from iwax.extractor.readout import read_out
from iwax.nn.backbone import VARIANCE_FLOOR, stock_frames
from iwax.nn.devices import evaluating, true_float32

Score = Callable[[Tensor], Tensor]
_FLOOR_QUANTILE, _MAX_FADE = 0.1, 1e-4
_MIN_DEPARTURE = 0.3  # in standard deviations: nearer the average, a channel's slope is noise
_BLUR_CELLS = 2  # around a loud harmonic, neighbouring cells take large values that cancel
_GPU_BATCH_SIZE = 4


def trace_trees(
    classifier: Any, extractor: W2V2Extractor, audio: Audio, n_steps: int
) -> dict[str, Any]:
    """Return the fields of an attribution for one clip of at most a window.

    A channel's contribution is owed to how far it lies from its training average. The path says
    how much of that each cell made. The rest was there on the floor, which all cells share.
    """
    if classifier.readout_moments_ is None:
        raise ValueError("This model was saved without its training averages. Fit it again.")
    readout = classifier.readout_ if extractor.readout is None else extractor.readout
    features = FrameFeatures(audio, extractor).read_out(readout)
    shap = sign_of(classifier) * classifier.booster_.contributions(features)[0]
    contributions, (mean, deviation) = shap[:-1], classifier.readout_moments_
    departure = features[0] - mean
    spread = departure**2 + (_MIN_DEPARTURE * deviation) ** 2
    slopes = contributions * departure / np.where(spread > 0, spread, 1)

    network = extractor.network
    weights = torch.tensor(slopes, dtype=torch.float32, device=network.device)
    prepare = _fixed_front(audio, extractor, network.device)
    with evaluating(network), true_float32():
        fields = _integrate(
            lambda windows: read_out(stock_frames(network, prepare(windows)), readout) @ weights,
            audio,
            network.device,
            n_steps,
        )
    fields["values"] += (contributions.sum() - fields["total"]) / fields["values"].size
    return fields | {
        "margin": float(shap.sum()),
        "total": float(contributions.sum()),
        "reference": "the average training clip",
        "contributions": contributions,
    }


def trace_aasist(detector: AASISTDetector, audio: Audio, n_steps: int) -> dict[str, Any]:
    """Return the fields of an attribution for one clip of at most a window."""
    back_end, extractor, sign = detector.network_, detector.extractor_, sign_of(detector)
    device = next(back_end.parameters()).device
    prepare = _fixed_front(audio, extractor, device)

    def margin(windows: Tensor) -> Tensor:
        inputs = prepare(windows)
        if extractor is not None:
            inputs = stock_frames(extractor.network, inputs, for_backend=True)
        logits = back_end(inputs)
        return sign * (logits[:, 0] - logits[:, 1])

    with evaluating(back_end if extractor is None else extractor.network), true_float32():
        return _integrate(margin, audio, device, n_steps)


def _fixed_front(audio: Audio, extractor: W2V2Extractor | None, device: torch.device) -> Score:
    """Return the filters, then the standardisation that the whole clip gets."""
    if extractor is None or not extractor._standardizes():
        return audio.apply_filters
    variance, mean = torch.var_mean(torch.tensor(audio[0], device=device), correction=0)
    deviation = (variance + VARIANCE_FLOOR).sqrt()
    return lambda windows: (audio.apply_filters(windows) - mean) / deviation


def _integrate(score: Score, audio: Audio, device: torch.device, n_steps: int) -> dict[str, Any]:
    grid, waveform = MelGrid(), torch.tensor(next(audio.waveforms()), device=device)
    spectrogram, shares = grid.analyze(waveform), grid.shares().to(device)
    levels = spectrogram.abs().clamp(min=1e-20)
    floor = torch.maximum(levels.quantile(_FLOOR_QUANTILE), _MAX_FADE * levels.max())
    full_fade = (floor / levels).log().clamp(max=0)
    repeats = torch.arange(WINDOW_SAMPLES, device=device) % len(waveform)

    def score_faded(fades: Tensor) -> Tensor:
        faded = spectrogram * (shares @ fades * full_fade).exp()
        return score(grid.synthesize(faded, len(waveform))[:, repeats])

    def everywhere(fades: Tensor) -> Tensor:
        return fades.float()[:, None, None].repeat(1, grid.n_mels, levels.shape[1])

    nodes, weights = (
        torch.tensor(a, device=device) for a in np.polynomial.legendre.leggauss(n_steps)
    )
    values = np.zeros((grid.n_mels, levels.shape[1]))
    batches = torch.arange(n_steps).split(1 if device.type == "cpu" else _GPU_BATCH_SIZE)
    for steps in progress(batches, "Attributing"):
        fades = everywhere((1 + nodes[steps]) / 2).requires_grad_()
        (gradient,) = torch.autograd.grad((score_faded(fades) * weights[steps]).sum() / 2, fades)
        values -= gradient.sum(0).cpu().numpy()
    with torch.no_grad():
        whole, on_floor = score_faded(everywhere(torch.arange(2, device=device))).tolist()

    values = gaussian_filter(_net_by_moment(values), _BLUR_CELLS)  # both keep the sum
    gap = whole - on_floor - values.sum()
    return {
        "values": values + gap * np.abs(values) / (np.abs(values).sum() or 1),
        "margin": whole,
        "reference": "the clip faded to its noise floor",
        "total": whole - on_floor,
        "gap": float(gap),
        "grid": grid,
    }


def _net_by_moment(values: np.ndarray) -> np.ndarray:
    """Share each column's sum among its cells of that sign.

    A vowel's formants pull hard against each other, and would outshine what moves the score.
    """
    net = values.sum(axis=0)
    agreeing = np.where(values * net > 0, values, 0)
    gross = agreeing.sum(axis=0)
    return agreeing * net / np.where(gross == 0, 1, gross)
