"""The spectrogram detectors' three methods, through ``attribute``."""

import sys

import numpy as np
import pytest
import torch

from iwax import Training, load_audio
from iwax.detectors import SpectrogramDetector
from iwax.explain import attribute
from iwax.explain.layers import METHODS
from iwax.nn.spectrogram import ARCHITECTURES

SMALL = {"n_mels": 32, "n_fft": 2048, "hop_length": 1024, "lstm_units": 16, "dense_units": 32}


@pytest.fixture(scope="module", params=ARCHITECTURES)
def detector(request, corpus, torchaudio):
    training = Training(epochs=8, batch_size=8)
    # "first" gives silence the network's own score, and not the even odds of a clip without speech.
    model = SpectrogramDetector(request.param, training=training, windows="first", **SMALL)
    return model.fit(corpus.paths[:50], corpus.labels[:50])


@pytest.mark.parametrize("method", METHODS)
def test_the_planted_band_gets_the_most(detector, corpus, method):
    if (detector.architecture, method) == ("cnn_lstm", "deep_taylor"):
        pytest.skip("the guide says that this pair spreads relevance over all bands")
    maps = attribute(detector, corpus.paths[51::2], method=method)
    assert min(one.margin for one in maps) > 0
    by_row = np.sum([one.values.sum(1) for one in maps], axis=0)
    bands = np.digitize(maps[0].frequencies, [500, 1100, 2200, 3800])
    assert (np.bincount(bands, by_row) / np.bincount(bands)).argmax() == 3


def test_integrated_gradients_add_up(detector, corpus):
    why = attribute(detector, corpus.paths[51], method="integrated_gradients")
    margin, silence = detector.decision_function([corpus.paths[51], np.zeros(9)])
    assert why.reference == "silence"
    assert why.total == pytest.approx(margin - silence, abs=1e-3)
    assert why.values.sum() == pytest.approx(margin - silence, rel=0.05)


def test_deep_taylor_has_the_sign_of_the_class(detector, corpus):
    genuine, spoofed = attribute(detector, corpus.paths[50:52], method="deep_taylor")
    assert genuine.values.max() <= 0 <= spoofed.values.min()
    assert [genuine.values.sum(), spoofed.values.sum()] == pytest.approx([-1, 1], abs=0.02)
    other = attribute(detector, corpus.paths[50], method="deep_taylor", target="spoof")
    assert other.values.min() >= 0 < other.values.sum()


def test_the_margins_map_is_the_two_logits(detector, corpus):
    both, *each = (
        attribute(detector, corpus.paths[51], target=t) for t in (None, *detector.classes_)
    )
    np.testing.assert_allclose(both.values, each[0].values + each[1].values, atol=1e-4)
    assert both.gap == pytest.approx(both.margin - both.values.sum(), abs=1e-3)


def test_repeats_fold_back(detector, corpus):
    clip = load_audio(corpus.paths[51])[:20_480]
    short, window = attribute(detector, [clip, np.resize(clip, 64_600)])
    assert short.times[-1] <= 1.28
    np.testing.assert_allclose(short.values[:, 5], window.values[:, 5::20].sum(1), atol=1e-4)
    assert short.values.sum() == pytest.approx(window.values.sum(), abs=1e-3)


def test_a_missing_extra_names_its_command(detector, corpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "captum.attr", None)
    with pytest.raises(ImportError, match="pip install captum"):
        attribute(detector, corpus.paths[0], method="integrated_gradients")


@pytest.mark.usefixtures("torchaudio")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_quadrature_error_on_a_random_network(architecture, corpus):
    training = Training(learning_rate=0)
    model = SpectrogramDetector(architecture, epochs=1, training=training, **SMALL)
    with torch.inference_mode():
        model.fit(corpus.paths[:10], corpus.labels[:10])
        why = attribute(model, corpus.paths[0], method="integrated_gradients")
    assert abs(why.gap) < 1e-3 < abs(why.total)
