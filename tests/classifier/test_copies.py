"""Altered copies of the training clips, and whole groups held out."""

import numpy as np
import pytest
from sklearn.base import clone

import iwax
from iwax import IWAXClassifier, load_audio
from iwax.audio import ColoredNoise, TrimSilence
from iwax.classifier.holdout import Holdout, hold_out_groups
from iwax.classifier.rows import TrainingRows
from iwax.datasets import make_spoofing_corpus

QUICK = {"n_estimators": 100, "bands": None}


def test_silence_stops_being_evidence(extractor):
    corpus = make_spoofing_corpus(100, duration=2.0, span=(0.1, 1.9), strength=1.5)
    clips = [load_audio(path) for path in corpus.paths]
    padded = [np.pad(clip, 16_000 * (row % 2 == 0)) for row, clip in enumerate(clips)]
    accused = [
        np.mean(
            IWAXClassifier(extractor, augment=augment, **QUICK)
            .fit(padded[:70], corpus.labels[:70])
            .predict(clips[70::2])
            == "spoof"
        )
        for augment in (None, "auto")
    ]
    assert accused[0] > 0.5 > 0.15 > accused[1]


def test_long_clips_give_more_than_their_start(extractor, corpus):
    start = [load_audio(path) for path in corpus.paths[0:20:2]]
    clips = [np.append(start[row // 4], load_audio(corpus.paths[row])) for row in range(40)]
    accuracies = [
        IWAXClassifier(extractor, augment=augment, copy_weights=(1, 1), **QUICK)
        .fit(clips, corpus.labels[:40])
        .score(corpus.paths[40:], corpus.labels[40:])
        for augment in (None, "auto")
    ]
    assert accuracies[0] < 0.7 < 0.8 < accuracies[1]


@pytest.mark.parametrize("names", [("bonafide", "spoof"), ("real", "fake")])
def test_where_copies_look_alike_the_real_voice_wins(extractor, corpus, names):
    def erase(waveform, rng):
        return np.sin(np.arange(16_000))

    model = IWAXClassifier(extractor, augment=erase, booster="linear", windows="first", **QUICK)
    model.fit(corpus.paths[:12], np.resize(names, 12))
    chances = dict(zip(model.classes_, model.predict_proba([erase(0, 0)])[0], strict=True))
    assert chances[names[0]] == pytest.approx(4 / 4.25, abs=0.03)


def test_the_analyses_never_see_the_copies(extractor, corpus):
    model = IWAXClassifier(extractor, n_estimators=20, bands=[(2000, 4000)])
    plain, altered = (
        clone(model).set_params(augment=augment).fit(corpus.paths[:30], corpus.labels[:30])
        for augment in (None, "auto")
    )
    assert plain.temporal_results_.equals(altered.temporal_results_)
    assert plain.band_results_.equals(altered.band_results_)
    assert (plain.feature_importances_ != altered.feature_importances_).any()


def test_a_copy_stays_on_its_originals_side():
    origins, fitted = np.array([0, 1, 2, 3, 0, 0, 2, 3]), np.array([1, 1, 0, 0], bool)
    rows = TrainingRows(origins[:, None], origins[:, None], origins, np.ones(8))
    clips = np.arange(4)
    holdout = Holdout(clips % 2 == 1, None, clips, fitted, ~fitted, lambda X, *_: X, "weight")
    assert rows.fit_without_held_out(holdout).ravel().tolist() == [0, 1, 0, 0]


def test_copies_are_cached_and_do_not_depend_on_the_fold(
    extractor, corpus, tmp_path, forward_passes
):
    model = IWAXClassifier(extractor, augment=ColoredNoise(), **QUICK)
    expected = clone(model).fit(corpus.paths[4:12], corpus.labels[4:12]).readout_moments_
    forward_passes.clear()
    model.set_params(extractor__cache_dir=tmp_path).fit(corpus.paths[:12], corpus.labels[:12])
    model.fit(corpus.paths[4:12], corpus.labels[4:12])
    np.testing.assert_allclose(model.readout_moments_, expected, atol=1e-5)
    assert sum(forward_passes) == 2 * 12


def test_augmenters_are_saved_and_checked(extractor, corpus, tmp_path):
    model = IWAXClassifier(extractor, augment=[TrimSilence(30, probability=0.5)], **QUICK)
    iwax.save(model.fit(corpus.paths[:4], corpus.labels[:4]), tmp_path)
    assert iwax.load(tmp_path).augment == model.augment
    with pytest.raises(ValueError, match="augment needs audio"):
        model.set_params(extractor=None).fit(np.eye(4), [0, 1, 0, 1])
    with pytest.raises(TypeError, match="augment must be"):
        model.set_params(augment="yes").fit(np.eye(4), [0, 1, 0, 1])


def test_groups_govern_the_held_out_split():
    rng, speakers = np.random.default_rng(0), np.arange(400) // 4
    frames = rng.normal(size=(100, 1, 30))[speakers] + 0.05 * rng.normal(size=(400, 1, 30))
    leaking, whole = (
        IWAXClassifier().fit(frames, speakers % 2, groups=groups).temporal_results_["eer"][0]
        for groups in (None, speakers)
    )
    assert leaking < 0.15 < 0.35 < whole


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("n_groups", [4, 20])
def test_whole_groups_of_each_class_are_held_out(seed, n_groups):
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=400)
    targets, among = groups % 2 == 1, np.ones(400, bool) if n_groups == 4 else groups != 0
    held_out = hold_out_groups(targets, groups, 0.3, rng, among)
    assert not set(groups[held_out]) & set(groups[~held_out | ~among])
    assert all(0.2 < held_out[targets == side].mean() < 0.6 for side in (False, True))
