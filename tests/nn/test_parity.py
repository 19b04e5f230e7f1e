"""The networks and their loaders, against outputs of the authors' own code."""

import json
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

from iwax import FineTune, W2V2Extractor, load_pretrained
from iwax.datasets import load_corpus
from iwax.detectors import AASISTDetector
from iwax.metrics import eer_scorer
from iwax.nn.aasist import IWAXAASIST, ProjectedAASIST, RawAASIST, restore_aasist
from iwax.nn.ecapa import ECAPA
from iwax.nn.frontend import Geometry, standardize
from iwax.nn.prompts import haar
from iwax.nn.published.families import FAMILIES
from iwax.nn.published.names import rename
from iwax.nn.wav2vec2 import Wav2Vec2FrontEnd
from iwax.nn.weights import load_strictly
from iwax.sasv import ResNetEmbedder


def uniform(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)


def made_up(name, shape):
    """Return the tensor that the parity files' rule gives a name."""
    kind, values = name.rpartition(".")[2], uniform(name, shape)
    match kind:
        case "num_batches_tracked":
            return torch.zeros(shape, dtype=torch.int64)
        case "running_var":
            values = 1 + values / 2
        case "bias" | "running_mean":
            values = values / 10
        case "weight":
            values = (3 + values) / 4 if len(shape) == 1 else values * (3 / values[0].size) ** 0.5
        case _ if "att_weight" in kind and "HtrgGAT" in name:
            values = values * 100
    return torch.tensor(values, dtype=torch.float32)


def read_case(real_data, name):
    case = json.loads((real_data / "parity" / f"{name}.json").read_text())
    keys = case["keys"] | case.get("backbone_keys", {})
    weights = {key: made_up(key, shape) for key, (shape, _) in keys.items()}
    return case, weights, make_inputs(case, case["input"]["shape"])


def make_inputs(case, shape):
    inputs = [case["input"]["scale"] * uniform(name, shape) for name in case["expected"]]
    return torch.tensor(np.array(inputs), dtype=torch.float32)


def assert_matches(case, **outputs):
    for row, expected in enumerate(case["expected"].values()):
        assert expected.keys() == outputs.keys()
        for name, values in outputs.items():
            found = values[row].detach().flatten()
            np.testing.assert_allclose(found, expected[name], atol=case["tolerance"]["max_abs"])


def test_iwax_layout(real_data, tmp_path):
    case, weights, frames = read_case(real_data, "aasist_iwax")
    torch.save(weights, tmp_path / "iwax.pth")
    detector = AASISTDetector.from_checkpoint(tmp_path / "iwax.pth", device="cpu")
    assert (detector.architecture, detector.extractor_.standardize) == ("w2v2_aasist", False)
    with torch.no_grad():
        network = detector.network_
        assert_matches(case, embedding=network.embed(frames), logits=network(frames))


def test_projected_back_end(real_data):
    case, weights, frames = read_case(real_data, "aasist_ssl_tak")
    network = restore_aasist(weights, 1024)
    assert_matches(case, embedding=network.embed(frames), logits=network(frames))


def test_wavelet_prompts(real_data, tmp_path):
    case, weights, clips = read_case(real_data, "wpt_tiny")
    torch.save(weights, tmp_path / "wpt.pth")
    transformers.Wav2Vec2Config(**case["wav2vec2_config"]).save_pretrained(tmp_path)
    detector = AASISTDetector.from_checkpoint(
        tmp_path / "wpt.pth", checkpoint=tmp_path, device="cpu"
    )
    extractor, network = detector.extractor_, detector.network_
    front_end = extractor.front_end
    sequence = front_end(standardize(clips), [front_end.backend_layer])[0]
    logits = network(sequence).flip(1)
    assert_matches(
        case,
        sequence_mean_per_position=sequence.mean(2),
        sequence_mean_per_feature=sequence.mean(1),
        sequence_rows=sequence[:, [0, 1, 2, 3, 4, 9, 10, 210]],
        embedding=network.embed(sequence),
        logits=logits,
    )
    assert detector.decision_function(clips) == pytest.approx(
        logits.diff()[:, 0].tolist(), abs=1e-4
    )


@pytest.mark.parametrize(
    "name",
    [
        *("antideepfake_group", "antideepfake_layer", "antideepfake_hubert"),
        *("aasist_ssl_tak_tiny", "sls_tiny", "nes2net_x_tiny"),
    ],
)
@torch.no_grad()
def test_whole_published_detectors(real_data, name, tmp_path):
    case, weights, _ = read_case(real_data, name)
    torch.save({f"module.{key}": tensor for key, tensor in weights.items()}, tmp_path / "model.pth")
    detector = load_pretrained(tmp_path / "model.pth", device="cpu")
    assert case["wav2vec2_config"].items() <= detector.config_.items()
    system, backend = detector.network_, detector.network_.backend
    fused = system.front_end.for_inference(torch.float32)
    for changes in [case["input"], *([case["other_length"]] if "other_length" in case else [])]:
        clips = make_inputs(case, changes["shape"])
        for run in (system.front_end, fused):
            states = run(system.standardize(clips), system.layers)
            embedding = backend.embed(*states)
            outputs = {"embedding": embedding, "logits": backend.out_layer(embedding)}
            if name.startswith("antideepfake"):
                outputs |= {"first_frame": states[0][:, 0], "last_frame": states[0][:, -1]}
            elif name == "sls_tiny":
                outputs = {
                    "layer_gates": backend.fc0(torch.stack(states, 1).mean(2)).sigmoid(),
                    "mixture_mean_per_feature": backend.mix(*states).mean(1),
                    "fc3": backend.out_layer[0](embedding),
                    "logits": outputs["logits"].log_softmax(1),
                }
            assert_matches(case | changes, **outputs)
        logits = np.array([one["logits"] for one in (case | changes)["expected"].values()])
        assert detector.decision_function(clips) == pytest.approx(logits @ [1, -1], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "family"), [("nes2net_x", "Nes2Net-X"), ("spectra_aasist", "Spectra-AASIST")]
)
@torch.no_grad()
def test_back_ends_at_their_published_size(real_data, name, family):
    case, weights, frames = read_case(real_data, name)
    backend = FAMILIES[family].make_backend(SimpleNamespace(geometry=Geometry(24, 1024))).eval()
    names = {rename(name, FAMILIES[family].backend_names): name for name in backend.state_dict()}
    load_strictly(backend, {names[name]: tensor for name, tensor in weights.items()})
    embedding = backend.embed(frames)
    assert_matches(case, embedding=embedding, logits=backend.out_layer(embedding))


@pytest.mark.parametrize(
    ("name", "logits"), [("AASIST", [5.7254, -6.7568]), ("AASIST-L", [7.1357, -6.2454])]
)
def test_published_weights(real_data, name, logits):
    detector = AASISTDetector.from_checkpoint(real_data / "aasist" / f"{name}.pth", device="cpu")
    turns = 2 * np.pi * (t := np.arange(64_600) / 16_000)
    clip = torch.tensor(0.1 * np.sin(220 * turns) + 0.05 * np.sin((500 + 400 * t) * turns)).float()
    assert detector.network_(clip[None])[0].tolist() == pytest.approx(logits, abs=1e-3)
    dev = load_corpus(real_data / "LA", "dev")[::20]
    assert eer_scorer(detector, dev.paths, dev.labels) == 0


def test_haar():
    expected = [[21, 49, 229, 321], [-20, -36, -84, -100], [-5, -9, -21, -25], [4, 4, 4, 4]]
    assert haar(torch.arange(16.0).reshape(4, 4) ** 2).tolist() == expected


def test_published_parameter_counts():
    networks = [RawAASIST(), RawAASIST(light=True), IWAXAASIST(1280), ProjectedAASIST(1024)]
    counts = [sum(p.numel() for p in network.parameters()) for network in networks]
    assert counts == [297_866, 85_306, 297_352, 447_242]


@pytest.mark.parametrize(
    ("method", "width", "n_layers", "count"),
    [("wavelet_prompts", 1024, 24, 693_002), ("top_layers", 1280, 12, 59_032_320 + 297_352)],
)
def test_trained_parameters_at_the_papers_shapes(method, width, n_layers, count):
    config = transformers.Wav2Vec2Config(
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=16,
        num_hidden_layers=n_layers,
    )
    extractor = W2V2Extractor(standardize=True)
    with torch.device("meta"):
        front_end = Wav2Vec2FrontEnd(transformers.Wav2Vec2Model(config), config.to_dict())
        extractor.set_front_end(front_end, torch.device("meta"))
        system = extractor._make_system(FineTune(method).resolved())
    assert sum(p.numel() for p in system.parameters() if p.requires_grad) == count


@pytest.mark.parametrize("name", ["resnet34_tstp", "resnet34_astp", "resnet293_tstp"])
def test_wespeaker_resnets(real_data, name, tmp_path):
    case, weights, energies = read_case(real_data, name)
    torch.save(weights | {"projection.weight": torch.ones(9, 256)}, tmp_path / "avg_model.pt")
    network = ResNetEmbedder.from_checkpoint(tmp_path, device="cpu").network_
    with torch.no_grad():
        assert_matches(case, embedding=network.embed(energies))
        network.fold_norms()
        assert_matches(case, embedding=network.embed(energies))


def test_unispeech_ecapa(real_data):
    case, weights, states = read_case(real_data, "ecapa_unispeech")
    head = ECAPA(25, 1024, "unispeech").eval()
    load_strictly(head, weights)
    assert_matches(case, embedding=head(states))
