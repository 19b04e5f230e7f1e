"""The detector that comes with iwax."""

from pathlib import Path

import numpy as np
import pytest

import iwax
from iwax.datasets import load_corpus
from iwax.metrics import eer_scorer


@pytest.fixture(scope="module")
def detector():
    return iwax.load_pretrained()


def test_it_is_small_pinned_and_has_thresholds(detector):
    files = (Path(iwax.persistence.__file__).parent / "iwax-base").iterdir()
    assert sum(file.stat().st_size for file in files) < 2_000_000
    assert detector.classes_.tolist() == ["bonafide", "spoof"]
    assert detector.thresholds_["bonafide_below"] < 0 < detector.thresholds_["spoof_above"]
    assert len(detector.estimator[0].revision) == 40


def test_it_parts_the_speech_of_unseen_speakers(real_data, detector):
    dev = load_corpus(real_data / "LA", "dev")[::16]
    assert -eer_scorer(detector, dev.paths, dev.labels) <= 0.1


def test_it_accuses_no_audiobook_and_gives_other_sounds_even_odds(real_data, detector):
    readers = sorted(real_data.glob("librispeech/**/*.flac"))[::10]
    assert iwax.screen(readers, detector).counts.get("spoof", 0) == 0
    times = np.arange(64_000) / 16_000
    sounds = [0 * times, np.sin(2 * np.pi * 440 * times), np.random.default_rng(0).random(64_000)]
    assert detector.decision_function(sounds).tolist() == [0, 0, 0]
