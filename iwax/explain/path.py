r"""Integrated gradients along a path that fades every cell of a clip to its noise floor.

With :math:`f(\alpha)` the log-odds when cell :math:`c` is faded by :math:`\alpha_c`, that cell gets
:math:`-\int_0^1 \partial f / \partial \alpha_c (t \mathbf{1}) \, dt`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from iwax._utils import progress
from iwax.audio import WINDOW_SAMPLES, Audio
from iwax.detection import Unwrapped
from iwax.detection.linearized import Linearized
from iwax.explain.fading import REFERENCE, Fader
from iwax.nn.devices import evaluating, true_float32
from iwax.nn.weights import device_of

_BLUR_CELLS = 2  # around a loud harmonic, neighbouring cells take large values that cancel
_GPU_BATCH_SIZE = 4


def trace_path(model: Unwrapped, audio: Audio, *, n_steps: int = 12) -> Iterator[dict[str, Any]]:
    """Yield the fields of the attribution of each clip, which is at most a window long."""
    for row in range(len(audio)):
        module = model.as_module(audio[[row]])
        fields = _integrate(model, module, audio[[row]].with_filters(*model.filters), n_steps)
        if isinstance(module, Linearized):
            # A head compares with the average training clip. What separates that from the noise
            # floor belongs to no cell in particular, so all share it.
            contributions = model.slope * module.contributions[:-1]
            fields["values"] += (contributions.sum() - fields["total"]) / fields["values"].size
            fields["total"], fields["contributions"] = float(contributions.sum()), contributions
            fields["reference"] = "the average training clip"
        yield fields


def _integrate(model: Unwrapped, module: nn.Module, clip: Audio, n_steps: int) -> dict[str, Any]:
    device = device_of(module)
    fader = Fader(next(clip.waveforms()), device)
    repeats = torch.arange(WINDOW_SAMPLES, device=device) % fader.n_samples

    def score(fades: Tensor) -> Tensor:
        return model.slope * module(clip.apply_filters(fader(fades)[:, repeats]))

    nodes, weights = (
        torch.tensor(a, device=device) for a in np.polynomial.legendre.leggauss(n_steps)
    )
    values = np.zeros(fader.shape)
    batches = torch.arange(n_steps).split(1 if device.type == "cpu" else _GPU_BATCH_SIZE)
    with evaluating(module), true_float32(device):
        for steps in progress(batches, "Attributing"):
            fades = fader.everywhere((1 + nodes[steps]) / 2).requires_grad_()
            (gradient,) = torch.autograd.grad((score(fades) * weights[steps]).sum() / 2, fades)
            values -= gradient.sum(0).cpu().numpy()
        with torch.no_grad():
            whole, on_floor = score(fader.everywhere(torch.arange(2, device=device))).tolist()

    values = gaussian_filter(_net_by_moment(values), _BLUR_CELLS)  # both keep the sum
    gap = whole - on_floor - values.sum()
    return {
        "values": values + gap * np.abs(values) / (np.abs(values).sum() or 1),
        "reference": REFERENCE,
        "total": whole - on_floor,
        "gap": float(gap),
        "grid": fader.grid,
    }


def _net_by_moment(values: np.ndarray) -> np.ndarray:
    """Share each column's sum among its cells of that sign.

    A vowel's formants get large values of opposite signs, which would hide what moves the score.
    """
    net = values.sum(axis=0)
    agreeing = np.where(values * net > 0, values, 0)
    gross = agreeing.sum(axis=0)
    return agreeing * net / np.where(gross == 0, 1, gross)
