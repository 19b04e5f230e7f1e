import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import BaseEstimator, clone

import iwax
from iwax.calibration import LLRCalibrator
from iwax.datasets import Corpus
from iwax.screening import choose_thresholds, decide, fit_detector, fit_thresholds, fitting


def draw(rng, n_each):
    """Return labels, and true log-likelihood ratios with an equal error rate of 16%."""
    labels = np.repeat(["bonafide", "spoof"], n_each)
    return labels, rng.normal(np.where(labels == "spoof", 2, -2), 2)


@pytest.mark.filterwarnings("ignore:.*too few")
@pytest.mark.parametrize("n_each", [5, 40, 400])
def test_new_clips_keep_the_stated_rates_however_few_were_held_out(n_each):
    rng = np.random.default_rng(0)
    labels, scores = draw(rng, 5000)
    verdicts = np.array(
        [decide(scores, None, None, choose_thresholds(*draw(rng, n_each))) for _ in range(200)]
    )
    accused = np.mean(verdicts[:, labels == "bonafide"] == "spoof")
    missed = np.mean(verdicts[:, labels == "spoof"] == "bonafide")
    assert accused < 0.033
    assert missed < 0.065
    if n_each == 400:  # and no more cautious than it has to be
        assert (accused, missed) == pytest.approx((0.03, 0.06), abs=0.007)


def test_too_few_clips_are_said_to_be_and_ask_for_strong_evidence():
    with pytest.warns(UserWarning, match="2 genuine and 2 spoofed .* need 33 and 16"):
        thresholds = choose_thresholds(["bonafide"] * 2 + ["spoof"] * 2, [-1, 5, 1, 2])
    assert not thresholds["has_enough_clips"]
    assert thresholds["spoof_above"] == 5
    assert thresholds["bonafide_below"] == pytest.approx(np.log(0.06))


@given(st.lists(st.floats(-50, 50), min_size=80, max_size=80))
def test_thresholds_never_cross_and_the_measured_rates_are_within_the_stated(scores):
    thresholds = choose_thresholds(np.repeat(["bonafide", "spoof"], 40), scores)
    assert thresholds["bonafide_below"] < 0 < thresholds["spoof_above"]
    assert thresholds["false_accusations"] <= 0.03
    assert thresholds["misses"] <= 0.06


def test_unfamiliar_audio_and_little_speech_get_no_verdict():
    labels, scores = draw(np.random.default_rng(0), 100)
    thresholds = choose_thresholds(labels, scores, np.full(200, 2.0))
    cases = [
        (9, 2.1, 3, "spoof"),
        (-9, 0.5, 3, "bonafide"),
        (0, 0.5, 3, "inconclusive"),
        (9, 2.3, 3, "inconclusive"),
        (-9, 2.3, 3, "inconclusive"),
        (9, 0.5, 0.4, "inconclusive"),
        (9, 9, 0.1, "no_speech"),
    ]
    *numbers, expected = zip(*cases, strict=True)
    assert tuple(decide(*numbers, thresholds)) == expected


def test_one_pass_calibrates_and_the_thresholds_are_saved(
    pipeline, held_out, forward_passes, tmp_path
):
    model = fit_thresholds(pipeline, held_out.paths, held_out.labels)
    assert sum(forward_passes) == len(held_out)
    expected = LLRCalibrator(pipeline).fit(held_out.paths, held_out.labels)
    assert (model.slope_, model.offset_) == pytest.approx((expected.slope_, expected.offset_))
    iwax.save(model, tmp_path / "model")
    assert iwax.load(tmp_path / "model").thresholds_ == model.thresholds_

    again = fit_thresholds(expected, held_out.paths, held_out.labels, misses=0.1)
    assert not hasattr(expected, "thresholds_")
    assert (again.slope_, again.thresholds_["stated_misses"]) == (expected.slope_, 0.1)


def test_a_model_whose_spoof_class_sorts_first_gets_the_same_verdicts(pipeline, corpus, held_out):
    model = clone(pipeline).set_params(iwaxclassifier__bands=None, iwaxclassifier__augment=None)
    model.fit(corpus.paths, np.where(corpus.labels == "spoof", "fake", "real"))
    model = fit_thresholds(model, held_out.paths, held_out.labels)
    assert model.thresholds_["decided"] > 0.7
    assert np.mean((model.predict(held_out.paths) == "fake") == (held_out.labels == "spoof")) > 0.8


def test_bad_rates_and_labels_are_refused(pipeline, corpus):
    with pytest.raises(ValueError, match="false_accusations must be a share"):
        fit_thresholds(pipeline, corpus.paths, corpus.labels, false_accusations=3)
    with pytest.raises(ValueError, match="y holds the label 0"):
        fit_thresholds(pipeline, corpus.paths[:2], [0, 1])
    with pytest.raises(ValueError, match="No spoof clip"):
        fit_thresholds(pipeline, corpus.paths[:2], ["real", "real"])


@pytest.fixture
def sides(monkeypatch):
    """Record the clips that ``fit_detector`` fits on, and those that it holds out."""
    seen = {}

    class Recorder(BaseEstimator):
        def fit(self, X, y, groups=None):
            seen["fitted"] = set(X)

    monkeypatch.setattr(fitting, "make_linear_model", Recorder)
    monkeypatch.setattr(fitting, "fit_thresholds", lambda _, X, y, **__: seen.update(held=set(X)))
    return seen


@pytest.mark.parametrize("column", ["speaker", "source"])
def test_thresholds_come_from_other_speakers_or_sources(column, corpus, sides):
    table = corpus.table.assign(source=np.arange(60) // 12) if column == "source" else corpus.table
    fit_detector(Corpus(table))
    fitted, held = (set(table[column][table["path"].isin(paths)]) for paths in sides.values())
    assert fitted.isdisjoint(held)
    assert len(sides["fitted"]) + len(sides["held"]) == 60
    assert 12 <= len(sides["held"]) <= 24


def test_one_speaker_is_warned_of_and_a_copy_is_never_held_out(corpus, sides, tmp_path):
    copies = corpus.table.assign(path=[shutil.copy(path, tmp_path) for path in corpus.paths])
    with pytest.warns(UserWarning, match="too few speakers"):
        fit_detector(Corpus(pd.concat([corpus.table, copies]).assign(speaker="Ann")))
    fitted, held = ({Path(path).name for path in paths} for paths in sides.values())
    assert fitted.isdisjoint(held)
    assert (len(fitted), len(held)) == (42, 18)
    with pytest.raises(ValueError, match="at least 3 clips of each class"):
        fit_detector(corpus[:4])
