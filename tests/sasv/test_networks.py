import re

import huggingface_hub
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from huggingface_hub.errors import EntryNotFoundError
from sklearn.exceptions import NotFittedError

from iwax import Training
from iwax.nn.ecapa import BLOCK_PARTS, ECAPA
from iwax.nn.published import speakers
from iwax.nn.resnet import SpeakerResNet, filterbank
from iwax.sasv import CustomEmbedder, ResNetEmbedder, WavLMEmbedder
from iwax.training.objectives import AngularMargin

CLIPS = [np.random.default_rng(n).normal(size=n).astype("f4") / 10 for n in (1680, 5000, 9000)]


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_parameter_counts():
    with torch.device("meta"):
        resnets = [
            SpeakerResNet(depth, pooling)
            for depth in ("resnet34", "resnet293")
            for pooling in ("statistics", "attentive")
        ]
        heads = [ECAPA(25, 1024, variant) for variant in ("unispeech", "wespeaker")]
    assert [*map(count, resnets)] == [6_634_336, 7_292_384, 28_626_016, 31_257_824]
    assert [len(network.state_dict()) for network in resnets[::2]] == [218, 1778]
    assert [count(head) - 25 for head in heads] == [8_410_816, 8_607_360]


@pytest.mark.usefixtures("torchaudio")
def test_the_filter_bank_is_kaldis():
    frames = np.lib.stride_tricks.sliding_window_view(CLIPS[1] * 32768.0, 400)[::160]
    frames = frames - frames.mean(1, keepdims=True)
    frames = frames - 0.97 * np.hstack([frames[:, :1], frames[:, :-1]])
    power = np.abs(np.fft.rfft(frames * np.hamming(400), 512)) ** 2
    bins = np.log1p(np.arange(257) * 31.25 / 700)
    edges = np.linspace(*np.log1p(np.array([20, 8000]) / 700), 82)
    triangles = np.fmax(0, 1 - np.abs(bins[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    expected = np.log(power @ triangles)
    found = filterbank(torch.tensor(CLIPS[1])[None])[0]
    np.testing.assert_allclose(found, expected - expected.mean(0), atol=1e-3)


@pytest.fixture(scope="module")
def resnet_weights():
    return SpeakerResNet("resnet34", "attentive_global").state_dict()


@pytest.mark.usefixtures("torchaudio")
def test_a_hub_repository_loads_under_either_name(resnet_weights, tmp_path, monkeypatch):
    def download(repository, name, revision):
        if (repository, name) != ("maker/model", "avg_model"):
            raise EntryNotFoundError(name)
        return tmp_path / name

    torch.save({"state_dict": resnet_weights}, tmp_path / "avg_model")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    embedder = ResNetEmbedder.from_checkpoint("maker/model")
    assert embedder.pooling == "attentive_global"
    together = embedder.transform(CLIPS)
    np.testing.assert_allclose(together, [embedder.transform([c])[0] for c in CLIPS], atol=1e-6)
    with pytest.raises(FileNotFoundError, match="maker/other"):
        ResNetEmbedder.from_checkpoint("maker/other")
    with pytest.raises(ValueError, match="Clip 1 is too short"):
        embedder.transform([CLIPS[0], CLIPS[0][1:]])


@pytest.mark.parametrize("fault", ["missing", "misshapen", "unexpected"])
def test_a_faulty_checkpoint_is_refused_by_name(resnet_weights, fault, tmp_path):
    name = "extra.weight" if fault == "unexpected" else "layer2.1.conv1.weight"
    weights = resnet_weights | {name: torch.ones(3)}
    if fault == "missing":
        del weights[name]
    torch.save(weights, tmp_path / "model.pt")
    with pytest.raises(ValueError, match=rf"model\.pt.*1 {fault}, such as {name}"):
        ResNetEmbedder.from_checkpoint(tmp_path / "model.pt")


@pytest.mark.parametrize("embedder", [ResNetEmbedder(), WavLMEmbedder()])
def test_without_weights_it_refuses(embedder):
    with pytest.raises(NotFittedError, match="from_checkpoint"):
        embedder.transform(CLIPS)


TO_FAIRSEQ = [
    (r"(conv_layers\.\d)\.conv", r"\1.0"),
    (r"(conv_layers\.\d)\.layer_norm", r"\1.2.1"),
    ("feature_projection.projection", "post_extract_proj"),
    ("feature_projection.", ""),
    ("masked_spec_embed", "mask_emb"),
    ("pos_conv_embed.conv", "pos_conv.0"),
    ("parametrizations.weight.original0", "weight_g"),
    ("parametrizations.weight.original1", "weight_v"),
    (r"(\.layers\.\d)\.layer_norm", r"\1.self_attn_layer_norm"),
    ("attention", "self_attn"),
    ("feed_forward.intermediate_dense", "fc1"),
    ("feed_forward.output_dense", "fc2"),
    ("gru_rel_pos_linear", "grep_linear"),
    ("gru_rel_pos_const", "grep_a"),
    ("rel_attn_embed", "relative_attention_bias"),
]
TO_WESPEAKER = [
    *((part, f"se_res2block.{number}") for number, part in enumerate(BLOCK_PARTS)),
    ("pooling", "pool"),
    ("feature_weight", "frontend.featurizer.weights"),
    ("feature_extract.model", "frontend.upstream.upstream.model"),
]


def renamed(weights, rules):
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, name): t for name, t in weights.items()}
    return weights


@pytest.fixture(scope="module")
def wavlm(make_checkpoint):
    return make_checkpoint(transformers.WavLMModel, pre_norm=True)


@pytest.mark.parametrize("variant", ["unispeech", "wespeaker"])
def test_wavlm_files_in_their_makers_layouts(wavlm, variant, tmp_path):
    front, head = transformers.WavLMModel.from_pretrained(wavlm), ECAPA(4, 32, variant).eval()
    head.feature_weight.data.normal_()
    fairseq = renamed(front.state_dict(), TO_FAIRSEQ)
    weights = head.state_dict() | {f"feature_extract.model.{n}": t for n, t in fairseq.items()}
    weights = renamed(weights, TO_WESPEAKER if variant == "wespeaker" else [])
    torch.save({"model": weights | {"loss_calculator.weight": torch.ones(1)}}, tmp_path / "a.pth")

    states = []
    for layer in front.encoder.layers:
        layer.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0]))
    clip = torch.tensor(CLIPS[2])[None]
    last = front(F.layer_norm(clip, [9000])).last_hidden_state
    expected = head(torch.stack([*states, last], 1)).detach()
    embedder = WavLMEmbedder.from_checkpoint(tmp_path / "a.pth", backbone=wavlm)
    np.testing.assert_allclose(embedder.transform(clip), expected, atol=1e-4)
    with pytest.raises(ValueError, match=r"missing, such as network\.encoder\.layers"):
        WavLMEmbedder.from_checkpoint(tmp_path / "a.pth")


def test_the_default_backbone_is_wavlm_large():
    with torch.device("meta"):
        network = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(**speakers._WAVLM_LARGE)
        )
    assert count(network) == 315_453_120


def test_the_margin_follows_its_formula_and_schedule():
    angles, targets = torch.tensor([[0.5, 1.0], [3.0, 1.0]]), torch.tensor([0, 0])
    early, late = (AngularMargin().logits(angles.cos(), targets, done) for done in (0.1, 0.3))
    torch.testing.assert_close(early, 32 * angles.cos())
    expected = [np.cos(0.7), np.cos(3) - (1 + np.cos(np.pi - 0.2))]
    np.testing.assert_allclose(late[:, 0] / 32, expected, atol=1e-6)
    torch.testing.assert_close(late[:, 1], early[:, 1])


@pytest.mark.usefixtures("torchaudio")
@pytest.mark.parametrize("kind", ["resnet", "wavlm"])
def test_training_tells_voices_apart(kind, wavlm):
    rng, speakers, times = np.random.default_rng(0), np.arange(60) % 4, np.arange(4000) / 16_000
    bursts = np.sin(50 * times + rng.uniform(0, 6, (60, 1))) > 0
    tones = np.sin(np.outer(3000 * (1 + speakers), times))
    clips = 0.1 * bursts * tones + 0.01 * rng.normal(size=tones.shape)
    params = {
        "training": Training(epochs=12, batch_size=8, final_rate_ratio=0.1),
        "margin": 0.02,
        "crop_seconds": 0.2,
    }
    embedder = ResNetEmbedder(**params) if kind == "resnet" else WavLMEmbedder(wavlm, **params)
    history = embedder.fit(clips, speakers).history_
    assert history["val_loss"].min() < np.log(4)  # the loss of guessing
    nearest = (np.corrcoef(embedder.transform(clips)) - np.eye(60)).argmax(1)
    assert np.mean(speakers[nearest] == speakers) > 0.6  # chance is 0.25


def test_a_users_module_runs_without_dropout_and_long_clips_in_pieces():
    module = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.AdaptiveMaxPool1d(2))
    clip = np.repeat([1.0, 2, 3, 4], 15 * 16_000)
    assert CustomEmbedder(module).transform([clip]).tolist() == [[2, 3]]
    assert module.training
    with pytest.raises(ValueError, match="Clip 0 must be one finite vector"):
        CustomEmbedder(lambda waveform: np.zeros(3)).transform(CLIPS)
