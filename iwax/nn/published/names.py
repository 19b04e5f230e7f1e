"""What fairseq and ``transformers`` call a backbone's tensors, and what their shapes reveal."""

import math
import re
from collections.abc import Mapping
from statistics import mode

from iwax.nn.frontend import Config
from iwax.nn.published.files import Weights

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
_TO_FAIRSEQ = {
    r"(conv_layers\.\d+)\.conv\.": r"\1.0.",
    r"(conv_layers\.\d+)\.layer_norm\.": r"\1.2.1.",
    r"^feature_projection\.layer_norm\.": "layer_norm.",
    r"^feature_projection\.projection\.": "post_extract_proj.",
    r"\.pos_conv_embed\.conv\.": ".pos_conv.0.",
    r"\.parametrizations\.weight\.original0$": ".weight_g",
    r"\.parametrizations\.weight\.original1$": ".weight_v",
    r"(\.layers\.\d+)\.layer_norm\.": r"\1.self_attn_layer_norm.",
    r"\.attention\.": ".self_attn.",
    r"\.feed_forward\.intermediate_dense\.": ".fc1.",
    r"\.feed_forward\.output_dense\.": ".fc2.",
}
_PRETRAINING_ONLY = (
    *("mask_emb", "masked_spec_embed", "label_embs_concat"),
    *("quantizer.", "project_q.", "final_proj."),
)
_POSITION_WEIGHT = "encoder.pos_conv_embed.conv.parametrizations.weight.original1"
_N_CONVOLUTIONS = 7
_BASE_WIDTH = 768


def rename(name: str, rules: Mapping[str, str]) -> str:
    """Apply each pattern's replacement in turn."""
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def rename_published(weights: Weights) -> Weights:
    """Return a backbone's tensors under today's ``transformers`` names."""
    return {
        rename(name, _RENAMES): tensor
        for name, tensor in weights.items()
        if not name.startswith(_PRETRAINING_ONLY)
    }


def names_in_file(weights: Weights) -> dict[str, str]:
    """Return a file's name for each name that :func:`rename_published` gives its tensors."""
    return {rename(name, _RENAMES): name for name in weights}


def fairseq_name(name: str, config: Config) -> str:
    """Return what fairseq calls a tensor of ``transformers``."""
    name = rename(name, _TO_FAIRSEQ)
    return name.replace(".2.1.", ".2.") if config["feat_extract_norm"] == "group" else name


def count_layers(weights: Weights) -> int:
    """Return the number of a backbone's transformer layers."""
    return len({name.split(".")[2] for name in weights if name.startswith("encoder.layers.")})


def infer_config(weights: Weights) -> Config:
    """Return the architecture of a backbone's renamed tensors.

    Shapes reveal neither the heads, the order of the norms nor the strides. Those follow the rules
    that hold for wav2vec 2.0, MMS, XLS-R and HuBERT at every published size. Each size is a vote of
    many tensors, so that a faulty one stands out later.
    """

    def sizes(pattern: str) -> list[int]:
        return [len(t) for name, t in weights.items() if t.ndim and re.search(pattern, name)]

    def size(pattern: str) -> int:
        return mode(sizes(pattern) or [0])

    width, n_inner = size(r"\.attention\."), size(r"\.intermediate_dense\.")
    n_conv_channels, n_heads = size(r"\.conv_layers\."), 12 if width == _BASE_WIDTH else 16
    if not (width and n_inner and n_conv_channels) or width % n_heads:
        raise ValueError("Its front-end is not wav2vec 2.0 or HuBERT. Give the authors' own file.")
    is_pre_norm = len(sizes(r"conv_layers\.\d+\.layer_norm\.weight")) > _N_CONVOLUTIONS // 2
    config = {
        "model_type": "wav2vec2",
        "hidden_size": width,
        "intermediate_size": n_inner,
        "num_hidden_layers": count_layers(weights),
        "num_attention_heads": n_heads,
        "conv_dim": [n_conv_channels] * _N_CONVOLUTIONS,
        "conv_bias": len(sizes(r"conv_layers\.\d+\.conv\.bias")) > _N_CONVOLUTIONS // 2,
        "feat_extract_norm": "layer" if is_pre_norm else "group",
        "do_stable_layer_norm": is_pre_norm,
    }
    if (position := weights.get(_POSITION_WEIGHT)) is not None and position.ndim == 3:
        config["num_conv_pos_embeddings"] = position.shape[2]
        config["num_conv_pos_embedding_groups"] = width // math.gcd(width, position.shape[1])
    return config
