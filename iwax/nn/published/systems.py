"""A published detector as one network, and the strict reading of its file."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from iwax.nn.backbone import complete_config
from iwax.nn.frontend import OUTPUT, VARIANCE_FLOOR, Config
from iwax.nn.published import classifiers
from iwax.nn.published.families import CLASSIFIER, FAMILIES, Family
from iwax.nn.published.files import Weights, pop_prefixed, read_json
from iwax.nn.published.hub import Repository
from iwax.nn.published.names import (
    fairseq_name,
    infer_config,
    names_in_file,
    rename,
    rename_published,
)
from iwax.nn.wav2vec2 import Wav2Vec2FrontEnd
from iwax.nn.weights import check_tensors, rebuild

_FRONT_END, _BACKEND = "front_end.network.", "backend."


class Architecture(NamedTuple):
    """All that rebuilds a system besides its weights, as JSON values."""

    family: str
    config: Config
    """The front-end's. It has a ``variance_floor`` if the audio is standardised."""
    layers: list[int]
    """The states that the back-end reads."""


class System(nn.Module):
    """A front-end and a back-end, whose two logits are spoof, then bona fide."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        name, config, layers = architecture
        self.family, self.layers = FAMILIES[name], tuple(layers)
        self.variance_floor: float | None = config.get("variance_floor")
        self.front_end = Wav2Vec2FrontEnd(Wav2Vec2FrontEnd.build(config), config)
        self.backend: Any = self.family.make_backend(self.front_end)

    def pre_emphasize(self, waveforms: Tensor) -> Tensor:
        """Apply the family's pre-emphasis, if it has one, along the last axis."""
        if not self.family.pre_emphasis:
            return waveforms
        return waveforms - self.family.pre_emphasis * nn.functional.pad(waveforms[..., :-1], (1, 0))

    def standardize(self, waveforms: Tensor, like: Tensor | None = None) -> Tensor:
        """Apply the standardisation, if there is one, with each waveform's moments or another's."""
        if self.variance_floor is None:
            return waveforms
        measured = waveforms if like is None else like
        variance, mean = torch.var_mean(measured, -1, correction=0, keepdim=True)
        return (waveforms - mean) / (variance + self.variance_floor).sqrt()

    def preprocess(self, waveforms: Tensor) -> Tensor:
        """Apply both steps to audio of shape (batch, n_samples)."""
        return self.standardize(self.pre_emphasize(waveforms))

    def embed(self, waveforms: Tensor) -> Tensor:
        """Return the embeddings of preprocessed audio of shape (batch, n_samples)."""
        return self.backend.embed(*self.front_end(waveforms, self.layers))

    def forward(self, waveforms: Tensor) -> Tensor:
        """Return logits of shape (batch, 2), for audio that is not yet preprocessed."""
        return self.backend.out_layer(self.embed(self.preprocess(waveforms)))


def restore_system(architecture: Architecture, weights: Weights, *, copy: bool = True) -> System:
    """Build a system on the CPU and in eval mode, around its weights or a copy of them."""
    system = rebuild(lambda: System(architecture), weights, copy=copy)
    system.backend.to(memory_format=torch.channels_last)
    return system


def read_system(
    family: Family, weights: Weights, repository: Repository, spoof_label: str | int | None
) -> tuple[Architecture, Weights]:
    """Check a file's tensors, and return a copy of them under the names of a :class:`System`."""
    others, spoof_logit = dict(weights), 0
    if family is CLASSIFIER:
        fields = read_json(repository.require("config.json"))
        spoof_logit = classifiers.find_spoof_logit(fields, spoof_label)
        architecture, prefix = _describe_classifier(fields, repository), f"{fields['model_type']}."
        front = pop_prefixed(others, prefix)
    else:
        front = pop_prefixed(others, prefix := family.prefixes[0])
        config = complete_config(
            infer_config(rename_published(front)) | family.preprocessing_fields
        )
        every_layer = [*range(1, config["num_hidden_layers"] + 1)]
        architecture = Architecture(
            family.name, config, every_layer if family.reads_every_layer else [OUTPUT]
        )
    own_names = names_in_file(front)

    def name_in_file(name: str) -> str:
        if name.startswith(_BACKEND):
            return rename(name.removeprefix(_BACKEND), family.backend_names)
        name = name.removeprefix(_FRONT_END)
        usual = fairseq_name(name, architecture.config) if family.has_fairseq_names else name
        return prefix + own_names.get(name, usual)

    with torch.device("meta"):
        wanted = System(architecture).state_dict()
    names = {name: name_in_file(name) for name in wanted}
    found = {*others, *(prefix + own_names[name] for name in rename_published(front))}
    expected = {names[name]: tensor for name, tensor in wanted.items()}
    check_tensors(expected, {name: weights[name] for name in found}, "Give the authors' own file.")
    with torch.inference_mode(False):  # a copy, since the file may change or go
        kept = {name: weights[names[name]].to(t.dtype, copy=True) for name, t in wanted.items()}
        if spoof_logit == 1:
            for name in ("backend.out_layer.weight", "backend.out_layer.bias"):
                kept[name] = kept[name].flip(0)
    return architecture, kept


def _describe_classifier(fields: Config, repository: Repository) -> Architecture:
    preprocessor = repository.find("preprocessor_config.json")
    config = complete_config(fields)
    if preprocessor is None or read_json(preprocessor).get("do_normalize", True):
        config["variance_floor"] = VARIANCE_FLOOR
    layers = classifiers.list_layers(fields, config["num_hidden_layers"])
    return Architecture(CLASSIFIER.name, config, layers)
