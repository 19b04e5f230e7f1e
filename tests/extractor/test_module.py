"""The module face, and what happens to weights in copies."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import iwax
from iwax import IWAXClassifier, SincBandFilter, W2V2Extractor
from iwax.nn.published import backbones

CLIPS = torch.randn(2, 8000, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def make_parent(checkpoint):
    return lambda: torch.nn.Sequential(
        SincBandFilter(100, 4000), W2V2Extractor(checkpoint, n_layers=2, device="cpu")
    )


def train(extractor, steps=15):
    """Pull the frames towards zero in a plain loop, and return the losses."""
    optimizer, losses = torch.optim.Adam(extractor.parameters(), 1e-2), []
    extractor.train()
    for _ in range(steps):
        optimizer.zero_grad()
        loss = extractor(CLIPS).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def features(extractor):
    return np.asarray(extractor.transform(CLIPS))


def test_describing_and_copying_never_load(monkeypatch):
    monkeypatch.setattr(backbones, "load_front_end", None)
    model = make_pipeline(W2V2Extractor(n_layers=4), IWAXClassifier(W2V2Extractor()))
    twin = pickle.loads(pickle.dumps(clone(model)))
    assert twin.get_params()["w2v2extractor__checkpoint"] == "facebook/wav2vec2-xls-r-1b"
    assert "W2V2Extractor(n_layers=4)" in repr(twin)
    assert "W2V2Extractor" in twin._repr_html_()
    assert "W2V2Extractor" in repr(torch.nn.Sequential(twin[0]))


def test_each_method_works_as_a_parents_first_call(make_parent):
    state = make_parent().state_dict()
    assert len(list(make_parent().parameters())) == len(state) > 30
    assert make_parent().to(torch.float64)(CLIPS).dtype == torch.float64
    assert all(module.training for module in make_parent().train().modules())
    assert not any(module.training for module in make_parent().eval().modules())
    assert not any(p.requires_grad for p in make_parent().requires_grad_(False).parameters())
    parent = make_parent()
    parent.load_state_dict({name: tensor + 1 for name, tensor in state.items()})
    assert all(torch.equal(parent.state_dict()[name], state[name] + 1) for name in state)


def test_gradients_reach_the_waveform_and_every_weight(make_parent):
    parent, waveforms = make_parent().train(), CLIPS.clone().requires_grad_()
    parent(waveforms)[..., 0].sum().backward()
    assert waveforms.grad.abs().sum() > 0
    assert all(parameter.grad is not None for parameter in parent.parameters())


@pytest.mark.parametrize("copy", [lambda extractor: extractor, clone])
def test_trains_after_a_transform_under_inference_mode(extractor, copy):
    with torch.inference_mode():
        before = features(extractor)
        extractor = copy(extractor)
    losses = train(extractor)
    assert losses[-1] < 0.8 * losses[0]
    assert features(extractor).std() < 0.9 * before.std()


def test_trained_weights_survive_fit_clone_and_pickle(extractor, corpus):
    untrained = features(extractor)
    train(extractor, 2)
    trained = features(extractor)
    assert not np.allclose(trained, untrained)
    classifier = IWAXClassifier(n_estimators=2, bands=None)
    model = make_pipeline(extractor, classifier).fit(corpus.paths[:8], corpus.labels[:8])
    inner = clone(classifier).set_params(extractor=extractor).fit(CLIPS, [0, 1]).extractor_
    copies = [clone(model)[0], inner, pickle.loads(pickle.dumps(model))[0]]
    np.testing.assert_array_equal(features(model[0]), trained)
    train(extractor, 1)
    for twin in copies:
        np.testing.assert_array_equal(features(twin), trained)


def test_copies_keep_frozen_layers_frozen(extractor):
    extractor.network.feature_extractor.requires_grad_(False)
    flags = [parameter.requires_grad for parameter in extractor.parameters()]
    assert [parameter.requires_grad for parameter in clone(extractor).parameters()] == flags


def test_changing_the_architecture_reloads_unless_weights_would_be_lost(extractor):
    assert len(extractor.fit().set_params(n_layers=1).network.encoder.layers) == 1
    train(extractor, 1)
    trained = features(extractor)
    for params in [{"n_layers": 2}, {"checkpoint": "other"}]:
        with pytest.raises(ValueError, match="would drop"):
            clone(extractor).set_params(**params)
    np.testing.assert_array_equal(features(extractor.set_params(n_layers=1)), trained)


def test_an_explicit_move_wins_over_auto(extractor):
    assert extractor.to("meta").fit().network.device.type == "meta"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
def test_a_pickle_from_cuda_opens_on_a_cpu(extractor):
    expected = features(extractor)
    state = extractor.__getstate__()
    state["device"] = state["network"]["device"] = "cuda:0"
    reopened = W2V2Extractor.__new__(W2V2Extractor)
    reopened.__setstate__(state)
    np.testing.assert_array_equal(features(reopened), expected)


@pytest.mark.parametrize("waveforms", [CLIPS[0], CLIPS[:, :399], CLIPS.short()])
def test_bad_waveforms(extractor, waveforms):
    with pytest.raises(ValueError, match="batch, at least 400"):
        extractor(waveforms)


class Doubled(torch.nn.Linear):
    def forward(self, hidden):
        return 2 * super().forward(hidden)


EDITS = {
    "own class": lambda net: setattr(net.feature_projection, "projection", Doubled(32, 32)),
    "torch class": lambda net: setattr(
        net.feature_extractor.conv_layers[1], "activation", torch.nn.Tanh()
    ),
    "no norm": lambda net: setattr(net.encoder, "layer_norm", torch.nn.Identity()),
    "setting": lambda net: setattr(net.encoder.layers[0].attention, "scaling", 9.0),
    "hook": lambda net: net.encoder.layers[0].register_forward_hook(lambda _, __, out: -out),
    "fewer layers": lambda net: net.encoder.layers.pop(1),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_is_honoured_or_refused(extractor, edit, tmp_path):
    clips = torch.randn(1, 64_600, generator=torch.Generator().manual_seed(0))
    extractor.set_params(cache_dir=tmp_path / "cache").cpu()
    before = extractor.transform(clips)[0]
    iwax.save(extractor, tmp_path / "model")
    edit(extractor.network)
    expected = extractor(clips)[0].detach().numpy()
    assert np.abs(expected - before).max() > 1e-3
    for twin in (extractor, clone(extractor)):
        np.testing.assert_allclose(twin.transform(clips)[0], expected, atol=1e-4)
    for keep in (pickle.dumps, lambda model: iwax.save(model, tmp_path / "model")):
        with pytest.raises(ValueError, match="was edited at"):
            keep(extractor)
    np.testing.assert_allclose(iwax.load(tmp_path / "model").transform(clips)[0], before, atol=1e-4)


def test_looking_at_hidden_states_and_changing_dropout_are_no_edits(extractor):
    extractor.network(CLIPS.to(extractor.network.device), output_hidden_states=True)
    extractor.network.encoder.dropout.p = 0.3
    assert extractor.front_end.edits() == []
