"""The three attribution methods of the spectrogram detectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwax._utils import check_option, import_extra
from iwax.audio import Audio
from iwax.detection import Unwrapped
from iwax.explain.grid import MelGrid
from iwax.explain.relevance import DeepTaylor, Epsilon, propagate
from iwax.nn.devices import true_float32

METHODS = ("lrp", "integrated_gradients", "deep_taylor")
_REFERENCES = {
    "lrp": "a score of zero, with the biases keeping a share",
    "integrated_gradients": "silence",
    "deep_taylor": "nothing: it holds shares of one logit",
}
_STEPS_AT_ONCE = 16


def trace_layers(
    method: str,
    model: Unwrapped,
    audio: Audio,
    *,
    n_steps: int = 64,
    target: Any = None,
    epsilon: float = 1e-6,
    first_layer: str = "zb",
) -> Iterator[dict[str, Any]]:
    """Yield the fields of the attribution of each clip, which is at most a window long."""
    check_option("first_layer", first_layer, ["zb", "w2"])
    check_option("target", target, [None, *model.final.classes_.tolist()])
    if not epsilon > 0:
        raise ValueError(f"epsilon must be above 0, got {epsilon!r}.")
    rule = DeepTaylor(first_layer) if method == "deep_taylor" else Epsilon(epsilon)
    return _Tracer(model, method, rule, n_steps, target)(audio.with_filters(*model.filters))


class _Tracer:
    def __init__(
        self, model: Unwrapped, method: str, rule: DeepTaylor | Epsilon, n_steps: int, target: Any
    ) -> None:
        detector = model.final
        self.method, self.rule, self.n_steps = method, rule, n_steps
        self.mel, self.network = detector.as_module().network.requires_grad_(False)
        self.device = next(self.network.parameters()).device
        self.grid = MelGrid(*(detector.settings_[n] for n in ("n_mels", "n_fft", "hop_length")))
        slope = np.sign(model.slope) if method == "deep_taylor" else model.slope  # shares stay so
        self.toward_spoof = float(slope) * torch.tensor([1.0, -1.0], device=self.device)
        self.chosen = None
        if target is not None:
            self.chosen = torch.tensor([c == target for c in detector.classes_[::-1].tolist()])

    def __call__(self, audio: Audio) -> Iterator[dict[str, Any]]:
        """Yield the fields of each clip's attribution."""
        with true_float32(self.device):
            images = self.mel(torch.from_numpy(np.asarray(audio)).to(self.device))
            if self.method == "integrated_gradients":
                maps, totals = self._integrate(images)
            else:
                maps, logits = propagate(self.network, images, self.rule, self._start)
                totals = self._start(logits).sum(1)
        if self.method == "deep_taylor":  # rounding leaves specks of the other sign
            maps = (maps * totals[:, None, None]).clamp(min=0) * totals[:, None, None]
        traced = zip(maps.cpu().numpy(), totals.tolist(), audio.waveforms(), strict=True)
        for values, total, waveform in traced:
            yield {
                "values": self.grid.fold(values, len(waveform)),
                "reference": _REFERENCES[self.method],
                "total": total,
                "gap": total - float(values.sum(dtype=float)),
                "grid": self.grid,
            }

    def _weights(self, logits: Tensor) -> Tensor:
        """Return the weight of each logit in the score to explain, so that positive means spoof."""
        if self.chosen is not None:
            return (self.chosen.to(logits) * self.toward_spoof).expand_as(logits)
        if self.method == "deep_taylor":
            return torch.nn.functional.one_hot(logits.argmax(1), 2) * self.toward_spoof
        return self.toward_spoof.expand_as(logits)

    def _start(self, logits: Tensor) -> Tensor:
        return self._weights(logits) * (1 if self.method == "deep_taylor" else logits)

    def _integrate(self, images: Tensor) -> tuple[Tensor, Tensor]:
        captum = import_extra("captum.attr", "method='integrated_gradients'")
        logits, silent = self.network(images), self.network(torch.zeros_like(images[:1]))
        weights = self._weights(logits)[0]
        method = captum.IntegratedGradients(lambda path: self.network(path) @ weights)
        # cuDNN has no backward pass for an LSTM in eval mode. Nothing here has dropout.
        self.network.train()
        maps = [
            method.attribute(image, n_steps=self.n_steps, internal_batch_size=_STEPS_AT_ONCE)
            for image in images.split(1)
        ]
        self.network.eval()
        return torch.cat(maps).detach(), (logits - silent) @ weights
