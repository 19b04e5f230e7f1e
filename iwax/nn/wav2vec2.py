"""The front-ends of the wav2vec 2.0 family."""

import re
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from iwax.nn import backbone, fused
from iwax.nn.frontend import (
    OUTPUT,
    Config,
    FrontEnd,
    Geometry,
    Layer,
    StatesForward,
    Tunable,
    TuningSettings,
)
from iwax.nn.prompts import WaveletPrompts
from iwax.nn.tuning import TunableEncoder


class Wav2Vec2FrontEnd(FrontEnd):
    """A ``transformers`` model of the wav2vec 2.0 family, on the fused pass where that applies."""

    @classmethod
    def build(cls, config: Config) -> nn.Module:
        """Return the ``transformers`` model."""
        return backbone.empty_backbone(config)

    @classmethod
    def from_config(cls, config: Config, weights: Mapping[str, Tensor]) -> Self:
        """Build one, with wavelet prompts if the weights hold them."""
        config, kind = backbone.complete_config(config), cls
        if "prompts.plain" in weights:
            sizes = [weights[f"prompts.{name}"].shape[1] for name in ("plain", "wavelet")]
            config, kind = config | {"prompts": sizes}, PromptedFrontEnd  # type: ignore[assignment]
        return super(Wav2Vec2FrontEnd, kind).from_config(config, weights)

    @classmethod
    def from_checkpoint(cls, config: Config, weights: Mapping[str, Tensor], n_layers: int) -> Self:
        """Keep the first ``n_layers``, with the encoder's own layer norm, and drop any head."""
        config = backbone.complete_config(config)
        if n_layers > config["num_hidden_layers"]:
            raise ValueError(
                f"n_layers={n_layers}, but it has {config['num_hidden_layers']} layers. "
                "Lower n_layers."
            )
        kept = {}
        for name in weights:
            layer = re.match(r"encoder\.layers\.(\d+)", name)
            is_backbone = name.startswith(("feature_extractor.", "feature_projection.", "encoder."))
            if is_backbone and (layer is None or int(layer[1]) < n_layers):
                kept[name] = weights[name].float()
        if config["model_type"] == "unispeech-sat":  # it has this tensor even without masking
            kept["masked_spec_embed"] = torch.zeros(config["hidden_size"])
        return cls.from_config(config | {"num_hidden_layers": n_layers}, kept)

    @property
    def geometry(self) -> Geometry:
        """The numbers of layers and channels, and the frames' width and hop."""
        return backbone.measure(self.network)

    def forward(self, windows: Tensor, layers: Sequence[Layer] = (OUTPUT,)) -> list[Tensor]:
        """Run the ``transformers`` modules."""
        with backbone.recording_feed_forward(self.network, layers) as activations:
            states = self._run(windows, layers)
        n_frames = states[OUTPUT].shape[1]  # prompts come before the frames
        states |= {layer: values[:, -n_frames:] for layer, values in activations.items()}
        return [states[layer] for layer in layers]

    def _run(self, windows: Tensor, layers: Sequence[Layer]) -> dict[Layer, Tensor]:
        outputs = self.network(windows, output_hidden_states=set(layers) != {OUTPUT})
        return dict([*enumerate(outputs.hidden_states or ()), (OUTPUT, outputs.last_hidden_state)])

    def for_inference(self, dtype: torch.dtype) -> StatesForward:
        """Return the fused pass, unless it would leave out something that this network does."""
        if fused.supports(self.network.config) and not self.edits():
            return fused.inference_pass(self.network, dtype, self._prompts())
        return super().for_inference(dtype)

    def _prompts(self) -> nn.Module | None:
        return None

    def check_tuning(self, settings: TuningSettings) -> None:
        """Raise if this front-end cannot be tuned in this way."""
        model_type = self.settings["model_type"]
        if settings.method == "lora" and model_type == "wavlm":
            raise ValueError("WavLM's attention would bypass LoRA. Use method='top_layers'.")
        if settings.method == "wavelet_prompts" and model_type != "wav2vec2":
            raise ValueError("Wavelet prompts need a wav2vec 2.0 checkpoint. Use another method.")

    def for_tuning(self, settings: TuningSettings) -> Tunable:
        """Freeze all but what the method trains."""
        if settings.method != "wavelet_prompts":
            return TunableEncoder(self, settings)
        config = self.network.config
        sizes = [settings.n_plain_prompts, settings.n_wavelet_prompts]
        self.network.prompts = WaveletPrompts(config.num_hidden_layers, config.hidden_size, *sizes)
        prompted = PromptedFrontEnd(self.network, self.settings | {"prompts": sizes})
        return TunableEncoder(prompted, settings, self.network.prompts)


class PromptedFrontEnd(Wav2Vec2FrontEnd):
    """wav2vec 2.0 with wavelet prompts. Only a back-end reads the prompts' positions."""

    backend_layer = backbone.WITH_PROMPTS

    @classmethod
    def build(cls, config: Config) -> nn.Module:
        """Return the ``transformers`` model, with the prompts as one more part."""
        network = super().build(config)
        sizes = config["num_hidden_layers"], config["hidden_size"], *config["prompts"]
        network.prompts = WaveletPrompts(*sizes)
        return network

    def _run(self, windows: Tensor, layers: Sequence[Layer]) -> dict[Layer, Tensor]:
        """Run the model's parts in turn, since its own forward pass knows no prompts."""
        network, encoder = self.network, self.network.encoder
        hidden = network.feature_projection(network.feature_extractor(windows).mT)[0]
        hidden = hidden + encoder.pos_conv_embed(hidden)
        final_norm = encoder.layer_norm if backbone.is_pre_norm(network) else None
        hidden = hidden if final_norm else encoder.layer_norm(hidden)
        prompts = network.prompts(len(hidden))
        return backbone.run_layers(hidden, encoder.layers, final_norm, [*layers, OUTPUT], prompts)

    def _prompts(self) -> nn.Module:
        return self.network.prompts


FRONT_ENDS: dict[str, type[FrontEnd]] = dict.fromkeys(backbone.FAMILY, Wav2Vec2FrontEnd)
"""The class for each ``model_type`` that a checkpoint's ``config.json`` may name."""


def front_end_class(config: Config) -> type[FrontEnd]:
    """Return the class that builds an architecture."""
    if (model_type := config.get("model_type")) not in FRONT_ENDS:
        raise ValueError(f"It is a {model_type!r} model. Use one of {list(FRONT_ENDS)}.")
    return FRONT_ENDS[model_type]
