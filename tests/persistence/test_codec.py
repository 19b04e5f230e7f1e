import json
import os
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import iwax
from iwax import IWAXClassifier, W2V2Extractor
from iwax.nn.published import backbones
from iwax.nn.wav2vec2 import Wav2Vec2FrontEnd
from iwax.persistence import FORMAT, codec


def test_everything_comes_back(pipeline, corpus, tmp_path):
    iwax.save(pipeline, tmp_path)
    model = iwax.load(tmp_path)
    assert repr(model) == repr(pipeline)
    assert vars(model[-1]).keys() == vars(pipeline[-1]).keys()
    for name, value in vars(pipeline[-1]).items():
        if isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(model[-1], name), value)
        elif name != "booster_":
            np.testing.assert_array_equal(getattr(model[-1], name), value, strict=True)
    scores = pipeline.decision_function(corpus.paths)
    np.testing.assert_array_equal(model.decision_function(corpus.paths), scores)


def test_loads_offline_in_a_new_process(make_checkpoint, corpus, tmp_path):
    checkpoint = make_checkpoint(pre_norm=True, normalize=False)
    model = IWAXClassifier(W2V2Extractor(checkpoint, n_layers=2), bands=None, n_estimators=20)
    iwax.save(model.fit(corpus.paths, corpus.labels), tmp_path / "model")
    shutil.rmtree(checkpoint)
    code = "import iwax, sys; print(iwax.load('model').decision_function(sys.argv[1:]).tolist())"
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    command = [sys.executable, "-c", code, *corpus.paths[:6]]
    output = subprocess.check_output(command, cwd=tmp_path, env=offline)
    assert json.loads(output) == model.decision_function(corpus.paths[:6]).tolist()


@pytest.mark.parametrize("booster", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("labels", [[False, True], [3, 7], pd.Series(["vrai", "truqué"])])
def test_boosters_labels_and_column_names(tmp_path, booster, labels):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
    y = np.asarray(labels)[(table["a"] > 0).astype(int)]
    model = IWAXClassifier(booster=booster, n_estimators=9, random_state=np.random.RandomState(1))
    iwax.save(model.fit(table, y), tmp_path)
    loaded = iwax.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(table), model.predict(table), strict=True)
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    with pytest.raises(AttributeError, match="no time axis"):
        _ = loaded.temporal_importance_


def test_changed_weights_are_saved_and_outlive_their_checkpoint(
    extractor, corpus, tmp_path, monkeypatch
):
    extractor.network.encoder.layer_norm.bias.data += 1
    iwax.save(FrozenEstimator(extractor), tmp_path)
    monkeypatch.setattr(backbones, "load_front_end", None)
    twin, paths = clone(iwax.load(tmp_path).estimator), corpus.paths[:2]
    np.testing.assert_array_equal(twin.transform(paths), extractor.transform(paths))


@pytest.mark.parametrize("output", [None, "pandas"])
def test_a_scaler_and_a_logistic_regression_are_saved_as_data(tmp_path, output):
    table = pd.DataFrame(np.random.default_rng(0).normal(3, 2, (40, 2)), columns=["a", "b"])
    y = np.where(table["a"] > 4, "spoof", "bonafide")
    model = make_pipeline(StandardScaler(), LogisticRegression(C=3, class_weight={"spoof": 2}))
    iwax.save(model.set_output(transform=output).fit(table, y), tmp_path)
    with warnings.catch_warnings(action="error"):  # such as of columns that lost their names
        loaded = iwax.load(tmp_path)
        np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    assert type(loaded[0].transform(table)) is type(model[0].transform(table))
    assert loaded[-1].get_params() == model[-1].get_params()
    more = table + 1
    np.testing.assert_allclose(loaded[0].partial_fit(more).mean_, model[0].partial_fit(more).mean_)


def test_a_logistic_regression_opens_in_a_scikit_learn_with_other_parameters():
    X = np.arange(8.0)[:, None]
    model = LogisticRegression(C=3).fit(X, X[:, 0] > 4)
    entry = codec.encode(model, None)
    assert entry["estimator"]["params"] == {"C": 3}
    entry["estimator"]["params"]["since_removed"] = "l1"
    with pytest.warns(UserWarning, match="since_removed"):
        loaded = codec.decode({"format": FORMAT, "model": entry}, None)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_tensors_of_any_shape_come_back(tmp_path):
    model = StandardScaler().fit([[1]])
    model.weights_ = {"none": torch.ones(2, 0, 3), "count": torch.tensor(7), "row": torch.ones(2)}
    iwax.save(model, tmp_path)
    torch.testing.assert_close(iwax.load(tmp_path).weights_, model.weights_)


def test_a_saved_config_cannot_ask_for_code(extractor):
    network = extractor.network
    asks = {"attn_implementation": "no-such-kernel", "auto_map": {"AutoModel": "evil.Model"}}
    fields = network.config.to_dict() | asks
    config = Wav2Vec2FrontEnd.from_config(fields, network.state_dict()).network.config
    assert config._attn_implementation == "sdpa"
    assert not hasattr(config, "auto_map")


def test_an_unchanged_front_end_can_be_left_out(pipeline, corpus, tmp_path):
    for name, front_end in [("whole", True), ("small", False)]:
        iwax.save(pipeline, tmp_path / name, front_end=front_end)
    assert len(list(tmp_path.glob("small/*"))) == len(list(tmp_path.glob("whole/*"))) - 1
    small, paths = iwax.load(tmp_path / "small"), corpus.paths[:2]
    np.testing.assert_array_equal(small.decision_function(paths), pipeline.decision_function(paths))
    next(small[1].parameters()).data += 1
    with pytest.raises(ValueError, match="would lose"):
        iwax.save(small, tmp_path / "small", front_end=False)
