"""Fine-tuning: which parts of a wav2vec 2.0 model learn, and the back-end that trains them."""

from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from iwax._utils import import_extra
from iwax.nn import backbone, fused
from iwax.nn.frontend import Forward, FrontEnd, Tunable, TuningSettings, standardize


class TunableEncoder(Tunable):
    """Trains the top layers, LoRA or prompts. Below them, the fused pass runs without autograd."""

    def __init__(
        self, front_end: FrontEnd, settings: TuningSettings, prompts: nn.Module | None = None
    ) -> None:
        super().__init__(front_end)
        network, layers = front_end.network.requires_grad_(False), front_end.network.encoder.layers
        self.n_frozen = 0
        # Lists, so that torch does not register these parts of the network a second time.
        self._with_dropout: list[nn.Module] = []
        self._prompts = [] if prompts is None else [prompts.requires_grad_()]
        self._lora = []
        self._stem: Forward | None = None
        if settings.method == "top_layers":
            self._with_dropout = list(layers[-settings.n_trained_layers :].requires_grad_())
            self.n_frozen = len(layers) - len(self._with_dropout)
        elif settings.method == "lora":
            peft, rank = import_extra("peft", "method='lora'"), settings.lora_rank
            lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=["q_proj", "v_proj"])
            self._lora = [peft.get_peft_model(network.encoder, lora)]
        self._recomputed = list(layers[self.n_frozen :]) * settings.gradient_checkpointing
        for layer in self._recomputed:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def train(self, mode: bool = True) -> Self:
        """Switch dropout on or off in the parts that learn. Frozen ones never have it."""
        super().train(mode)
        self.front_end.eval()
        for part in self._with_dropout + self._prompts:
            part.train(mode)
        return self

    def forward(self, windows: Tensor) -> Tensor:
        """Return frames of shape (batch, n_frames, n_channels)."""
        network = self.front_end.network
        if not fused.supports(network.config):
            return super().forward(windows)
        layer = self.front_end.backend_layer
        return backbone.run_layers(
            self._run_stem(windows),
            network.encoder.layers[self.n_frozen :],
            network.encoder.layer_norm if backbone.is_pre_norm(network) else None,
            [layer],
            self._prompts[0](len(windows)) if self._prompts else None,
        )[layer]

    def finish(self) -> FrontEnd:
        """Return the tuned front-end, with any low-rank updates merged into its weights."""
        for adapted in self._lora:
            adapted.merge_and_unload()
        for layer in self._recomputed:
            del layer.forward
        return super().finish()

    @torch.no_grad()
    def _run_stem(self, windows: Tensor) -> Tensor:
        device, dtype = windows.device.type, windows.dtype
        if torch.is_autocast_enabled(device):
            dtype = torch.get_autocast_dtype(device)
        with torch.autocast(device, enabled=False):
            if self._stem is None:
                self._stem = fused.frozen_stem(self.front_end.network, dtype, self.n_frozen)
            batches = windows.split(1 if windows.is_cpu else len(windows))
            return torch.cat([self._stem(batch) for batch in batches]).float()


class TunableSystem(nn.Module):
    """A front-end and a back-end, joined for training: from windows to logits."""

    def __init__(self, tunable: Tunable, backend: nn.Module, *, standardizes: bool) -> None:
        super().__init__()
        self.tunable, self.backend, self.standardizes = tunable, backend, standardizes

    def extra_repr(self) -> str:
        """Return the setting that the weights do not show."""
        return f"standardizes={self.standardizes}"

    def forward(self, windows: Tensor) -> Tensor:
        """Return logits of shape (batch, 2) for windows of shape (batch, 64600)."""
        return self.backend(self.tunable(standardize(windows) if self.standardizes else windows))
