import copy
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import iwax
from iwax import IWAXClassifier, W2V2Extractor
from iwax.nn import backbone
from iwax.persistence import FORMAT


@pytest.fixture
def saved(pipeline, tmp_path):
    iwax.save(pipeline, tmp_path / "model")
    return tmp_path / "model"


def edit(folder, old, new):
    text = (folder / "iwax.json").read_text()
    assert old in text
    (folder / "iwax.json").write_text(text.replace(old, new))


def test_everything_comes_back(pipeline, saved, corpus):
    model = iwax.load(saved)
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
    monkeypatch.setattr(backbone, "load_backbone", None)
    twin, paths = clone(iwax.load(tmp_path).estimator), corpus.paths[:2]
    np.testing.assert_array_equal(twin.transform(paths), extractor.transform(paths))


def test_a_pickle_of_release_0_1_still_scores(pipeline, corpus):
    old = copy.deepcopy(pipeline)
    del old[1].cache_dir, old[1].torch_compile, old[2].shift_model_, old[2].readout_moments_
    loaded, paths = pickle.loads(pickle.dumps(old)), corpus.paths[:4]
    np.testing.assert_array_equal(loaded.predict_proba(paths), pipeline.predict_proba(paths))
    assert repr(clone(loaded)) == repr(pipeline)


def test_saving_again_replaces_only_the_model(saved, extractor):
    (saved / "notes.txt").write_text("mine")
    iwax.save(extractor, saved)
    assert sorted(file.suffix for file in saved.iterdir()) == [".json", ".safetensors", ".txt"]
    assert isinstance(iwax.load(saved), W2V2Extractor)


@pytest.mark.parametrize("failing_step", [1, 2, 3])
def test_an_interrupted_save_leaves_the_earlier_model(saved, extractor, monkeypatch, failing_step):
    replace, steps = Path.replace, iter(range(1, 9))

    def interrupted(*args):
        if next(steps) == failing_step:
            raise KeyboardInterrupt
        return replace(*args)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        iwax.save(extractor.set_params(n_layers=1), saved)
    assert iwax.load(saved)[1].n_layers == 2


def test_what_cannot_be_saved_leaves_nothing(pipeline, tmp_path):
    with pytest.raises(TypeError, match=r"StandardScaler.*joblib"):
        iwax.save(make_pipeline(pipeline[1], StandardScaler().fit([[1]])), tmp_path / "model")
    with pytest.raises(NotFittedError):
        iwax.save(IWAXClassifier(), tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors", "*.ubj"])
def test_truncated_and_missing_files_are_refused(saved, pattern):
    (file,) = saved.glob(pattern)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        iwax.load(saved)
    file.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=file.name):
        iwax.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"format": {FORMAT}', '"format": 999', "Upgrade iwax"),
        ('"SincBandFilter"', '"subprocess.Popen"', "names the class 'subprocess.Popen'"),
        ('"memory": null', '"memory": "cache"', "never writes"),
        ('"cache_dir": null', '"cache_dir": "cache"', "never writes"),
        ('"low_hz": 128', '"low_hz": 129', "checksum"),
        ('"file": "', '"file": "../', "damaged"),
    ],
)
def test_edited_models_are_refused(saved, old, new, message):
    edit(saved, old, new)
    with pytest.raises(ValueError, match=message):
        iwax.load(saved)


def test_a_saved_config_cannot_ask_for_code(extractor):
    network = extractor.network
    asks = {"attn_implementation": "no-such-kernel", "auto_map": {"AutoModel": "evil.Model"}}
    fields = backbone.describe_config(network.config) | asks
    config = backbone.build_backbone(fields, network.state_dict()).config
    assert config._attn_implementation == "sdpa"
    assert not hasattr(config, "auto_map")
