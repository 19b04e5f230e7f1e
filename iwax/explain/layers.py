"""The three attribution methods of the spectrogram detectors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from iwax._scoring import sign_of
from iwax._utils import check_option, import_extra
from iwax.audio import Audio
from iwax.detectors import SpectrogramDetector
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


class LayerTracer:
    """Explains batches of clips of at most one window, for a fitted detector."""

    def __init__(
        self,
        detector: SpectrogramDetector,
        method: str,
        n_steps: int | None,
        *,
        target: Any = None,
        epsilon: float = 1e-6,
        first_layer: str = "zb",
    ) -> None:
        check_option("method", method, METHODS)
        check_option("first_layer", first_layer, ["zb", "w2"])
        check_option("target", target, [None, *detector.classes_.tolist()])
        if not epsilon > 0:
            raise ValueError(f"epsilon must be above 0, got {epsilon!r}.")
        self.method, self.n_steps = method, n_steps or 64
        self.rule = DeepTaylor(first_layer) if method == "deep_taylor" else Epsilon(epsilon)
        self.mel, self.network = detector.network_.requires_grad_(False)
        self.device = next(self.network.parameters()).device
        self.grid = MelGrid(*(detector.settings_[n] for n in ("n_mels", "n_fft", "hop_length")))
        self.toward_spoof = sign_of(detector) * torch.tensor([1.0, -1.0], device=self.device)
        self.chosen = None
        if target is not None:
            self.chosen = torch.tensor([c == target for c in detector.classes_[::-1].tolist()])

    def __call__(self, audio: Audio) -> Iterator[dict[str, Any]]:
        """Yield the fields of each clip's attribution."""
        with true_float32():
            images = self.mel(torch.from_numpy(np.asarray(audio)).to(self.device))
            if self.method == "integrated_gradients":
                maps, logits, totals = self._integrate(images)
            else:
                maps, logits = propagate(self.network, images, self.rule, self._start)
                totals = self._start(logits).sum(1)
        if self.method == "deep_taylor":  # rounding leaves specks of the other sign
            maps = (maps * totals[:, None, None]).clamp(min=0) * totals[:, None, None]
        for values, margin, total, waveform in zip(
            maps.cpu().numpy(),
            (logits @ self.toward_spoof).tolist(),
            totals.tolist(),
            audio.waveforms(),
            strict=True,
        ):
            yield {
                "values": self.grid.fold(values, len(waveform)),
                "margin": margin,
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

    def _integrate(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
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
        return torch.cat(maps).detach(), logits, (logits - silent) @ weights
