import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB

import iwax
from iwax.calibration import LLRCalibrator
from iwax.metrics import Costs, act_dcf, min_dcf


def gaussian(seed, n_bonafide, n_spoof):
    """Return labels, true log-likelihood ratios of bona fide, and shifted, scaled scores."""
    labels = np.repeat(["bonafide", "spoof"], [n_bonafide, n_spoof])
    evidence = np.random.default_rng(seed).normal(np.where(labels == "spoof", -1.5, 1.5))
    return labels, 3 * evidence, 40 + 0.01 * evidence


@pytest.mark.parametrize(("pos_label", "sign"), [("bonafide", 1), ("spoof", -1)])
def test_recovers_true_ratios_whatever_the_class_shares(pos_label, sign):
    labels, _, scores = gaussian(0, 2000, 18_000)
    model = LLRCalibrator(pos_label=pos_label).fit(sign * scores, labels)
    labels, true_ratios, scores = gaussian(1, 10_000, 10_000)
    ratios = model.decision_function(sign * scores)
    np.testing.assert_allclose(-ratios, true_ratios, rtol=0.06, atol=0.1)
    actual, least = (cost(labels, ratios, pos_label="spoof") for cost in (act_dcf, min_dcf))
    assert actual - least < 0.02 < act_dcf(labels, scores, pos_label="bonafide") - least


@pytest.mark.parametrize("names", [("bonafide", "spoof"), (1, 0)])
def test_decisions_and_posteriors_follow_the_stated_costs(names):
    labels, _, scores = gaussian(0, 300, 300)
    labels = np.where(labels == "spoof", names[1], names[0])
    model = LLRCalibrator(pos_label=names[0], spoof_label=names[1]).fit(scores, labels)
    model.set_params(costs=Costs(p_spoof=0.2, c_miss=1, c_fa_spoof=30))
    spoof_column = model.classes_.tolist().index(names[1])
    ratio = np.exp(model.decision_function(scores) * (1 if spoof_column else -1))
    posterior = 0.2 * ratio / (0.2 * ratio + 0.8)
    np.testing.assert_allclose(model.predict_proba(scores)[:, spoof_column], posterior)
    assert ((model.predict(scores) == names[1]) == (30 * posterior > 1 - posterior)).all()


def test_a_few_separable_clips_give_modest_ratios():
    model = LLRCalibrator(pos_label="spoof").fit([0, 0, 0, 9, 9, 9], ["real"] * 3 + ["spoof"] * 3)
    low, high = model.decision_function([0, 9])
    assert low == pytest.approx(-high)
    assert 2 < high < 4


@pytest.mark.parametrize("scores", [[1, 0], [3, 3]])
def test_reversed_or_constant_scores_are_refused(scores):
    with pytest.raises(ValueError, match="no higher for 'spoof'"):
        LLRCalibrator(pos_label="spoof").fit(scores, ["bonafide", "spoof"])


def test_it_is_saved_with_the_detector(pipeline, corpus, tmp_path):
    paths, labels = corpus.paths[:12], corpus.labels[:12]
    with pytest.raises(NotFittedError, match="FrozenEstimator"):
        clone(LLRCalibrator(pipeline)).fit(paths, labels)
    model = clone(LLRCalibrator(FrozenEstimator(pipeline), costs=Costs(p_spoof=0.3)))
    iwax.save(model.fit(paths, labels), tmp_path)
    loaded = iwax.load(tmp_path)
    assert loaded.threshold_ == model.threshold_ == pytest.approx(np.log(0.7 / 3))
    np.testing.assert_array_equal(loaded.decision_function(paths), model.decision_function(paths))


def test_probabilities_are_read_as_log_odds():
    labels, true_ratios, _ = gaussian(0, 5000, 5000)
    X = true_ratios[:, None]
    calibrated = LLRCalibrator(GaussianNB().fit(X, labels)).fit(X, labels)
    assert calibrated.decision_function([[-12], [12]]) == pytest.approx([12, -12], rel=0.1)


def test_the_detectors_spoof_label_is_read_and_cannot_be_contradicted():
    labels, true_ratios, _ = gaussian(0, 100, 100)
    X, y = true_ratios[:, None], (labels == "bonafide").astype(int)
    model = iwax.IWAXClassifier(booster="linear", spoof_label=0).fit(X, y)
    assert LLRCalibrator(model).fit(X, y).threshold_ == pytest.approx(-np.log(1.9))
    assert iwax.plots.DETDisplay.from_estimator(model, X, y).eer < 0.15
    with pytest.raises(ValueError, match="the other class"):
        LLRCalibrator(model, spoof_label=1).fit(X, y)
