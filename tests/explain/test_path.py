import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import iwax
from iwax import FineTune, IWAXClassifier, Pooling, SincBandFilter, W2V2Extractor, load_audio
from iwax.calibration import LLRCalibrator
from iwax.datasets import make_spoofing_corpus
from iwax.detectors import AASISTDetector
from iwax.explain import attribute, faithfulness, path
from iwax.plots import TemporalImportanceDisplay

BAND = (2200, 3800)


@pytest.fixture(scope="module")
def planted():
    return make_spoofing_corpus(140, band=BAND, span=0.6, strength=12)


@pytest.fixture(scope="module")
def model(checkpoint, planted):
    steps = W2V2Extractor(checkpoint, n_layers=2), IWAXClassifier(bands=None, n_estimators=100)
    return make_pipeline(*steps).fit(planted.paths[:120], planted.labels[:120])


@pytest.fixture(scope="module")
def maps(model, planted):
    return attribute(model, planted.paths[121::2])


def test_the_peak_finds_an_artefact_that_moves(maps, planted):
    assert np.ptp(planted.table["start"][121::2]) > 1.5
    assert count_hits(maps, planted) >= 9  # of 10, where chance would give 0.3


def count_hits(maps, planted):
    spans = planted.table[["start", "end"]].to_numpy()[121::2]
    return sum(
        start < one.peak[0] < end and BAND[0] < one.peak[1] < BAND[1]
        for one, (start, end) in zip(maps, spans, strict=False)
    )


def test_a_pooled_linear_model_under_a_calibrator(model, planted):
    linear = clone(model).set_params(
        iwaxclassifier__readout=Pooling(), iwaxclassifier__booster="linear"
    )
    linear.fit(planted.paths[:100], planted.labels[:100])
    maps = attribute(linear, planted.paths[121::2])
    assert count_hits(maps, planted) >= 9
    calibrated = LLRCalibrator(linear).fit(planted.paths[100:120], planted.labels[100:120])
    why = attribute(calibrated, planted.paths[121])
    assert why.margin == pytest.approx(calibrated.decision_function(planted.paths[121:122])[0])
    np.testing.assert_allclose(why.values, calibrated.slope_ * maps[0].values, atol=1e-5)
    assert why.contributions.sum() == pytest.approx(why.total)
    TemporalImportanceDisplay.from_estimator(calibrated)


def test_occlusion_explains_a_model_that_is_not_ours(model, planted):
    extractor = clone(model[0]).set_params(readout="mean")
    other = make_pipeline(extractor, StandardScaler(), LogisticRegression())
    other.fit(planted.paths[:120], planted.labels[:120])
    maps = attribute(other, planted.paths[121:131:2], method="occlusion")
    assert count_hits(maps, planted) >= 4
    assert maps[0].margin == pytest.approx(
        other.decision_function(planted.paths[121:122])[0], abs=1e-3
    )
    assert maps[0].values.sum() + maps[0].gap == pytest.approx(maps[0].total)


def test_pulls_that_cancel_within_a_moment_leave_the_map():
    by_moment = np.array([[9, -9, 0], [6, 2, -4], [1, -3, 0], [0, 0, 0]], float)
    expected = [[0, 0, 0], [3, 1, 0], [0, -2, 0], [0, 0, 0]]
    np.testing.assert_allclose(path._net_by_moment(by_moment.T).T, expected)


def test_the_sums(maps, model, planted):
    margins = model.decision_function(planted.paths[121::2])
    table = model[0].transform(planted.paths[:120]).read_out()
    average = model[-1].booster_.contributions(table)[0, -1]
    for one, margin in zip(maps, margins, strict=True):
        assert one.margin == pytest.approx(margin, abs=1e-3)
        assert one.contributions.sum() + average == pytest.approx(margin, abs=1e-3)
        assert one.values.sum() == pytest.approx(margin - average, abs=1e-3)
        assert abs(one.gap) < 0.1 * abs(one.total)  # the gradients alone nearly add up
    assert "average training clip" in repr(maps[0])


def test_faithfulness_tells_a_true_map_from_its_opposite(maps, model):
    true = faithfulness(model, maps[:4])
    opposite = faithfulness(model, [replace(one, values=-one.values) for one in maps[:4]])
    assert true.top > max(2 * true.random, true.loudest, opposite.top + 1)
    assert (opposite.random, opposite.loudest) == (true.random, true.loudest)
    loudness = maps[0].grid.magnitudes(maps[0].waveform)
    by_loudness = faithfulness(model, replace(maps[0], values=loudness))
    assert by_loudness.top == pytest.approx(by_loudness.loudest, abs=1e-3)


def test_a_repeated_clip_keeps_its_own_duration(model, planted):
    start = planted.table["start"][125]
    first = max(0, round((start - 0.5) * 16_000))
    why = attribute(model, load_audio(planted.paths[125])[first : first + 24_000])
    assert why.values.shape == (len(why.frequencies), len(why.times))
    assert why.times[-1] <= 1.5
    assert start - 0.1 < why.peak[0] + first / 16_000 < start + 0.7
    assert len(why.listen().waveform) == len(why.waveform)


def test_a_long_clip_is_explained_where_it_is_most_suspect(model, planted):
    recording = np.concatenate([load_audio(planted.paths[row]) for row in (120, 121, 122)])
    model = copy.deepcopy(model).set_params(iwaxclassifier__windows="disjoint")
    why, alone = attribute(model, recording), attribute(model, planted.paths[121])
    assert why.peak == pytest.approx((alone.peak[0] + 64_600 / 16_000, alone.peak[1]))
    assert attribute(model, recording, start=0.5).times[0] == 0.5
    with pytest.raises(ValueError, match="start must be within"):
        attribute(model, recording, start=13)


@pytest.mark.parametrize("clip", [np.zeros(8000), np.ones(1), np.ones(300), torch.ones(999)])
def test_odd_clips_give_finite_maps(model, clip):
    why = attribute(model, clip, n_steps=2)
    assert why.values.sum() == pytest.approx(why.total, abs=1e-2)
    assert np.isfinite(why.listen().waveform).all()


def test_every_form_of_the_model_agrees(model, planted, maps, tmp_path):
    X, y, clip = planted.paths[:120], planted.labels[:120], planted.paths[121]
    nested = clone(model[-1]).set_params(extractor=model[0]).fit(X, y)
    iwax.save(FrozenEstimator(model), tmp_path)
    for other in (nested, iwax.load(tmp_path)):
        np.testing.assert_allclose(attribute(other, clip).values, maps[0].values, atol=1e-5)
    nested.extractor_.train()
    with torch.inference_mode():
        np.testing.assert_allclose(attribute(nested, clip).values, maps[0].values, atol=1e-5)
    assert nested.extractor_.network.training


def test_positive_means_spoof_whatever_the_labels(model, planted, maps):
    other = clone(model).set_params(iwaxclassifier__booster="lightgbm")
    other.fit(planted.paths[:120], np.where(planted.labels == "spoof", "fake", "real")[:120])
    why = attribute(other, planted.paths[121])
    assert why.margin == pytest.approx(
        -other.decision_function(planted.paths[121:122])[0], abs=1e-3
    )
    assert np.corrcoef(why.values.ravel(), maps[0].values.ravel())[0, 1] > 0.5


def test_what_a_filter_removes_gets_nothing(model, planted):
    filtered = make_pipeline(SincBandFilter(1500, 8000), model)
    values = attribute(filtered, planted.paths[121])
    low = values.values[values.frequencies < 1000]
    assert np.ptp(low) < 0.01 * np.ptp(values.values)


def test_aasist(checkpoint, corpus):
    recipe = FineTune(epochs=1, batch_size=4, encoder="projected")
    detector = AASISTDetector("w2v2_aasist", checkpoint=checkpoint, n_layers=1, training=recipe)
    detector.fit(corpus.paths[:10], corpus.labels[:10])
    why = attribute(detector, corpus.paths[11], n_steps=4)
    assert why.margin == pytest.approx(detector.decision_function(corpus.paths[11:12])[0], abs=1e-2)
    assert why.values.sum() == pytest.approx(why.total, abs=1e-4)
    assert why.contributions is None


def test_it_plots_and_shows_in_a_notebook(maps):
    assert maps[0].plot().mesh_.get_array().sum() == pytest.approx(maps[0].values.sum())
    display = maps[0].plot(smooth=False)
    np.testing.assert_array_equal(display.mesh_.get_array(), maps[0].values)
    assert (display.ax_.get_xlabel(), display.ax_.get_ylabel()) == ("Time (s)", "Frequency (Hz)")
    html = maps[0]._repr_html_()
    assert (html.count("<img"), html.count("<audio")) == (1, 2)


def test_what_cannot_be_explained_says_why(model, extractor, planted):
    clip, X, y = planted.paths[0], planted.paths[:8], planted.labels[:8]
    with pytest.raises(TypeError, match="Pass the whole model"):
        attribute(model[-1], clip)
    linear = make_pipeline(extractor.set_params(readout="mean"), LogisticRegression()).fit(X, y)
    with pytest.raises(TypeError, match="LogisticRegression"):
        attribute(linear, clip)
    with pytest.raises(ValueError, match="method must be"):
        attribute(model, clip, method="lrp")
    with pytest.raises(TypeError, match="epsilon"):
        attribute(model, clip, epsilon=1)
