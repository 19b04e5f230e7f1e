import pickle
import tracemalloc

import numpy as np
import pytest
import torch
import xgboost
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import iwax
from iwax import FineTune, IWAXClassifier, SincBandFilter, W2V2Extractor, _utils, load_audio
from iwax.classifier import BOOSTERS
from iwax.datasets import make_spoofing_corpus
from iwax.metrics import eer_scorer

QUICK = {"n_estimators": 50, "bands": None, "augment": None}


@parametrize_with_checks(
    [IWAXClassifier(n_estimators=30, booster=name) for name in BOOSTERS],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "trees subsample, and X is float32"
    },
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_the_papers_settings_give_plain_xgboost():
    rng = np.random.default_rng(0)
    frames, weights = rng.normal(size=(300, 21, 6)), rng.uniform(0.5, 2, 300)
    labels = frames[:, 10, 0] + rng.normal(size=300) > 0
    settings = {"max_depth": 7, "learning_rate": 0.1, "n_estimators": 40}
    ours = IWAXClassifier(
        readout=0.5,
        subsample=1,
        colsample_bytree=1,
        booster_params={"min_child_weight": 1, "max_bin": 256},
        importance_type="weight",
        **settings,
    ).fit(frames, labels, weights)
    stock = xgboost.XGBClassifier(**settings).fit(frames[:, 10], labels, sample_weight=weights)
    np.testing.assert_allclose(
        ours.predict_proba(frames), stock.predict_proba(frames[:, 10]), 0, 1e-5
    )
    assert ours.feature_importances_.tolist() == list(stock.get_booster().get_fscore().values())


def test_pipeline_and_extractor_argument_agree(pipeline, corpus):
    filtered = pipeline[0].transform(corpus.paths)
    model = clone(pipeline[-1]).set_params(extractor=pipeline[1]).fit(filtered, corpus.labels)
    np.testing.assert_array_equal(
        model.decision_function(filtered), pipeline.decision_function(corpus.paths)
    )
    np.testing.assert_array_equal(model.temporal_importance_, pipeline[-1].temporal_importance_)
    np.testing.assert_array_equal(model.band_importance_, pipeline[-1].band_importance_)


def test_a_pickle_scores_the_same_and_holds_no_training_audio(pipeline, corpus):
    pickled = pickle.dumps(pipeline)
    assert b".wav" not in pickled
    np.testing.assert_array_equal(
        pickle.loads(pickled).decision_function(corpus.paths[5::-1])[::-1],
        pipeline.decision_function(corpus.paths[:6]),
    )


@pytest.mark.parametrize("form", ["pipeline", "extractor"])
def test_meta_estimators_on_paths(pipeline, extractor, corpus, form):
    if form == "pipeline":
        model, prefix = (
            clone(pipeline).set_params(iwaxclassifier__bands=None, iwaxclassifier__augment=None),
            "iwaxclassifier__",
        )
    else:
        model, prefix = IWAXClassifier(extractor, **QUICK), ""
    paths, labels = list(corpus.paths), corpus.labels
    assert cross_val_score(model, paths, labels, cv=2, scoring=eer_scorer, n_jobs=2).min() > -0.2
    search = GridSearchCV(model, {f"{prefix}readout": [0.0, "mean"]}, cv=2, scoring=eer_scorer)
    assert search.fit(paths, labels).best_params_ == {f"{prefix}readout": "mean"}
    assert CalibratedClassifierCV(model, cv=2).fit(paths, labels).score(paths, labels) > 0.9


def test_views_can_be_cross_validated(extractor, corpus):
    view = extractor.transform(corpus.paths)
    assert cross_val_score(IWAXClassifier(**QUICK), view, corpus.labels, cv=2).min() > 0.8


@pytest.mark.parametrize(
    ("bonafide", "spoof", "spoof_label"),
    [
        ("bonafide", "spoof", None),
        ("Real", "FAKE", None),
        ("bona-fide", "attack", None),
        (0, 1, 1),
        (1, 0, 0),
        (True, False, False),
    ],
)
def test_any_labels_score_the_right_way_and_find_a_splice(
    extractor, corpus, bonafide, spoof, spoof_label
):
    labels = np.where(corpus.labels == "spoof", spoof, bonafide)
    # Trees split at the training clips' own values, where a GPU's rounding would tip the scores.
    model = IWAXClassifier(
        extractor.set_params(device="cpu"), spoof_label=spoof_label, bands=None, augment=None
    )
    model.fit(corpus.paths[:40], labels[:40])
    assert eer_scorer(model, corpus.paths[40:], labels[40:]) > -0.15

    genuine, spliced = corpus.paths[[0, 2, 4, 6]], corpus.paths[[0, 2, 4, 1]]
    recordings = [np.concatenate([*map(load_audio, paths)]) for paths in (genuine, spliced)]
    assert model.predict(recordings).tolist() == [bonafide, spoof]
    sign = 1 if model.classes_[1] == spoof else -1
    expected = sign * logsumexp(sign * model.decision_function(spliced), b=1 / 4)
    model.set_params(windows="disjoint")
    assert model.decision_function([corpus.paths[0], recordings[1]])[1] == pytest.approx(expected)
    assert model.set_params(windows="first").predict(recordings).tolist() == [bonafide, bonafide]


def test_long_clips_need_to_know_the_spoof_class(extractor, corpus):
    model = IWAXClassifier(extractor, **QUICK).fit(corpus.paths[:8], [0, 1] * 4)
    with pytest.raises(ValueError, match="spoof_label"):
        model.predict([np.ones(64_601)])
    assert len(model.set_params(spoof_label=1).predict([np.ones(64_601)])) == 1


def test_tools_that_number_the_labels(extractor, corpus, forward_passes):
    clips = [np.resize(load_audio(path), 70_000) for path in corpus.paths[:24]]
    labels, model = corpus.labels[:24], IWAXClassifier(extractor, **QUICK)
    with pytest.raises(ValueError, match="Set spoof_label"):
        VotingClassifier([("iwax", model)]).fit(clips, labels)
    assert not forward_passes
    model.set_params(spoof_label="spoof")
    scores = cross_val_predict(model, clips, labels, cv=2, method="decision_function")
    first, second = np.split(np.arange(24), 2)
    by_name = clone(model).fit([clips[row] for row in second], labels[second])
    np.testing.assert_allclose(scores[first], by_name.decision_function(clips[:12]))


def test_the_linear_head_is_logistic_regression_with_exact_contributions():
    rng = np.random.default_rng(0)
    X = rng.normal(3, [1, 10, 0.1, 0], (300, 4))
    y, weights = X[:, 0] + rng.normal(size=300) > 3.5, rng.uniform(0.5, 2, 300)
    ours = IWAXClassifier(booster="linear", booster_params={"C": 0.5}).fit(X, y, weights)
    scaled = StandardScaler().fit(X, sample_weight=weights).transform(X)
    stock = LogisticRegression(C=0.5).fit(scaled, y, weights)
    np.testing.assert_allclose(
        ours.decision_function(X), stock.decision_function(scaled), atol=1e-3
    )
    np.testing.assert_allclose(
        ours.booster_.contributions(X)[:, :-1], scaled * stock.coef_, atol=1e-3
    )
    assert ours.feature_importances_.argmax() == 0


def test_the_ridge_head_is_least_squares_on_winsorised_columns(tmp_path):
    rng = np.random.default_rng(0)
    X = 3 + rng.standard_t(3, (300, 4)) * [1, 10, 0.1, 1]
    y = X[:, 0] + rng.normal(size=300) > 3.5
    iwax.save(IWAXClassifier(booster="ridge", booster_params={"alpha": 7}).fit(X, y), tmp_path)
    ours, columns = iwax.load(tmp_path), ((X - X.mean(0)) / X.std(0)).clip(-2, 2)
    columns, targets = columns - columns.mean(0), 2 * y - 1
    weights = np.linalg.solve(columns.T @ columns + 7 * np.eye(4), columns.T @ targets)
    expected = 2 * (columns @ weights + targets.mean())
    np.testing.assert_allclose(ours.decision_function(X), expected, atol=1e-3)
    exported = ours.booster_.as_module()(torch.tensor(X, dtype=torch.float32))
    np.testing.assert_allclose(exported, expected, atol=1e-3)


@pytest.mark.parametrize("booster", ["linear", "ridge"])
def test_rounding_in_a_constant_column_does_not_reach_the_score(booster):
    rng = np.random.default_rng(0)
    X = rng.normal([0, -11.5], [1, 1e-6], (40, 2))
    model = IWAXClassifier(booster=booster).fit(X, X[:, 0] + rng.normal(size=40) > 0)
    scores = model.decision_function([[0, -11.5], [0, -11.50001]])
    assert np.ptp(scores) < 1e-5


def test_a_read_out_on_the_extractor_hides_no_passage_and_overrides_nothing(extractor, corpus):
    X, y = corpus.paths[:40], corpus.labels[:40]
    recording = [np.concatenate([*map(load_audio, corpus.paths[[40, 42, 44, 41]])]), X[0]]
    plain = IWAXClassifier(extractor, readout=0.5, **QUICK).fit(X, y)
    early = make_pipeline(clone(extractor).set_params(readout=0.5), IWAXClassifier(**QUICK))
    assert early.fit(X, y)[-1].readout_ == 0.5
    for windows in ("disjoint", "first"):
        plain.windows = early[-1].windows = windows
        np.testing.assert_allclose(
            early.decision_function(recording), plain.decision_function(recording), atol=1e-5
        )
    with pytest.raises(ValueError, match=r"already applied readout=0\.5"):
        early.set_params(iwaxclassifier__readout=0.25).fit(X, y)


def test_groups_reach_an_extractor_inside_a_pipeline(extractor, corpus):
    extractor.set_params(finetune=FineTune(epochs=1, encoder="projected", validation_fraction=0.5))
    model = IWAXClassifier(make_pipeline(SincBandFilter(100, 8000), extractor), **QUICK)
    model.fit(corpus.paths[:8], corpus.labels[:8], groups=[0, 0, 1, 1, 1, 1, 1, 1])
    tuned_on = model.extractor_.transform(corpus.paths[:8]).tuned_on
    assert tuned_on[:2].all() != tuned_on[2:].all()


def test_clips_of_zero_weight_are_left_out(extractor, corpus):
    view, kept = extractor.transform([*corpus.paths[:59], "gone.wav"]), slice(59)
    weighted = IWAXClassifier(**QUICK).fit(view, corpus.labels, [1] * 59 + [0])
    plain = IWAXClassifier(**QUICK).fit(view[kept], corpus.labels[kept])
    np.testing.assert_allclose(weighted.temporal_importance_, plain.temporal_importance_)


def test_fit_passes_once_within_the_budget_and_twice_past_it(
    extractor, corpus, forward_passes, monkeypatch
):
    model = IWAXClassifier(extractor, **QUICK)
    within = clone(model).fit(corpus.paths, corpus.labels)
    assert sum(forward_passes) == len(corpus)
    forward_passes.clear()
    monkeypatch.setattr(_utils, "MEMORY_BUDGET", 1000)
    past = clone(model).fit(corpus.paths, corpus.labels)
    assert sum(forward_passes) == 2 * len(corpus)
    np.testing.assert_allclose(past.temporal_importance_, within.temporal_importance_, atol=1e-6)


def test_past_the_budget_memory_grows_only_by_the_read_outs(extractor, monkeypatch):
    monkeypatch.setattr(_utils, "MEMORY_BUDGET", 1000)
    monkeypatch.setattr("iwax.audio.workers._MIN_BYTES", np.inf)  # their queue is a fixed cost
    extractor.batch_size = 8
    corpus, peaks = make_spoofing_corpus(20), []
    for repeats in (2, 2, 12):  # the first fit pays for imports
        clips = corpus[np.tile(np.arange(20), repeats)]
        tracemalloc.start()
        IWAXClassifier(extractor, **QUICK).fit(clips.paths, clips.labels)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    frame_bytes = 201 * 32 * 4
    assert peaks[2] - peaks[1] < 200 * frame_bytes / 3


def test_a_failed_refit_loses_nothing(extractor, corpus):
    model = IWAXClassifier(extractor, **QUICK).fit(corpus.paths[:8], corpus.labels[:8])
    expected = model.predict(corpus.paths[:8])
    with pytest.raises(FileNotFoundError, match=r"gone\.wav"):
        model.fit([corpus.paths[0], "gone.wav"], [0, 1])
    np.testing.assert_array_equal(model.predict(corpus.paths[:8]), expected)


@pytest.mark.parametrize(
    "params",
    [
        {"readout": "max"},
        {"bands": [(4000, 2000)]},
        {"bands": (0, 4000)},
        {"booster": "catboost"},
        {"windows": "last"},
        {"spoof_label": "fake"},
        {"spoof_label": 2},
        {"subsample": 0},
        {"extractor": "facebook/wav2vec2-xls-r-1b"},
    ],
)
def test_bad_settings_are_named(params):
    with pytest.raises((ValueError, TypeError), match=next(iter(params))):
        IWAXClassifier(**params).fit(np.eye(4), [0, 1, 0, 1])


def test_audio_without_an_extractor(corpus):
    with pytest.raises(TypeError, match=W2V2Extractor.__name__):
        IWAXClassifier().fit(corpus.paths, corpus.labels)
