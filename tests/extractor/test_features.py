"""The transformer face: the numbers, and the view that serves them."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import sklearn
import torch
import transformers
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from iwax import Pooling, SincBandFilter, W2V2Extractor
from iwax.nn import products

CLIPS = np.random.default_rng(0).normal(0.01, 0.1, (3, 64_600)).astype(np.float32)
DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]


def stock_features(checkpoint, clips=CLIPS):
    model = transformers.AutoModel.from_pretrained(checkpoint).eval()
    model.encoder.layers = model.encoder.layers[:2]
    preprocess = transformers.AutoFeatureExtractor.from_pretrained(checkpoint)
    inputs = preprocess(list(clips), sampling_rate=16_000, return_tensors="pt").input_values
    with torch.no_grad():
        return model(inputs).last_hidden_state.numpy()


def relative_error(actual, expected):
    return np.abs(np.asarray(actual) - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pre_norm": True},
        {"pre_norm": True, "normalize": False, "num_conv_pos_embeddings": 128},
        {"conv_bias": True, "num_conv_pos_embeddings": 7, "layer_norm_eps": 0.1},
        {"hidden_act": "relu"},
        {"pre_norm": True, "adapter_attn_dim": 4},
        {"model_class": transformers.Wav2Vec2ForCTC},
        {"model_class": transformers.WavLMModel, "pre_norm": True},
        {"model_class": transformers.HubertModel},
        {"model_class": transformers.UniSpeechSatModel},
        {"model_class": transformers.Data2VecAudioModel},
        {"conv_dim": [320] * 7},  # wide convolutions take other paths on a CPU
        {"conv_dim": [320] * 7, "pre_norm": True},
    ],
)
def test_features_match_transformers(make_checkpoint, settings, device):
    checkpoint = make_checkpoint(**settings)
    extractor = W2V2Extractor(checkpoint, n_layers=2, precision="float32", device=device)
    expected = stock_features(checkpoint)
    assert relative_error(extractor.transform(CLIPS), expected) < 1e-4
    assert relative_error(extractor.cpu()(torch.tensor(CLIPS)).detach(), expected) < 1e-4


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("model_class", [transformers.Wav2Vec2Model, transformers.WavLMModel])
@pytest.mark.parametrize("layers", [(0, 1, 2, 3, -1), (2, "ff3", 0), ("ff1",)])
def test_pooled_layers_match_transformers(make_checkpoint, model_class, pre_norm, layers):
    checkpoint = make_checkpoint(model_class, pre_norm=pre_norm, normalize=False)
    model, states = model_class.from_pretrained(checkpoint).eval(), []
    model.encoder.layers[0].register_forward_pre_hook(lambda _, inputs: states.append(inputs[0]))
    for layer in model.encoder.layers:
        layer.register_forward_hook(
            lambda _, __, out: states.append(out[0] if type(out) is tuple else out)
        )
    inner = {}
    for k, layer in enumerate(model.encoder.layers, 1):
        layer.feed_forward.intermediate_dense.register_forward_hook(
            lambda _, __, out, k=k: inner.update({f"ff{k}": torch.nn.functional.gelu(out)})
        )
    with torch.no_grad():
        states.append(model(torch.tensor(CLIPS)).last_hidden_state)
    chosen = [(inner if layer in inner else states)[layer].numpy() for layer in layers]
    deltas = [np.log(np.sqrt(np.mean(np.diff(s, axis=1) ** 2, 1))) for s in chosen]
    moments = [v for s in chosen for v in (s.mean(1), s.std(1), np.log(s.std(1)))]
    expected = np.hstack(moments + deltas)
    extractor = W2V2Extractor(checkpoint, n_layers=3, precision="float32")
    readout = [Pooling(layers, ("mean", "std", "log_std")), Pooling(layers, "log_delta")]
    found = extractor.transform(CLIPS).read_out(readout)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"layers": []}, "layers"),
        ({"layers": [1, 1]}, "each once"),
        ({"layers": [0.5]}, "layers"),
        ({"statistics": ["max"]}, "statistics"),
        ({"layers": [3]}, "Raise n_layers"),
    ],
)
def test_bad_pooling_is_named(extractor, params, message):
    with pytest.raises(ValueError, match=message):
        extractor.transform(CLIPS).read_out(Pooling(**params))


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2), ("int8", 1e-4)]
)
def test_private_operators_have_a_public_fallback(extractor, monkeypatch, precision, tolerance):
    expected = np.asarray(extractor.set_params(device="cpu").transform(CLIPS))
    monkeypatch.delattr(torch, "_addmm_activation")
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    monkeypatch.setattr(torch.ops, "onednn", None)
    monkeypatch.setattr(products, "_works", products._works.__wrapped__)
    found = clone(extractor).set_params(precision=precision).transform(CLIPS)
    assert relative_error(found, expected) < tolerance


def test_tables_come_as_data_frames(extractor):
    steps = SincBandFilter(0, 4000), extractor.set_params(readout=Pooling([1])), StandardScaler()
    model = make_pipeline(*steps).set_output(transform="pandas")
    table = clone(model).fit_transform(CLIPS)
    assert list(table) == list(model.fit(CLIPS).get_feature_names_out())
    assert (table.shape, table.columns[33]) == ((3, 64), "layer 1 channel 1 std")
    with sklearn.config_context(transform_output="pandas"):
        assert make_pipeline(steps[0], W2V2Extractor(extractor.checkpoint, n_layers=1)).set_output(
            transform="pandas"
        ).transform(CLIPS).shape == (3, 201, 32)


def test_xls_r_in_its_published_form(make_checkpoint):
    folder = Path(make_checkpoint(transformers.Wav2Vec2ForPreTraining, pre_norm=True))
    expected = stock_features(folder)
    weights = {
        name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): tensor.clone()
        for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items()
    }
    assert {"wav2vec2.encoder.pos_conv_embed.conv.weight_g", "project_q.weight"} <= set(weights)
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin")
    extractor = W2V2Extractor(folder, n_layers=2, precision="float32")
    assert relative_error(extractor.transform(CLIPS), expected) < 1e-4
    assert not any("layers.2." in name for name in extractor.network.encoder.state_dict())


def test_pretrained_features_match_transformers(real_data):
    checkpoint = "facebook/wav2vec2-base-960h"
    extractor = W2V2Extractor(checkpoint, n_layers=2, precision="float32")
    audio = SincBandFilter(0, 4000).transform(sorted(real_data.glob("librispeech/*/*.flac"))[:2])
    expected = stock_features(checkpoint, np.asarray(audio))
    assert relative_error(extractor.transform(audio), expected) < 1e-4


@pytest.mark.parametrize("replacement", [None, torch.zeros(5)])
def test_a_missing_or_misshapen_tensor_is_named(make_checkpoint, replacement):
    file = Path(make_checkpoint()) / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in safetensors.torch.load_file(file).items()}
    del weights["encoder.layers.1.layer_norm.bias"]
    if replacement is not None:
        weights["encoder.layers.1.layer_norm.bias"] = replacement
    safetensors.torch.save_file(weights, file, {"format": "pt"})
    with pytest.raises(ValueError, match=r"encoder\.layers\.1\.layer_norm\.bias"):
        W2V2Extractor(file.parent, n_layers=2).fit()


def test_standardisation_can_be_overridden(make_checkpoint):
    expected = stock_features(make_checkpoint(pre_norm=True, normalize=False))
    extractor = W2V2Extractor(make_checkpoint(pre_norm=True), n_layers=2, device="cpu")
    assert relative_error(extractor.transform(CLIPS), expected) > 0.01
    assert relative_error(extractor.set_params(standardize=False).transform(CLIPS), expected) < 1e-4


def test_reads_agree_with_the_dense_array(extractor):
    view = extractor.transform(CLIPS)
    dense = np.asarray(view)
    assert view.shape == dense.shape == (3, 201, 32)
    assert view.times[[0, -1]] == pytest.approx([0.0125, 4.0125])
    for actual, expected in [
        (view.read_out(), dense.mean(1)),
        (view.read_out(0.5), dense[:, 100]),
        (view.read_out(1.0), dense[:, 200]),
        (view.channels([5, 2]), dense[:, :, [5, 2]]),
        (view[[2, 0]], dense[[2, 0]]),
        (view[-1], dense[-1]),
        (list(view), dense),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_mode_order_and_autocast_do_not_matter(extractor):
    expected = np.asarray(extractor.to("cpu").transform(CLIPS))
    extractor.train().set_params(batch_size=2)
    with torch.autocast("cpu"):
        np.testing.assert_array_equal(np.asarray(extractor.transform(CLIPS[::-1]))[::-1], expected)
    assert extractor.network.training


def test_odd_lengths_and_silence(extractor):
    lengths = [1, 399, 64_599, 64_600, 64_601]
    clips = [np.resize(CLIPS[0], n) for n in lengths] + [np.zeros(16_000)]
    frames = np.asarray(extractor.transform(clips))
    assert frames.shape == (6, 201, 32)
    assert np.isfinite(frames).all()


def test_a_band_is_cut_after_standardising(make_checkpoint):
    extractor = W2V2Extractor(make_checkpoint(pre_norm=True), n_layers=2, device="cpu")
    actual = np.asarray(extractor.transform(CLIPS).in_band(0, 128))
    standardized = (CLIPS - CLIPS.mean(1, keepdims=True)) / CLIPS.std(1, keepdims=True)
    expected = extractor.set_params(standardize=False)(SincBandFilter(0, 128)(standardized))
    assert relative_error(actual, expected.detach().numpy()) < 1e-4


def test_a_large_view_says_what_to_call_instead(extractor):
    with pytest.raises(ValueError, match="read_out"):
        np.asarray(extractor.transform(["never read.wav"] * 50_000))


def test_readout_feeds_any_estimator_and_averages_windows(extractor, corpus):
    means = extractor.transform(CLIPS).read_out()
    table = extractor.set_params(readout="mean").transform([CLIPS[0], CLIPS[1:].ravel()])
    np.testing.assert_allclose(table, [means[0], means[1:].mean(0)], atol=1e-5)
    model = make_pipeline(extractor, LogisticRegression(C=100)).fit(corpus.paths, corpus.labels)
    assert model.score(corpus.paths, corpus.labels) > 0.9


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight.data.neg_(),
        lambda weight: weight.data[3, 5].add_(1e-3),
        lambda weight: weight.data.copy_(weight.data.flip(0)),
    ],
)
def test_features_follow_the_weights_and_old_views_raise(extractor, change):
    old = extractor.to("cpu").transform(CLIPS)
    before = np.asarray(old)
    change(extractor.network.encoder.layers[0].attention.v_proj.weight)
    with pytest.raises(RuntimeError, match="transform again"):
        old.read_out()
    after = np.asarray(extractor.transform(CLIPS))
    assert not np.array_equal(before, after)
    assert relative_error(after, extractor(CLIPS).detach().numpy()) < 1e-4


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_layers": 4}, "has 3 layers"),
        ({"n_layers": 0}, "n_layers"),
        ({"precision": "int4"}, "precision"),
        ({"batch_size": 0}, "batch_size"),
        ({"readout": 2}, "readout"),
        ({"device": "gpu"}, "device"),
        ({"device": "cuda:99"}, "not available"),
        ({"checkpoint": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_bad_settings_are_named(extractor, params, message):
    with pytest.raises((ValueError, OSError), match=message):
        extractor.set_params(**params).fit()
