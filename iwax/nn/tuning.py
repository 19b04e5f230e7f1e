"""A backbone and an AASIST back-end, joined for training."""

from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from iwax._utils import import_extra
from iwax.nn.backbone import is_pre_norm, standardize
from iwax.nn.fused import Forward, frozen_stem
from iwax.nn.prompts import WaveletPrompts, run_prompted


class TunableSystem(nn.Module):
    """Waveforms to logits. Below the first layer that learns, the fast path runs without autograd.

    It starts with the whole backbone frozen: call one of the ``tune_`` methods.
    """

    def __init__(
        self, network: Any, backend: nn.Module, *, standardizes: bool, recompute: bool
    ) -> None:
        super().__init__()
        if network.config.model_type == "wavlm":
            raise ValueError(
                "WavLM's layers cannot be run one by one. Fine-tune another checkpoint."
            )
        self.network: Any = network.requires_grad_(False)
        self.backend, self.standardizes, self.recompute = backend, standardizes, recompute
        self.n_frozen = 0
        self._learning: list[nn.Module] = []
        self._lora: list[Any] = []  # in a list, so that the network is not registered twice
        self._stem: Forward | None = None

    def extra_repr(self) -> str:
        """Return the setting that the weights do not show."""
        return f"standardizes={self.standardizes}"

    def tune_top_layers(self, n_layers: int) -> None:
        """Let the last layers learn."""
        self._learning = list(self.network.encoder.layers[-n_layers:].requires_grad_())
        self.n_frozen = len(self.network.encoder.layers) - len(self._learning)

    def tune_lora(self, rank: int) -> None:
        """Add low-rank updates to every layer's query and value projections."""
        peft = import_extra("peft", "method='lora'")
        config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=["q_proj", "v_proj"])
        self._lora = [peft.get_peft_model(self.network.encoder, config)]

    def tune_prompts(self, n_plain: int, n_wavelet: int) -> None:
        """Add wavelet prompts to the backbone."""
        config = self.network.config
        if config.model_type != "wav2vec2":
            raise ValueError("Wavelet prompts need a wav2vec 2.0 checkpoint. Use another method.")
        self.network.prompts = WaveletPrompts(
            config.num_hidden_layers, config.hidden_size, n_plain, n_wavelet
        )
        self._learning = [self.network.prompts]

    def finish(self) -> Any:
        """Return the tuned backbone, with any low-rank updates merged into its weights."""
        for adapted in self._lora:
            adapted.merge_and_unload()
        return self.network.requires_grad_().eval()

    def train(self, mode: bool = True) -> Self:
        """Switch dropout on or off in the parts that learn. Frozen ones never have it."""
        super().train(mode)
        self.network.eval()
        for part in self._learning:
            part.train(mode)
        return self

    def forward(self, windows: Tensor) -> Tensor:
        """Return logits of shape (batch, 2) for windows of shape (batch, 64600)."""
        encoder, hidden = self.network.encoder, self._run_stem(windows)
        layers = list(encoder.layers[self.n_frozen :])
        if self.recompute and self.training:
            layers = [partial(checkpoint, layer, use_reentrant=False) for layer in layers]
        if hasattr(self.network, "prompts"):
            return self.backend(run_prompted(layers, self.network.prompts(len(hidden)), hidden))
        for layer in layers:
            hidden = layer(hidden)
        return self.backend(encoder.layer_norm(hidden) if is_pre_norm(self.network) else hidden)

    @torch.no_grad()
    def _run_stem(self, windows: Tensor) -> Tensor:
        device = windows.device.type
        dtype = (
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else windows.dtype
        )
        with torch.autocast(device, enabled=False):
            self._stem = self._stem or frozen_stem(self.network, dtype, self.n_frozen)
            windows = standardize(windows) if self.standardizes else windows
            batches = windows.split(1 if windows.is_cpu else len(windows))
            return torch.cat([self._stem(batch) for batch in batches]).float()
