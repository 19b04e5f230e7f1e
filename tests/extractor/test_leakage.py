"""A front-end that has memorised random labels must not look as if it had learnt."""

import copy
import shutil

import numpy as np
import pytest
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import iwax
from iwax import FineTune, IWAXClassifier, SincBandFilter, W2V2Extractor
from iwax.metrics import eer_scorer

pytestmark = pytest.mark.filterwarnings("ignore:Tied scores")
N_CLIPS = 64
BANDS = [(0, 8000), (100, 7000)]


@pytest.fixture(scope="module")
def clips():
    """Labels that mean nothing, on clips that are quick to memorise: all their frames are alike."""
    periods = np.random.default_rng(0).normal(size=(N_CLIPS, 320))
    return np.tile(periods, 202)[:, :64_600], np.arange(N_CLIPS) % 2


@pytest.fixture(scope="module")
def memorised(make_checkpoint, clips):
    """Tuned on the first half of the clips, and then pushed by a cheaper loss to memorise them."""
    X, y = (values[: N_CLIPS // 2] for values in clips)
    finetune = FineTune(encoder="projected", epochs=1, batch_size=8)
    extractor = W2V2Extractor(make_checkpoint(pre_norm=True), n_layers=1, finetune=finetune)
    extractor.fit(X, y, X_val=X[:2], y_val=y[:2]).cpu()
    optimizer, signs = torch.optim.Adam(extractor.parameters(), 3e-3), torch.tensor(2 * y - 1)
    for _ in range(60):
        optimizer.zero_grad()
        (extractor(X[:, :3280])[..., :8] - signs[:, None, None]).square().mean().backward()
        optimizer.step()
    return extractor


def band_eers(extractor, X, y, **fit_params):
    model = IWAXClassifier(n_estimators=100, bands=BANDS, validation_fraction=0.5)
    return model.fit(extractor.transform(X), y, **fit_params).band_results_["eer"]


def test_the_analyses_stay_at_chance_only_with_the_guard(memorised, clips):
    (X, y), half = clips, N_CLIPS // 2
    unguarded = copy.deepcopy(memorised).set_params(allow_tuned_clips=True)
    assert band_eers(unguarded, X[:half], y[:half]).max() < 0.1
    assert band_eers(memorised, X, y).min() > 0.3
    assert band_eers(memorised, X[:half], y[:half], X_val=X, y_val=y).min() > 0.3
    with pytest.raises(AttributeError, match="tuned on do not count"):
        band_eers(memorised, X[:half], y[:half])


def test_cross_validating_the_fitted_object_tunes_afresh(memorised, clips):
    model = make_pipeline(memorised, IWAXClassifier(n_estimators=100, bands=None))
    X, y = (values[: N_CLIPS // 2] for values in clips)
    least = 0.2 if memorised.network.device.type == "cuda" else 0.3  # a GPU draws other dropout
    assert -cross_val_score(model, X, y, cv=2, scoring=eer_scorer).mean() > least


@pytest.mark.parametrize("readout", [None, "mean"])
def test_cross_validating_over_tuned_clips_is_refused(memorised, clips, tmp_path, readout):
    iwax.save(memorised, tmp_path)
    saved = iwax.load(tmp_path).set_params(readout=readout)
    head = LogisticRegression() if readout else IWAXClassifier(n_estimators=100, bands=None)
    (X, y), half = clips, N_CLIPS // 2
    for extractor in (FrozenEstimator(saved), copy.deepcopy(saved).set_params(finetune=None)):
        with pytest.raises(ValueError, match="allow_tuned_clips"):
            cross_val_predict(make_pipeline(extractor, head), X[:half], y[:half], cv=2)
    model = make_pipeline(FrozenEstimator(saved), head)
    assert len(cross_val_predict(model, X[half:], y[half:], cv=2)) == half
    saved.set_params(allow_tuned_clips=True)
    assert cross_val_score(model, X[:half], y[:half], cv=2).mean() > 0.8


def test_the_opening_example_and_clips_under_new_names(make_checkpoint, corpus, tmp_path):
    train, checkpoint = corpus[:10], make_checkpoint(pre_norm=True, num_hidden_layers=12)
    extractor = W2V2Extractor(checkpoint, finetune=FineTune(epochs=1))
    model = make_pipeline(SincBandFilter(128, 8000), extractor, IWAXClassifier())
    model.fit(train.paths, train.labels)
    assert model.predict([corpus.paths[11]])[0] in model.classes_
    assert (len(model[-1].temporal_results_), len(model[-1].band_importance_)) == (7, 7)
    with pytest.raises(AttributeError, match="beats chance on the 2 held-out clips"):
        _ = model[-1].temporal_importance_
    renamed = [shutil.copy(path, tmp_path / f"{row}.wav") for row, path in enumerate(train.paths)]
    assert extractor.transform(renamed).tuned_on.sum() == 8
