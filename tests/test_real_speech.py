"""A pretrained front-end on ASVspoof 2019 LA. It runs only with IWAX_TEST_DATA."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from iwax import IWAXClassifier, ShiftWarning, W2V2Extractor, load_audio
from iwax.datasets import load_corpus
from iwax.explain import attribute, faithfulness
from iwax.metrics import eer_scorer


@pytest.fixture(scope="module")
def dev(real_data):
    return load_corpus(real_data / "LA", "dev")


@pytest.fixture(scope="module")
def model(real_data):
    train = load_corpus(real_data / "LA", "train")[::4]
    extractor = W2V2Extractor(
        "facebook/wav2vec2-base-960h", n_layers=2, device="cpu", precision="int8"
    )
    return make_pipeline(extractor, IWAXClassifier(bands=None)).fit(train.paths, train.labels)


def test_unseen_speakers(model, dev):
    assert -eer_scorer(model, dev.paths[::4], dev.labels[::4]) <= 0.08


def test_a_spoofed_ending_is_flagged(model, dev):
    genuine, spoofed = (
        np.concatenate([load_audio(path) for path in dev.paths[dev.labels == label][:8]])
        for label in ("bonafide", "spoof")
    )
    recordings = [genuine[:256_000], np.append(genuine[:192_000], spoofed[:64_000])]
    assert model.predict(recordings).tolist() == ["bonafide", "spoof"]


def test_a_map_is_faithful(model, dev):
    falls = faithfulness(
        model, attribute(model, dev.paths[dev.labels == "spoof"][::100], n_steps=6)
    )
    assert falls.top > max(1, 2 * falls.random, falls.loudest)


def test_speech_from_elsewhere_is_noticed(model, real_data):
    with pytest.warns(ShiftWarning):
        model.predict(sorted(real_data.glob("librispeech/**/*.flac"))[::12])
