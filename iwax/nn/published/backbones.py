"""Read a published front-end, under the names of ``transformers`` or of fairseq."""

import os
from contextlib import suppress

from iwax.nn.frontend import Config, FrontEnd
from iwax.nn.published.families import family_of_front_end
from iwax.nn.published.files import (
    Weights,
    find_weights,
    naming,
    open_source,
    pop_prefixed,
    read_json,
    read_weights,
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
    with naming(checkpoint):
        _check_before_download(repository)
    weights = read_weights(repository, file or find_weights(repository))
    family = family_of_front_end(weights)  # a config.json beside such weights may mislead
    config = {} if family else read_json(repository.require("config.json"))
    with naming(checkpoint):
        if family:
            weights = rename_published(pop_prefixed(weights, family.prefixes[0]))
            config = infer_config(weights) | family.preprocessing_fields
        kind = front_end_class(config)
        front_end = kind.from_checkpoint(config, _without_head(weights), n_layers)
    standardizes = family.standardizes if family else _expects_standardized_input(repository)
    return front_end, standardizes


def load_config(checkpoint: str | os.PathLike[str]) -> Config:
    """Read a checkpoint's architecture, and none of its weights."""
    return read_json(Repository(checkpoint).require("config.json"))


def _check_before_download(repository: Repository) -> None:
    """Refuse a hub model of another kind by its configuration, since its weights are large."""
    with suppress(ConnectionError):
        file = None if repository.is_local else repository.find("config.json")
        if file and "model_type" in (config := read_json(file)):
            front_end_class(config)


def _without_head(weights: Weights) -> Weights:
    """Return a wav2vec 2.0 backbone's tensors, whatever holds it, and other networks' unchanged."""
    for name in weights:
        if name.endswith(_PROJECTION):
            return rename_published(pop_prefixed(weights, name.removesuffix(_PROJECTION)))
    return weights


def _expects_standardized_input(repository: Repository) -> bool | None:
    try:
        file = repository.find("preprocessor_config.json")
    except OSError:
        return None
    if file is None:
        return True if repository.is_local else None
    return bool(read_json(file).get("do_normalize", True))
