"""One battery for every public estimator."""

import copy
import importlib
import inspect
import pickle
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
import transformers
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

import iwax
from iwax import FineTune, IWAXClassifier, SincBandFilter, Training, W2V2Extractor, sasv
from iwax.calibration import LLRCalibrator
from iwax.detection import Detector
from iwax.detectors import AASISTDetector, SpectrogramDetector

QUICK = {"epochs": 1, "batch_size": 4, "validation_fraction": 0.25}
TRIALS = np.resize(["target", "nontarget", "spoof"], 8)


def low_spectrum(waveform):
    return np.abs(np.fft.rfft(waveform, 32)) + 1e-3


@dataclass
class Case:
    estimator: BaseEstimator
    X: list
    y: np.ndarray
    method: str = "decision_function"
    claims: dict = field(default_factory=dict)
    """What a verifier's calls need besides X."""

    def fresh(self):
        twin = clone(self.estimator)
        if self.claims:
            getattr(twin, "verifier", twin).enrol({"ann": self.X[:2]})
        return twin

    def fit(self, estimator, y=None):
        return estimator.fit(self.X, self.y if y is None else y, **self.claims)

    def output(self, estimator, X=None):
        X = self.X[:3] if X is None else X
        return np.asarray(getattr(estimator, self.method)(X, **self.claims))


NAMES = [
    *("SincBandFilter", "W2V2Extractor", "W2V2Extractor-tuned", "IWAXClassifier", "LLRCalibrator"),
    *("AASISTDetector", "SpectrogramDetector", "ResNetEmbedder", "WavLMEmbedder", "CustomEmbedder"),
    *("PrecomputedEmbedder", "SpeakerVerifier", "SASVGate", "SASVCascade"),
]


@pytest.fixture(scope="module", params=NAMES)
def case(request, checkpoint, make_checkpoint, corpus, pipeline):
    name, X, y = request.param, list(corpus.paths[:8]), corpus.labels[:8]
    front_end = {"checkpoint": checkpoint, "n_layers": 1}
    tuning, speaker = FineTune(encoder="projected", **QUICK), {"training": Training(**QUICK)}
    if name in {"SpectrogramDetector", "ResNetEmbedder"}:
        request.getfixturevalue("torchaudio")
    if name.endswith("Embedder") or name in {"SpeakerVerifier", "SASVCascade"}:
        X = list(iwax.datasets.make_spoofing_corpus(8, duration=0.3, span=0.2, strength=4).paths)
    if name in {"WavLMEmbedder", "SpeakerVerifier", "SASVCascade"}:
        wavlm = make_checkpoint(transformers.WavLMModel, pre_norm=True)
        embedder = sasv.WavLMEmbedder(wavlm, crop_seconds=0.2, **speaker)
    match name:
        case "SincBandFilter":
            return Case(SincBandFilter(300, 3400), X, y, "transform")
        case "W2V2Extractor":
            return Case(W2V2Extractor(**front_end, precision="float32"), X, y, "transform")
        case "W2V2Extractor-tuned":
            return Case(
                W2V2Extractor(**front_end, precision="float32", finetune=tuning), X, y, "transform"
            )
        case "IWAXClassifier":
            return Case(
                IWAXClassifier(
                    W2V2Extractor(**front_end, device="cpu"), bands=None, n_estimators=9
                ),
                X,
                y,
            )
        case "LLRCalibrator":
            return Case(LLRCalibrator(FrozenEstimator(pipeline)), X, y)
        case "AASISTDetector":
            return Case(AASISTDetector("w2v2_aasist", **front_end, training=tuning), X, y)
        case "SpectrogramDetector":
            return Case(
                SpectrogramDetector(training=Training(**QUICK), n_mels=8, dense_units=8), X, y
            )
        case "ResNetEmbedder":
            return Case(sasv.ResNetEmbedder(crop_seconds=0.2, **speaker), X, y, "transform")
        case "WavLMEmbedder":
            return Case(embedder, X, y, "transform")
        case "CustomEmbedder":
            return Case(sasv.CustomEmbedder(low_spectrum), X, y, "transform")
        case "PrecomputedEmbedder":
            return Case(sasv.PrecomputedEmbedder(X, np.eye(8)), X, y, "transform")
        case "SASVGate":
            scores = np.random.default_rng(0).normal(size=(8, 2)).tolist()
            return Case(sasv.SASVGate(cm_pos_label="bonafide"), scores, TRIALS)
    verifier = sasv.SpeakerVerifier(embedder.fit(X, y))
    estimator = verifier if name == "SpeakerVerifier" else sasv.SASVCascade(pipeline, verifier)
    return Case(estimator, X, TRIALS, claims={"speakers": "ann"})


@pytest.fixture(scope="module")
def fitted(case):
    return case.fit(case.fresh())


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3, rtol=1e-3)


def test_the_battery_covers_every_public_estimator():
    modules = ["iwax", "iwax.calibration", "iwax.detectors", "iwax.sasv"]
    public = {
        name
        for module in map(importlib.import_module, modules)
        for name in module.__all__
        if inspect.isclass(getattr(module, name)) and hasattr(getattr(module, name), "fit")
    }
    untrained = {"PublishedDetector"}  # it learns nothing, and has a battery of its own
    assert public - untrained == {name.partition("-")[0] for name in NAMES}


def test_a_clone_has_the_settings_and_nothing_learnt(case, fitted):
    twin = clone(fitted)
    assert repr(twin) == repr(case.estimator)
    assert not [name for name in vars(twin) if name.endswith("_")]


def test_pickle(case, fitted):
    assert_same(case.output(pickle.loads(pickle.dumps(fitted))), case.output(fitted))


def test_save_and_load(case, fitted, tmp_path):
    if isinstance(fitted, sasv.CustomEmbedder):
        with pytest.raises(TypeError, match="joblib"):
            iwax.save(fitted, tmp_path)
        return
    iwax.save(fitted, tmp_path)
    assert_same(case.output(iwax.load(tmp_path)), case.output(fitted))


def test_a_refit_forgets_the_first_fit(case, fitted):
    twin = case.fit(case.fresh(), np.append(case.y[1], case.y[1:]))
    assert_same(case.output(case.fit(twin)), case.output(fitted))


def test_label_kinds(case, fitted):
    if "target" in case.y:
        labels = pd.Series(case.y).str.upper().replace("NONTARGET", "Non-target")
    else:
        labels = pd.Series(case.y == "spoof", dtype=int, index=range(8, 0, -1))
    twin = case.fresh()
    if isinstance(twin, LLRCalibrator):  # its labels are those of the detector inside
        labels = pd.Categorical(case.y)
    if isinstance(twin, IWAXClassifier):  # its copies' weights depend on which class is spoof
        twin.set_params(spoof_label=1)
    assert_same(case.output(case.fit(twin, labels)), case.output(fitted))
    if hasattr(twin, "classes_") and hasattr(twin, "predict"):
        assert set(twin.predict(case.X[:2])) <= set(labels)


def test_order_and_batch_do_not_matter(case, fitted):
    together = case.output(fitted)
    assert_same(case.output(fitted, case.X[2::-1])[::-1], together)
    assert_same(case.output(fitted, case.X[1:2])[0], together[1])


def test_a_detector_learns_what_is_familiar(case, fitted, corpus):
    if not isinstance(fitted, Detector):
        pytest.skip("not a detector")
    detector = copy.deepcopy(fitted).fit_shift(corpus.paths[:40])
    tones = np.sin(np.outer([0.5, 2], np.arange(64_600)))
    assert (
        np.median(detector.shift_scores(corpus.paths[40:])) < 1 < detector.shift_scores(tones).min()
    )
    with pytest.warns(iwax.ShiftWarning):
        detector.predict(tones)


def test_use_before_fit(case, fitted):
    if get_tags(case.estimator).requires_fit:
        with pytest.raises(NotFittedError):
            case.output(case.fresh())
    else:
        assert_same(case.output(case.fresh()), case.output(fitted))


def test_bad_input_is_named(case, fitted, tmp_path):
    if isinstance(fitted, sasv.SASVGate):
        with pytest.raises(ValueError, match="X contains NaN"):
            case.output(fitted, [[0, np.nan]])
        return
    (tmp_path / "text.wav").write_text("not audio")
    for name in ("text.wav", "absent.wav"):
        with pytest.raises((ValueError, FileNotFoundError), match=name):
            case.output(fitted, [case.X[0], tmp_path / name])
    if not isinstance(fitted, sasv.PrecomputedEmbedder):
        with pytest.raises(ValueError, match=r"Clip \d holds NaN"):
            case.output(fitted, [np.full(9000, np.nan)])
        with pytest.raises(TypeError, match="in a list"):
            case.output(fitted, case.X[0])
