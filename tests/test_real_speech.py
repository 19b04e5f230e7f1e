"""A pretrained front-end on ASVspoof 2019 LA. It runs only with IWAX_TEST_DATA."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.datasets import load_corpus
from iwax.metrics import eer_scorer


@pytest.fixture(scope="module")
def dev(real_data):
    return load_corpus(real_data / "LA", "dev")


@pytest.fixture(scope="module")
def model(real_data):
    train = load_corpus(real_data / "LA", "train")[::2]
    extractor = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=2)
    return make_pipeline(extractor, IWAXClassifier(bands=None)).fit(train.paths, train.labels)


def test_unseen_speakers(model, dev):
    assert -eer_scorer(model, dev.paths[::2], dev.labels[::2]) <= 0.05


def test_a_spoofed_ending_is_flagged(model, dev):
    genuine, spoofed = (
        np.concatenate([load_audio(path) for path in dev.paths[dev.labels == label][:8]])
        for label in ("bonafide", "spoof")
    )
    recordings = [genuine[:256_000], np.append(genuine[:192_000], spoofed[:64_000])]
    assert model.predict(recordings).tolist() == ["bonafide", "spoof"]
