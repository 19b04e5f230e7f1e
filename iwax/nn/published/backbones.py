"""Read a published front-end, under the names of ``transformers`` or of fairseq."""

import os

from iwax.nn.frontend import Config, FrontEnd
from iwax.nn.published.families import family_of_front_end
from iwax.nn.published.files import (
    Weights,
    find_weights,
    naming,
    open_source,
    read_json,
    read_weights,
    take,
)
from iwax.nn.published.hub import Repository
from iwax.nn.published.names import infer_config, rename_published
from iwax.nn.wav2vec2 import front_end_class

_PROJECTION = "feature_projection.projection.weight"


def load_front_end(
    checkpoint: str | os.PathLike[str], n_layers: int, revision: str | None = None
) -> tuple[FrontEnd, bool | None]:
    """Return a checkpoint's first layers, and whether it expects standardised input, if known."""
    repository, file = open_source(checkpoint, revision)
    config_file = repository.find("config.json")
    config = read_json(config_file) if config_file else {}
    with naming(checkpoint):
        if "model_type" in config:  # refuse before the large download
            front_end_class(config)
    weights = read_weights(repository, file or find_weights(repository))
    with naming(checkpoint):
        if family := family_of_front_end(weights):  # a config.json beside these may mislead
            weights = rename_published(take(weights, family.prefixes[0]))
            config = infer_config(weights) | family.preprocessing_fields
        elif config_file is None:
            raise FileNotFoundError(f"{repository.name} has no config.json. Give a model that has.")
        kind = front_end_class(config)
        front_end = kind.from_checkpoint(config, _without_head(weights), n_layers)
    standardizes = family.standardizes if family else _expects_standardized_input(repository)
    return front_end, standardizes


def load_config(checkpoint: str | os.PathLike[str]) -> Config:
    """Read a checkpoint's architecture, and none of its weights."""
    return read_json(Repository(checkpoint).require("config.json"))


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
