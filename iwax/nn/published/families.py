"""The families of published detectors, as one row of data each."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import nn

from iwax.nn.aasist import ProjectedAASIST, SpectraAASIST
from iwax.nn.backends import SLS, MeanBackend, ProjectedMeanBackend
from iwax.nn.frontend import Config, FrontEnd
from iwax.nn.nes2net import Nes2NetX
from iwax.nn.published.files import Weights


class Terms(NamedTuple):
    """What a user must know before using a model or measuring it."""

    licence: str
    trained_on: str


class Family(NamedTuple):
    """How a family's files are laid out, and how its authors score a clip."""

    name: str
    terms: Terms
    prefixes: tuple[str, ...]
    """The front-end's tensors are under one of these."""
    markers: tuple[str, ...]
    """Only this family has a back-end with tensors whose names start so."""
    make_backend: Callable[[FrontEnd], nn.Module]
    backend_names: Mapping[str, str] = {}
    """Patterns and replacements that turn the back-end's names into those of the files."""
    has_fairseq_names: bool = True
    reads_every_layer: bool = False
    scores_whole_clips: bool = False
    variance_floor: float | None = None
    """That of the standardisation, or None without one."""
    pre_emphasis: float = 0.0

    @property
    def standardizes(self) -> bool:
        """Whether the audio gets zero mean and unit variance."""
        return self.variance_floor is not None

    @property
    def preprocessing_fields(self) -> Config:
        """What a front-end's settings keep of the preprocessing."""
        return {"variance_floor": self.variance_floor} if self.standardizes else {}


def _on_width(backend: Callable[[int], nn.Module]) -> Callable[[FrontEnd], nn.Module]:
    return lambda front_end: backend(front_end.geometry.n_channels)


def _classifier_head(front_end: FrontEnd) -> nn.Module:
    config, geometry = front_end.settings, front_end.geometry
    n_states = geometry.n_layers + 1 if config["use_weighted_layer_sum"] else 1
    return ProjectedMeanBackend(geometry.n_channels, config["classifier_proj_size"], n_states)


_ASVSPOOF_2019 = "the training set of ASVspoof 2019 LA, and no test set"

CLASSIFIER = Family(
    "transformers classifier",
    Terms("see its model card", "see its model card"),
    prefixes=("wav2vec2.", "wavlm.", "hubert."),
    markers=("projector.", "classifier."),
    make_backend=_classifier_head,
    backend_names={"^out_layer": "classifier"},
    has_fairseq_names=False,
    scores_whole_clips=True,
)
"""The one family whose architecture, preprocessing and labels are in files beside its weights."""

_SELF_CONTAINED = [
    Family(
        "AntiDeepfake",
        Terms(
            "CC BY-NC-SA 4.0 (non-commercial)",
            "many corpora, with the test sets of ASVspoof 2019 LA, 2021 LA, 2021 DF and ASVspoof 5",
        ),
        prefixes=("m_ssl.model.",),
        markers=("proj_fc.",),
        make_backend=_on_width(MeanBackend),
        backend_names={"^out_layer": "proj_fc"},
        scores_whole_clips=True,
        variance_floor=1e-5,
    ),
    Family(
        "Spectra-AASIST",
        Terms(
            "Apache-2.0 or MIT (its card says both)", "undisclosed data, so perhaps any test set"
        ),
        prefixes=("ssl_encoder.model.",),
        markers=("bridge.", "aasist."),
        make_backend=_on_width(SpectraAASIST),
        backend_names={
            "^LL": "bridge.mlp.0",
            "^second_projection": "bridge.mlp.3",
            "^encoder": "enc.enc",
            "^first_bn": "enc.first_bn",
            r"^(master|pool_h[ST])(\d)": r"branch\2.\1",
            r"^(HtrgGAT_layer_ST)(\d)": r"branch\2.\1",
            "^(?!bridge)": "aasist.",
        },
        has_fairseq_names=False,
        pre_emphasis=0.97,
    ),
    Family(
        "XLSR-AASIST",
        Terms("MIT", _ASVSPOOF_2019),
        prefixes=("ssl_model.model.",),
        markers=("LL.", "pos_S"),
        make_backend=_on_width(ProjectedAASIST),
    ),
    Family(
        "Nes2Net-X",
        Terms("none stated", _ASVSPOOF_2019),
        prefixes=("ssl_model.model.",),
        markers=("Nested_Res2Net_TDNN.",),
        make_backend=_on_width(Nes2NetX),
        backend_names={
            "^out_layer": "fc",
            r"^(.*)\.se\.": r"\1.se.se.",
            "^": "Nested_Res2Net_TDNN.",
        },
        scores_whole_clips=True,
    ),
    Family(
        "XLSR-SLS",
        Terms("none stated", _ASVSPOOF_2019),
        prefixes=("ssl_model.model.",),
        markers=("fc0.", "fc3."),
        make_backend=lambda front_end: SLS(
            front_end.geometry.n_channels, front_end.geometry.n_frames
        ),
        backend_names={r"^out_layer\.0": "fc3"},
        reads_every_layer=True,
    ),
]
FAMILIES = {family.name: family for family in [*_SELF_CONTAINED, CLASSIFIER]}

_APACHE = CLASSIFIER.terms._replace(licence="Apache-2.0")
CLASSIFIER_TERMS = {
    "Gustking/wav2vec2-large-xlsr-deepfake-audio-classification": _APACHE,
    "Hemgg/Deepfake-audio-detection": _APACHE,
    "MelodyMachine/Deepfake-audio-detection-V2": _APACHE,
    "abhishtagatya/hubert-base-960h-itw-deepfake": _APACHE._replace(trained_on="In-the-Wild"),
    "garystafford/wav2vec2-deepfake-voice-detector": _APACHE,
}
"""What is known of the most used classifiers on the hub."""


def family_of(weights: Weights) -> Family | None:
    """Return the family that a file's tensors are of, if any."""
    for family in FAMILIES.values():
        if _has(weights, family.prefixes) and _has(weights, family.markers):
            return family
    return None


def family_of_front_end(weights: Weights) -> Family | None:
    """Return a family that keeps its front-end in this way, if that needs no configuration."""
    return next((family for family in _SELF_CONTAINED if _has(weights, family.prefixes)), None)


def _has(weights: Weights, prefixes: tuple[str, ...]) -> bool:
    return any(name.startswith(prefixes) for name in weights)
