"""Read a published front-end, under the names of ``transformers`` or of fairseq."""

import os
import re

from iwax.nn.frontend import Config, FrontEnd
from iwax.nn.published.files import Weights, read_json, read_weights, take
from iwax.nn.published.hub import Repository
from iwax.nn.wav2vec2 import front_end_class

# From the names of fairseq and of older releases of transformers.
_RENAMES = {
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2(\.1)?\.": r"\1.layer_norm.",
    r"^layer_norm\.": "feature_projection.layer_norm.",
    r"^post_extract_proj\.": "feature_projection.projection.",
    r"\.pos_conv\.0\.": ".pos_conv_embed.conv.",
    r"\.weight_g$": ".parametrizations.weight.original0",
    r"\.weight_v$": ".parametrizations.weight.original1",
    r"\.self_attn_layer_norm\.": ".layer_norm.",
    r"\.self_attn\.": ".attention.",
    r"\.fc1\.": ".feed_forward.intermediate_dense.",
    r"\.fc2\.": ".feed_forward.output_dense.",
    r"\.grep_linear\.": ".gru_rel_pos_linear.",
    r"\.grep_a$": ".gru_rel_pos_const",
    r"\.relative_attention_bias\.": ".rel_attn_embed.",
}
_PRETRAINING_ONLY = ("mask_emb", "masked_spec_embed", "quantizer.", "project_q.", "final_proj.")
_PROJECTION = "feature_projection.projection.weight"


def load_front_end(
    checkpoint: str | os.PathLike[str], n_layers: int, revision: str | None = None
) -> tuple[FrontEnd, bool | None]:
    """Return a checkpoint's first layers, and whether it expects standardised input, if known."""
    repository = Repository(checkpoint, revision)
    config = read_json(repository.require("config.json"))
    try:
        kind = front_end_class(config)
        front_end = kind.from_checkpoint(config, _without_head(read_weights(repository)), n_layers)
    except ValueError as error:
        raise ValueError(f"{checkpoint}: {error}") from None
    return front_end, _expects_standardized_input(repository)


def load_config(checkpoint: str | os.PathLike[str]) -> Config:
    """Read a checkpoint's architecture, and none of its weights."""
    return read_json(Repository(checkpoint).require("config.json"))


def rename_published(weights: Weights) -> Weights:
    """Return a backbone's tensors under today's ``transformers`` names."""
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(_PRETRAINING_ONLY):
            renamed[name] = tensor
    return renamed


def _without_head(weights: Weights) -> Weights:
    """Return a wav2vec 2.0 backbone's tensors, whatever holds it, and other networks' unchanged."""
    for name in weights:
        if name.endswith(_PROJECTION):
            return rename_published(take(weights, name.removesuffix(_PROJECTION)))
    return weights


def _expects_standardized_input(repository: Repository) -> bool | None:
    try:
        file = repository.find("preprocessor_config.json")
    except OSError:
        return None
    if file is None:
        return True if repository.is_local else None
    return bool(read_json(file).get("do_normalize", True))
