"""Both analyses, against planted ground truth."""

import re

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu, norm
from sklearn.base import clone

from iwax import Audio, IWAXClassifier, Pooling, SincBandFilter
from iwax.classifier.chance import Trials
from iwax.datasets import make_spoofing_corpus
from iwax.metrics import equal_error_rate
from iwax.nn.frontend import standardize
from iwax.plots import BandImportanceDisplay, ChannelImportanceDisplay, TemporalImportanceDisplay


def planted_frames(n_clips=200):
    frames = np.random.default_rng(0).normal(size=(n_clips, 100, 20))
    labels = np.arange(n_clips) % 2
    frames[1::2, 5:15, [3, 7, 11]] += 1.5
    return frames, labels


@pytest.mark.parametrize(
    ("band", "span", "strength", "planted"),
    [
        ((2200, 3800), (0.8, 1.3), 6, 5),
        ((550, 1000), (1.8, 2.3), 3, 3),
        ((1100, 2000), (3.3, 3.8), 5, 4),
    ],
)
def test_planted_time_and_band_are_found(extractor, band, span, strength, planted):
    corpus = make_spoofing_corpus(240, band=band, span=span, strength=strength)
    model = IWAXClassifier(extractor, n_estimators=200, augment=None, band_clips=160).fit(
        corpus.paths, corpus.labels
    )
    near = (span[0] - 0.1 <= model.frame_times_) & (model.frame_times_ <= span[1] + 0.1)
    assert model.temporal_importance_[near].sum() >= 0.9
    assert model.bands_[planted, 0] <= band[0] < band[1] <= model.bands_[planted, 1]
    distant = np.abs(np.arange(7) - planted) > 1
    assert model.band_importance_[planted] >= model.band_importance_[distant].max() + 0.2


def test_without_a_cue_no_time_and_no_band_is_reported(extractor):
    corpus = make_spoofing_corpus(400, strength=0)
    model = IWAXClassifier(extractor, n_estimators=200, augment=None).fit(
        corpus.paths, corpus.labels
    )
    eers = [*model.temporal_results_["eer"], *model.band_results_["eer"]]
    assert eers == pytest.approx([0.5] * 14, abs=0.14)  # three standard errors on 120 clips
    for name in ("temporal_importance_", "interval_importance_", "top_channels_"):
        with pytest.raises(AttributeError, match="no booster beats chance on the 120 held-out"):
            getattr(model, name)
    assert model.band_results_["eer"].min() < 0.5
    assert not model.band_importance_.any()
    assert not model.band_intervals_[:, 0].any()
    assert model.band_intervals_[:, 1].max() > 0.15
    with pytest.raises(AttributeError, match="no booster beats chance"):
        TemporalImportanceDisplay.from_estimator(model)
    assert "No band beats chance" in BandImportanceDisplay.from_estimator(model).ax_.get_xlabel()


def test_random_labels_give_no_cue():
    frames, labels = planted_frames(100)
    models = [
        IWAXClassifier(n_estimators=10, random_state=seed).fit(
            frames[:, :20], np.random.default_rng(seed).permutation(labels)
        )
        for seed in range(20)
    ]
    assert sum(hasattr(model, "temporal_importance_") for model in models) <= 1


def test_a_few_speakers_of_one_class_each_are_no_cue():
    rng, speakers = np.random.default_rng(0), np.arange(200) // 20
    frames = rng.normal(size=(200, 5, 4)) + 3 * rng.normal(size=(10, 1, 4))[speakers]
    model = IWAXClassifier(n_estimators=20)
    assert hasattr(model.fit(frames, speakers % 2), "temporal_importance_")
    for seed in range(1, 6):
        model.set_params(random_state=seed).fit(frames, speakers % 2, groups=speakers)
        assert not hasattr(model, "temporal_importance_")


@pytest.mark.parametrize(
    ("spans", "shift", "scale"),
    [
        ([(0, 100)], 0.15, 1),
        ([(0, 100)], 5, 1),  # any one frame would part the classes
        ([(40, 60)], 5, 1),  # and so would the mean of all
        ([(70, 71)], 4, 1),
        ([(40, 60)], 0, 3),
    ],
)
def test_importance_takes_the_shape_of_the_cue(spans, shift, scale):
    frames, labels = np.random.default_rng(0).normal(size=(400, 100, 6)), np.arange(400) % 2
    is_cue = np.zeros(100, bool)
    for start, stop in spans:
        is_cue[start:stop] = True
        frames[1::2, start:stop, :3] = scale * frames[1::2, start:stop, :3] + shift
    importance = IWAXClassifier(n_estimators=30).fit(frames, labels).temporal_importance_
    assert importance[is_cue].sum() > 0.9
    assert importance.max() <= 2 / is_cue.sum()


def test_two_cues_are_not_bridged():
    frames, labels = np.random.default_rng(0).normal(size=(400, 100, 6)), np.arange(400) % 2
    frames[1::2, np.r_[10:25, 70:85], :3] += 0.35
    importance = IWAXClassifier(n_estimators=30).fit(frames, labels).temporal_importance_
    assert min(importance[10:25].sum(), importance[70:85].sum()) > 0.35
    assert importance[30:65].sum() < 0.02


def test_p_values_match_the_exact_rank_sum_test():
    scores, targets = np.random.default_rng(0).normal(size=(1, 30)), np.arange(30) < 8
    scores[:, targets] += 0.8
    exact = mannwhitneyu(scores[0, targets], scores[0, ~targets], alternative="greater").pvalue
    trials = Trials.from_clips(targets, np.arange(30))
    assert trials.p_values(scores) == pytest.approx([exact], abs=0.01)
    assert trials.p_values(np.ones((1, 30))) == 1
    with_noise = np.vstack([scores, np.random.default_rng(1).normal(size=(4, 30))])
    assert trials.p_values(with_noise)[0] == pytest.approx(1 - (1 - exact) ** 5, abs=0.03)


def test_intervals_hold_the_true_eer():
    rng, targets = np.random.default_rng(0), np.arange(120) < 40
    eers = [
        equal_error_rate(targets, rng.normal(size=120) + 1.5 * targets, pos_label=True)
        for _ in range(300)
    ]
    low, high = Trials.from_clips(targets, np.arange(120)).eer_intervals(np.array(eers)).T
    assert 0.92 <= np.mean((low <= norm.cdf(-0.75)) & (norm.cdf(-0.75) <= high)) <= 0.99


@pytest.mark.parametrize("booster", ["xgboost", "lightgbm", "linear"])
@pytest.mark.parametrize("importance_type", ["total_gain", "weight"])
def test_temporal_attributes(booster, importance_type):
    model = IWAXClassifier(booster=booster, importance_type=importance_type, n_estimators=100)
    model.set_params(colsample_bytree=0.5).fit(*planted_frames())
    rows = model.trajectory_importance_
    assert set(model.top_channels_) == {3, 7, 11}
    assert model.temporal_importance_[5:15].sum() > 0.8
    np.testing.assert_allclose(model.temporal_importance_, rows.sum(0) / rows.sum())
    np.testing.assert_allclose(
        model.interval_importance_, model.temporal_importance_.reshape(10, 10).mean(1)
    )
    assert (rows == rows.round()).all() == (importance_type == "weight")
    eers = model.temporal_results_.set_index("input")["eer"]
    assert eers["readout 0.5"] > 0.3 > 0.15 > eers[["readout mean", "channel 7"]].max()


def test_bands_are_intersected_with_the_filters(pipeline):
    model = pipeline[-1]
    assert model.bands_.tolist() == [[0, 128], [128, 1000], [2048, 4096]]
    assert model.band_results_["filtered_out"].tolist() == [True, False, False]
    assert model.band_importance_[0] == 0
    assert model.band_importance_[2] == 1 - 2 * model.band_results_["eer"][2] > 0.8
    assert 0.5 < model.band_intervals_[2, 0] < model.band_importance_[2]
    assert model.band_intervals_[0].tolist() == [0, 0]


def test_a_view_of_one_band_has_no_importance_in_others(extractor, corpus):
    view = extractor.transform(corpus.paths).in_band(0, 500)
    model = IWAXClassifier(n_estimators=20, bands=[(300, 3800), (2200, 3800)]).fit(
        view, corpus.labels
    )
    assert model.bands_[0].tolist() == [300, 500]
    assert model.band_results_["filtered_out"].tolist() == [False, True]
    assert model.band_importance_.max() < 0.6


@pytest.mark.parametrize("booster", ["xgboost", "linear"])
def test_pooled_columns_are_named_by_layer_and_channel(extractor, corpus, booster):
    readout = Pooling((0, 2), ("mean", "std"))
    model = IWAXClassifier(extractor, readout=readout, booster=booster, bands=[(2000, 4000)])
    model.set_params(n_estimators=30).fit(corpus.paths, corpus.labels)
    layer, channel = model.top_layers_[0], model.top_channels_[0]
    assert f"layer {layer} channel {channel}" in model.temporal_results_["input"].tolist()
    assert re.match(r"layer [02] channel \d+ (mean|std), ", model.band_results_["top_columns"][0])
    assert model.band_importance_[0] > 0.8

    best = model.columns_.iloc[model.feature_importances_.argmax()]
    states = extractor.front_end(
        standardize(torch.tensor(Audio(corpus.paths[:1])[0])[None]), [best.layer]
    )
    expected = getattr(np, best.statistic)(states[0][0, :, best.channel].detach().numpy())
    found = extractor.transform(corpus.paths[:1]).read_out(readout)[0, best.name]
    assert found == pytest.approx(expected, abs=1e-4)
    label = ChannelImportanceDisplay.from_estimator(model).ax_.get_yticklabels()[0].get_text()
    assert label == f"{best.channel} (layer {best.layer}, {best.statistic})"


def test_the_full_band_overlaps_with_itself(extractor, corpus):
    model = IWAXClassifier(extractor, n_estimators=20, bands=[(0, 8000)], colsample_bytree=0.01)
    assert model.fit(corpus.paths, corpus.labels).band_results_["top30_overlap"][0] >= 10


def test_the_band_sample_is_capped_and_keeps_the_rare_class(extractor, corpus, forward_passes):
    rare = corpus[(corpus.labels == "spoof") | (np.arange(60) < 8)]
    model = IWAXClassifier(
        extractor, n_estimators=20, bands=[(2000, 4000)], band_clips=8, augment=None
    )
    assert len(model.fit(rare.paths, rare.labels).band_importance_) == 1
    assert sum(forward_passes) == len(rare) + 8


def test_held_out_clips_are_x_val_through_the_same_filters(pipeline, corpus):
    train, val = corpus[:40], corpus[40:]

    def fit(X_val, y_val):
        params = {"iwaxclassifier__X_val": X_val, "iwaxclassifier__y_val": y_val}
        weights = {"iwaxclassifier__sample_weight": np.ones(40)}
        return clone(pipeline).fit(train.paths, train.labels, **params, **weights)[-1]

    from_audio = fit(val.paths, val.labels)
    X, X_val = (pipeline[0].transform(part.paths) for part in (train, val))
    nested = clone(pipeline[-1]).set_params(extractor=pipeline[1])
    views = pipeline[1].transform(X), pipeline[1].transform(X_val)
    for model, (X_fit, held_out) in [(pipeline[-1], views), (nested, (X, val.paths))]:
        other = clone(model).fit(X_fit, train.labels, np.ones(40), X_val=held_out, y_val=val.labels)
        assert from_audio.temporal_results_.equals(other.temporal_results_)
        assert from_audio.band_results_.equals(other.band_results_)
    assert len(views[0].with_audio(X_val).audio.filters) == 1  # not filtered twice
    inverted = fit(val.paths, np.roll(val.labels, 1))
    assert from_audio.band_results_["eer"][2] < 0.2 < 0.8 < inverted.band_results_["eer"][2]
    np.testing.assert_array_equal(inverted.feature_importances_, from_audio.feature_importances_)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"X_val": np.eye(4)}, "both or neither"),
        ({"X_val": np.eye(4), "y_val": [0, 1, 2, 1]}, "y_val must hold"),
        ({"X_val": np.eye(2), "y_val": [0, 1]}, "X_val has shape"),
    ],
)
def test_bad_validation_sets(params, message):
    with pytest.raises(ValueError, match=message):
        IWAXClassifier().fit(np.eye(4), [0, 1, 0, 1], **params)


def test_missing_analyses_say_why(extractor, corpus):
    frames, labels = planted_frames(20)
    view, model = extractor.transform(corpus.paths[:20]), IWAXClassifier(n_estimators=5)
    with pytest.raises(AttributeError, match="not fitted"):
        _ = model.temporal_importance_
    high = extractor.transform(SincBandFilter(4000, 8000).transform(corpus.paths[:20]))
    silence = extractor.transform(np.zeros((20, 500)))
    for X, bands, attribute, reason in [
        (frames, "auto", "band_importance_", "no audio"),
        (frames.mean(1), "auto", "temporal_importance_", "no time axis"),  # after one that had it
        (view, None, "band_importance_", "bands=None"),
        (high, [(0, 100)], "band_importance_", "no band lies"),
        (silence, "auto", "temporal_importance_", "no splits"),
        (silence, "auto", "band_importance_", "no splits"),
        (view[:2], "auto", "temporal_importance_", "no held-out"),
        (view[:2], "auto", "band_importance_", "no held-out"),
    ]:
        model.set_params(bands=bands).fit(X, labels[: len(X)])
        with pytest.raises(AttributeError, match=reason):
            getattr(model, attribute)
