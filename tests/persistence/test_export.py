import copy
import io
import logging
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
import torch
import transformers
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import iwax
from iwax import FineTune, IWAXClassifier, Pooling, SincBandFilter, W2V2Extractor, export_onnx
from iwax.calibration import LLRCalibrator
from iwax.classifier import BOOSTERS
from iwax.detection import Detector
from iwax.detectors import AASISTDetector, PublishedDetector, SpectrogramDetector
from iwax.nn.published.families import FAMILIES
from iwax.nn.published.systems import Architecture, System
from iwax.nn.weights import fingerprint

GUIDE = Path(__file__).parents[2] / "docs" / "deploying.md"
WITHOUT_TORCH = "import sys; sys.modules.update(torch=None, iwax=None, onnx=None)\n"
QUICK = {"bands": None, "n_estimators": 60}


def run_without_torch(code, folder):
    command = [sys.executable, "-c", WITHOUT_TORCH + code]
    return subprocess.check_output(command, cwd=folder, text=True)


def score_exported(model, windows, folder):
    export_onnx(model, folder / "detector.onnx")
    onnx.checker.check_model(folder / "detector.onnx", full_check=True)
    np.save(folder / "windows.npy", windows)
    code = """
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("detector.onnx")
np.savetxt(sys.stdout, session.run(None, {"windows": np.load("windows.npy")})[0])
"""
    return np.loadtxt(io.StringIO(run_without_torch(code, folder)))


def assert_matches(model, windows, folder, sign=1):
    expected = sign * model.decision_function(windows)
    assert expected.std() > 0.01
    np.testing.assert_allclose(score_exported(model, windows, folder), expected, rtol=0, atol=1e-3)


def spread_out(detector, windows):
    """Calibrate an untrained detector on its own ranking, or its scores would all be alike."""
    scores = detector.decision_function(windows)
    labels = np.where(scores > np.median(scores), "spoof", "bonafide")
    return LLRCalibrator(detector).fit(windows, labels)


@pytest.fixture(scope="module")
def clips(corpus):
    """Windows and their labels. Every fourth is a spoof, so the classes are unbalanced."""
    spoofs, genuine = (np.flatnonzero(corpus.labels == name) for name in ("spoof", "bonafide"))
    rows = np.column_stack([spoofs[:10], genuine.reshape(10, 3)]).ravel()
    return np.asarray(iwax.Audio(corpus.paths[rows])), corpus.labels[rows]


def test_xgboost_keeps_training_clips_on_their_side_of_each_split(clips, extractor, tmp_path):
    windows, labels = clips
    steps = SincBandFilter(128, 8000), SincBandFilter(0, 6000, kernel_size=65), extractor
    model = make_pipeline(*steps, IWAXClassifier(**QUICK)).fit(windows[:24], labels[:24])
    with torch.autocast("cpu"):  # which must not reach the file
        exported = score_exported(model, windows, tmp_path)
    np.testing.assert_allclose(exported, model.decision_function(windows), rtol=0, atol=1e-3)


def test_lightgbm_in_a_search_with_pre_norm_and_spoof_first(clips, make_checkpoint, tmp_path):
    windows, labels = clips
    checkpoint = make_checkpoint(transformers.WavLMModel, pre_norm=True, normalize=False)
    front = make_pipeline(SincBandFilter(300, 8000), W2V2Extractor(checkpoint, n_layers=2))
    classifier = IWAXClassifier(front, readout=0.5, booster="lightgbm", spoof_label=0, **QUICK)
    search = GridSearchCV(classifier, {"max_depth": [3]}, cv=2)
    search.fit(windows[:24], (labels[:24] == "bonafide").astype(int))
    assert_matches(FrozenEstimator(search), windows, tmp_path, sign=-1)


def test_prompts_with_the_extractors_own_readout(clips, make_checkpoint, tmp_path):
    windows, labels = clips
    finetune = FineTune("wavelet_prompts", epochs=1)
    extractor = W2V2Extractor(
        make_checkpoint(pre_norm=True), n_layers=2, finetune=finetune, readout=Pooling((1, "ff2"))
    ).fit(windows[:2], labels[:2], X_val=windows[4:6], y_val=labels[4:6])
    model = make_pipeline(FrozenEstimator(extractor), IWAXClassifier(booster="linear", **QUICK))
    assert_matches(model.fit(windows[8:32], labels[8:32]), windows[8:], tmp_path)

    detector = AASISTDetector.from_extractor(extractor)
    assert_matches(spread_out(detector, windows[8:14]), windows[8:14], tmp_path)


def test_the_guide_scores_a_long_file_as_iwax_does(clips, extractor, tmp_path, capfd):
    windows, labels = clips
    labels = np.where(labels == "spoof", "fake", "real")
    with torch.no_grad():  # a channel that never fires has only the variance floor under its log
        extractor.network.encoder.layers[0].feed_forward.intermediate_dense.bias[0] = -100
    readout = [Pooling((0, 2), ("mean", "std")), Pooling(("ff1",), ("log_std", "log_delta"))]
    detector = IWAXClassifier(extractor, readout=readout, booster="linear", **QUICK)
    detector.fit(windows[:24], labels[:24])
    detector.temperatures_ = np.array([3.0, 1.5])
    model = LLRCalibrator(detector).fit(windows[24:], labels[24:])
    model.thresholds_ = {"spoof_above": 2.5, "bonafide_below": -1.5}
    network = detector.extractor_.network.train()
    before = fingerprint(network), model.decision_function(windows[:2]).tolist()
    capfd.readouterr()

    export_onnx(model, tmp_path / "detector.onnx")

    assert capfd.readouterr() == ("", "")
    assert logging.root.manager.disable == logging.NOTSET
    assert network.training
    assert not detector.extractor_.front_end.edits()
    assert (fingerprint(network), model.decision_function(windows[:2]).tolist()) == before
    assert [path.name for path in tmp_path.iterdir()] == ["detector.onnx"]
    assert b"site-packages" not in (tmp_path / "detector.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "detector.onnx")
    assert session.get_inputs()[0].shape == ["batch", 64_600]
    about = session.get_modelmeta().custom_metadata_map
    assert float(about["threshold"]) == -model.threshold_
    assert (about["spoof_above"], about["bonafide_below"]) == ("2.5", "-1.5")

    program = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    for samples, rate in [(windows[27:30].ravel()[:-9000], 16_000), (windows[25], 22_050)]:
        soundfile.write(file := tmp_path / "a.flac", np.column_stack([samples, samples / 2]), rate)
        score, verdict = run_without_torch(program, tmp_path).split()
        assert float(score) == pytest.approx(-model.decision_function([file])[0], abs=1e-3)
        assert (verdict == "spoof") == (model.predict([file])[0] == "fake")


def test_published_aasist_on_real_speech(real_data, tmp_path):
    detector = AASISTDetector.from_checkpoint(real_data / "aasist" / "AASIST-L.pth", device="cpu")
    paths = sorted(real_data.glob("asvspoof2021_la/*.flac"))[:3]
    assert_matches(detector, np.asarray(iwax.Audio(paths)), tmp_path)


@pytest.mark.parametrize("name", FAMILIES)
def test_published_families(name, clips, make_checkpoint, tmp_path):
    family, windows = FAMILIES[name], clips[0][:4]
    checkpoint = make_checkpoint(pre_norm=True, hidden_size=64)
    config = W2V2Extractor(checkpoint, n_layers=2).front_end.config() | family.preprocessing_fields
    architecture = Architecture(name, config, [1, 2] if family.reads_every_layer else [-1])
    weights = System(architecture).state_dict()
    detector = PublishedDetector(device="cpu").set_system(name, architecture, weights)
    model = make_pipeline(SincBandFilter(0, 4000), detector)
    assert_matches(spread_out(model, windows), windows, tmp_path)


@pytest.mark.usefixtures("torchaudio")
def test_spectrograms(clips, tmp_path):
    windows, labels = clips
    sizes = {"n_mels": 16, "hop_length": 512, "n_filters": 2, "lstm_units": 4, "dense_units": 8}
    detector = SpectrogramDetector(epochs=1, **sizes).fit(windows[:16], labels[:16])
    model = spread_out(detector, windows[16:24])
    assert_matches(model, windows[16:24], tmp_path)


def make_head(name, **params):
    rng = np.random.default_rng(0)
    table = rng.normal(3, 1, (80, 20)).astype(np.float32)
    targets = table[:, 0] + table[:, 1] + rng.normal(size=80) > 7
    settings = {"n_estimators": 30, "max_depth": 4, "seed": 0} | params
    return BOOSTERS[name].train(table, targets, None, **settings), table


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("params", [{}, {"gamma": 1e9}], ids=["deep", "no splits"])
def test_trees_split_at_the_very_same_values(name, params):
    head, table = make_head(name, **params)
    splits = head.native.trees_to_dataframe()
    limits = splits["Split" if name == "xgboost" else "threshold"].dropna().to_numpy(np.float32)
    on_limits = np.tile(limits[:, None], 20)
    beside = [np.nextafter(on_limits, towards) for towards in (-np.inf, np.inf)]
    rows = np.concatenate([table, on_limits, *beside])
    module = head.as_module()
    np.testing.assert_allclose(module(torch.from_numpy(rows)), head.log_odds(rows), atol=1e-5)
    assert module(torch.full((1, 20), torch.nan)).isnan().all()


def test_rounding_moves_no_training_row_and_no_new_row_across_a_split():
    head, table = make_head("xgboost", n_estimators=200, colsample_bytree=0.3)
    splits = head.native.trees_to_dataframe().dropna(subset="Split")
    columns, values = splits["Feature"].str[1:].astype(int), splits["Split"].to_numpy(np.float32)
    ties = [len(set(columns[row[columns] == values])) for row in table]
    training = table[np.array(ties) > 1]
    new = np.full((len(splits), 20), 3, np.float32)  # each just left of one split
    new[np.arange(len(splits)), columns] = values - 8e-6
    rounded = torch.from_numpy(np.concatenate([training - 8e-6, new]))
    expected = head.log_odds(np.concatenate([training, new]))
    assert np.abs(head.as_module()(rounded).numpy() - expected).max() > 0.01
    np.testing.assert_allclose(head.as_module(1e-5)(rounded), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("xgboost", {"booster": "dart", "rate_drop": 0.5}),
        ("lightgbm", {"linear_tree": True}),
        ("lightgbm", {"zero_as_missing": True}),
    ],
)
def test_other_kinds_of_tree_are_refused(name, params, pipeline, tmp_path):
    classifier = copy.copy(pipeline[-1])
    classifier.booster_, _ = make_head(name, **params)
    with pytest.raises(TypeError, match=r"Cannot export.*supported"):
        export_onnx(make_pipeline(pipeline[:-1], classifier), tmp_path / "detector.onnx")


class Own(Detector):
    classes_ = np.array(["bonafide", "spoof"])

    def __init__(self, module):
        self.module = module

    def fit(self, X, y):
        return self

    def __sklearn_is_fitted__(self):
        return True

    def as_module(self, at=None):
        return self.module


class Branching(nn.Module):
    def forward(self, windows):
        return windows.mean(1) if windows.max() > 0 else windows.std(1)


class Louder(SincBandFilter):
    def transform(self, X):
        return super().transform(2 * np.asarray(X))


def test_refusals_name_the_cause_and_keep_an_earlier_file(pipeline, tmp_path, capfd):
    (path := tmp_path / "detector.onnx").write_text("earlier")
    scaled = make_pipeline(StandardScaler(), LogisticRegression())
    scaled.fit([[0], [1]], ["bonafide", "spoof"])
    for model, error, message in [
        (make_pipeline(pipeline[1], scaled), TypeError, "with a StandardScaler"),
        (make_pipeline(pipeline[1], scaled[1]), TypeError, "with a LogisticRegression"),
        (make_pipeline(Louder(0, 4000), pipeline), TypeError, "with a Louder"),
        (pipeline[-1], TypeError, "without its front-end"),
        (IWAXClassifier(), NotFittedError, "not fitted"),
        (Own(nn.Linear(64_600, 10_000, device="meta")), ValueError, "take 2.58 GB"),
        (Own(nn.Linear(2, 1).half()), TypeError, "half precision"),
        (Own(Branching()), TypeError, "may not branch"),
    ]:
        with pytest.raises(error, match=message):
            export_onnx(model, path)
    with pytest.raises(FileNotFoundError, match="make the folder"):
        export_onnx(pipeline, tmp_path / "missing" / "detector.onnx")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    assert capfd.readouterr() == ("", "")


def test_a_missing_extra_is_named(pipeline, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ImportError, match="pip install onnxscript"):
        export_onnx(pipeline, tmp_path / "detector.onnx")
