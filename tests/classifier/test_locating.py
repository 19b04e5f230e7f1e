from itertools import product

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import logsumexp
from sklearn.pipeline import make_pipeline

import iwax
from iwax import Audio, IWAXClassifier, W2V2Extractor
from iwax.audio.splicing import make_splices
from iwax.calibration import LLRCalibrator
from iwax.detection import frames
from iwax.explain import Timeline, scan
from iwax.metrics import frame_eer

QUICK = {"augment": None, "temporal": False, "bands": None, "n_estimators": 20}
PASSAGES = [(1.0, 1.8), (3.5, 4.5), (9.0, 9.8)]  # the second lies astride two windows


def hiss(seconds, seed, *, is_spoof=False):
    """Dull noise stands for genuine speech, and bright noise for a spoof."""
    noise = np.random.default_rng(seed).normal(size=round(seconds * 16_000))
    noise = lfilter([1], [1, 0.5 if is_spoof else -0.95], noise)
    return noise / noise.std() / 10


def splice(seconds, seed, spans, *, is_spoof=True):
    recording = hiss(seconds, seed)
    for start, end in np.rint(np.reshape(spans, (-1, 2)) * 16_000).astype(int):
        recording[start:end] = hiss(2, [seed, start], is_spoof=is_spoof)[: end - start]
    return recording


CLIPS = [hiss(2, row, is_spoof=row % 2) for row in range(30)]
LABELS = ["bonafide", "spoof"] * 15


@pytest.fixture(scope="module")
def checkpoint(make_checkpoint):
    """With a norm over time, a tiny network could not hear a sound that never changes."""
    return make_checkpoint(pre_norm=True)


@pytest.fixture(scope="module")
def model(checkpoint):
    steps = W2V2Extractor(checkpoint, n_layers=2), IWAXClassifier(frame_head=True, **QUICK)
    return make_pipeline(*steps).fit(CLIPS[:24], LABELS[:24])


@pytest.fixture(scope="module")
def recording():
    return splice(12.1, 100, PASSAGES)


def test_passages_are_found_to_a_tenth_of_a_second_in_one_pass(model, recording, forward_passes):
    timeline = scan(model, recording)
    assert sum(forward_passes) == 4
    np.testing.assert_allclose(timeline.spans, PASSAGES, atol=0.1)
    np.testing.assert_allclose(np.diff(timeline.times), 0.02)
    assert timeline.table["end"].iloc[-1] == pytest.approx(len(recording) / 16_000, abs=0.03)
    assert 0.02 * timeline.table["in_span"].sum() == pytest.approx(2.6, abs=0.3)
    assert frame_eer([PASSAGES], [timeline]) < 0.08
    assert len(scan(model, recording, frames=False).times) == 10


def test_a_seam_is_no_evidence_and_a_whole_spoof_is_one_span(model):
    assert not len(scan(model, splice(12, 101, PASSAGES, is_spoof=False)).spans)
    np.testing.assert_allclose(scan(model, CLIPS[25]).spans, [(0, 2)], atol=0.1)


def test_it_learns_from_time_labels(extractor, recording):
    starts = np.random.default_rng(0).uniform(0, 3, 24)
    spans = [[(start, start + 1)] * (row % 2) for row, start in enumerate(starts)]
    clips = [splice(4, row, own) for row, own in enumerate(spans)]
    model = IWAXClassifier(extractor, **QUICK).fit(clips, ["real", "fake"] * 12, spans=spans)
    np.testing.assert_allclose(scan(model, recording).spans, PASSAGES, atol=0.2)


def test_it_survives_saving_and_calibration(model, recording, tmp_path):
    iwax.save(LLRCalibrator(model).fit(CLIPS[24:], LABELS[24:]), tmp_path)
    before, after = scan(model, recording), scan(iwax.load(tmp_path), recording)
    np.testing.assert_allclose(after.spoof_scores, before.spoof_scores, atol=1e-4)
    assert after.threshold == 0


def test_non_speech_is_marked_and_not_scored(model, recording, monkeypatch):
    monkeypatch.setattr(model[-1], "speech_only_", True)
    monkeypatch.setattr(model[-1], "noise_shift_", np.inf)
    monkeypatch.setattr("iwax.explain.scanning.speech_mask", lambda samples: samples != 0)
    muted = recording.copy()
    muted[9 * 16_000 : 10 * 16_000] = 0
    timeline = scan(model, muted)
    is_muted = (timeline.times > 9) & (timeline.times < 10)
    assert not timeline.has_speech[is_muted].any()
    assert timeline.has_speech[~is_muted].mean() > 0.99
    assert not timeline.spoof_scores[is_muted].any()
    np.testing.assert_allclose(timeline.spans, PASSAGES[:2], atol=0.1)


def test_a_head_that_cannot_be_checked_is_not_kept(extractor):
    model = IWAXClassifier(extractor, frame_head=True, **QUICK)
    with pytest.warns(UserWarning, match="No frame head was fitted: it needs held-out clips"):
        model.fit(CLIPS[:6], LABELS[:6], groups=["one speaker"] * 6)
    assert len(scan(model, CLIPS[0]).times) == 1


def test_bad_arguments(extractor):
    paths, labels = CLIPS[:4], LABELS[:4]
    model = IWAXClassifier(extractor, frame_head=True)
    with pytest.raises(ValueError, match=r"spoofs without spans, or genuine with some.*row 3"):
        model.fit(paths, labels, spans=[[], [(0, np.inf)], [], []])
    with pytest.raises(ValueError, match="an entry for each of 4 clips"):
        model.fit(paths, labels, spans=[[]])
    with pytest.raises(ValueError, match="spoof_label"):
        model.fit(paths, [0, 1, 0, 1])
    with pytest.raises(ValueError, match="A frame head needs audio"):
        IWAXClassifier(frame_head=True).fit(np.ones((4, 5, 2)), labels)


def test_splices_are_labelled_by_origin_and_stay_in_their_group():
    groups, is_spoof = np.arange(40) // 10, np.arange(40) % 2 == 1
    hertz = 500 * (1 + groups) + 3000 * is_spoof
    tones = np.sin(2 * np.pi * hertz[:, None] * np.arange(32_000) / 16_000)
    splices = list(make_splices(Audio(tones), is_spoof, groups, [], np.random.default_rng(0)))
    assert len(splices) == 40
    assert 0.1 < np.mean([one.is_spoof for one in splices]) < 0.6
    for samples, labels in splices:
        peaks = 50 * np.abs(np.fft.rfft(samples[:64_000].reshape(-1, 320))).argmax(1)
        assert np.mean((peaks > 3000) == labels[160:64_000:320]) > 0.95
        assert np.mean(peaks % 3000 == np.median(peaks % 3000)) > 0.95


def test_smoothing_sums_over_every_path():
    evidence = np.random.default_rng(0).normal(0, 3, 9)
    paths = np.array(list(product([0, 1], repeat=9)))
    odds_of_a_switch = frames._SWITCH_PROBABILITY / (1 - frames._SWITCH_PROBABILITY)
    weights = paths @ evidence + np.abs(np.diff(paths)).sum(1) * np.log(odds_of_a_switch)
    exact = [logsumexp(weights[own == 1]) - logsumexp(weights[own == 0]) for own in paths.T]
    np.testing.assert_allclose(frames.smooth(evidence), exact)


def test_a_short_pause_joins_spans_and_a_faint_span_is_dropped():
    scores = np.repeat([5, 0, 5, 0, 5, -1, 1, -1], [10, 4, 10, 6, 10, 5, 5, 5])
    timeline = Timeline(0.1 * np.arange(55) + 0.05, scores, 0, scores != 0, min_area=1)
    np.testing.assert_allclose(timeline.spans, [(0, 2.4), (3, 4)])
    assert Timeline(timeline.times, scores, 0, False).spans.shape == (0, 2)
