"""From windows to a clip: passages are found, only speech votes, and length accuses nobody."""

import copy
import warnings

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.base import clone

from iwax import IWAXClassifier, ShiftWarning, W2V2Extractor, load_audio
from iwax.calibration import LLRCalibrator
from iwax.detection import Assessment, voting
from iwax.detection.assessment import fit_temperatures
from iwax.explain import attribute, scan
from iwax.inference.batches import PLACE
from iwax.metrics import Costs

TIME = np.arange(64_600) / 16_000
NOT_SPEECH = {
    "silence": 0 * TIME,
    "ringback": 0.1 * np.sin(2 * np.pi * np.outer([440, 480], TIME)).sum(0),
    "whistle": 0.3 * np.sin(2 * np.pi * 3000 * TIME),
    "noise": np.random.default_rng(0).normal(0, 0.1, len(TIME)),
}


@pytest.fixture(scope="module", params=[("bonafide", "spoof"), ("real", "fake")], ids="/".join)
def labels(request, corpus):
    return np.where(corpus.labels == "spoof", *request.param[::-1])


@pytest.fixture(scope="module")
def model(checkpoint, corpus, labels):
    model = IWAXClassifier(W2V2Extractor(checkpoint, n_layers=2), bands=None, n_estimators=100)
    return model.fit(corpus.paths[:40], labels[:40])


def join(corpus, rows):
    return np.concatenate([load_audio(corpus.paths[row]) for row in rows])


def combine(scores, distances=None, sign=1, votes=None, temperature=1):
    """Combine the rows of an array of shape (n_clips, n_windows)."""
    places = np.zeros(np.size(scores), PLACE)
    places["row"] = np.arange(len(scores)).repeat(np.shape(scores)[1])
    return Assessment.combine(places, np.ravel(scores), distances, sign, votes, temperature)


def test_the_formula():
    scores, votes = np.array([[1.0, -4, 9], [2, 3, 4]]), np.array([1, 1, 0, 0, 0, 0], bool)
    found = combine(scores, sign=-1, votes=votes, temperature=2).scores
    assert found == pytest.approx([-2 * logsumexp([-0.5, 2], b=0.5), 0])


def test_the_shift_score_is_that_of_the_windows_that_made_the_score():
    found = combine([[-9.0, 9, -9, -9], [-9, -9, 9, -9]], np.tile([0.5, 3, 0.5, 0.5], 2))
    assert found.shift_scores == pytest.approx([3, 0.5])


@pytest.mark.parametrize(("mean", "deviation"), [(-9, 2), (-6, 4), (-2, 1.5)])
def test_long_genuine_recordings_are_accused_no_more_often(mean, deviation):
    rng = np.random.default_rng(0)
    temperature = fit_temperatures(rng.normal(mean, deviation, 1000), np.zeros(1000, bool))[1]
    rates = [
        np.mean(combine(rng.normal(mean, deviation, (2000, n)), temperature=temperature).scores > 0)
        for n in (1, 3, 15, 300)
    ]
    assert max(rates[1:]) <= rates[0] + 0.02
    assert (temperature > 2) == (deviation == 4)


def test_a_passage_is_found_at_any_offset(model, corpus, labels):
    model = clone(model).set_params(augment=None).fit(corpus.paths[:40], labels[:40])
    for offset in (1, 2, 4, 3):
        recordings = [join(corpus, [row, row + 2]) for row in range(40, 56, 2)]
        for recording, row in zip(recordings, range(41, 57, 2), strict=True):
            recording[offset * 16_000 :][:32_000] = load_audio(corpus.paths[row])[16_000:48_000]
        found = np.mean(model.predict(recordings) == labels[1])
        assert found >= 0.5
    astride = model.set_params(windows="disjoint").predict(recordings)
    assert np.mean(astride == labels[1]) < found - 0.25


def test_what_is_not_speech_gets_even_odds(model, corpus, labels):
    clips = [*NOT_SPEECH.values()]
    eager = LLRCalibrator(model, costs=Costs(p_spoof=0.9))
    eager.fit([*corpus.paths[40:], *clips], [*labels[40:], *labels[:4]])
    assert (
        eager.slope_
        == clone(eager).set_params(estimator=model).fit(corpus.paths[40:], labels[40:]).slope_
    )
    for one in (model, eager):
        assert not one.decision_function(clips).any()
        assert set(one.predict(clips)) == {labels[0]}
        assert not len(scan(one, np.concatenate(clips[:2])).spans)
    why = attribute(model, NOT_SPEECH["ringback"], n_steps=2)
    assert (why.margin, why.values.any()) == (0, False)
    assert "no speech" in repr(why)


@pytest.mark.parametrize("sound", NOT_SPEECH.values(), ids=NOT_SPEECH)
def test_what_is_not_speech_accuses_no_recording(model, corpus, labels, sound):
    genuine = join(corpus, range(40, 52, 2))
    recordings = [np.insert(genuine, at, sound) for at in (0, 80_000, 96_000, len(genuine))]
    assert set(model.predict([genuine, *recordings])) == {labels[0]}


def test_familiar_windows_are_not_searched_for_speech(extractor, corpus, monkeypatch):
    model = IWAXClassifier(extractor, bands=None, augment=None, n_estimators=5)
    model.fit(corpus.paths, corpus.labels)
    asked, speech_seconds = [], voting.speech_seconds
    monkeypatch.setattr(voting, "speech_seconds", lambda w: asked.extend(w) or speech_seconds(w))
    model.predict([*corpus.paths[:20], NOT_SPEECH["whistle"]])
    assert 1 <= len(asked) <= 8


def test_other_ways_to_score_and_other_sounds_have_no_gate(model, extractor):
    tones = np.sin(np.outer(np.linspace(0.1, 0.3, 24), np.arange(9000)))
    on_tones = IWAXClassifier(extractor, bands=None, n_estimators=20)
    assert on_tones.fit(tones, np.arange(24) > 11).decision_function(tones).all()
    for windows in ("first", "disjoint"):
        other = copy.deepcopy(model).set_params(windows=windows)
        assert other.decision_function(tones[:2]).all()


def test_files_that_are_scored_one_at_a_time_each_get_their_warning(model):
    with warnings.catch_warnings(record=True, action="default") as caught:
        for name in ("silence", "ringback", "whistle"):
            model.predict([NOT_SPEECH[name]])
        why = attribute(model, 2 * NOT_SPEECH["whistle"] + NOT_SPEECH["noise"], n_steps=2)
    assert [warning.category for warning in caught] == [ShiftWarning] * 4
    assert "The farthest: Clip 0" in str(caught[0].message)
    assert "unlike the training clips" in repr(why)
