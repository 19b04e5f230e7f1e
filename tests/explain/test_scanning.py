import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.io import wavfile
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from iwax import Audio, IWAXClassifier, ShiftWarning, load_audio
from iwax.calibration import LLRCalibrator
from iwax.detection import unwrapping
from iwax.explain import scan
from iwax.metrics import Costs


class Loudness(BaseEstimator):
    """Calls a window fake when its mean is over a half. Its high scores mean real."""

    def __init__(self):
        self.classes_ = np.array(["fake", "real"])

    def fit(self, X, y):
        return self

    def decision_function(self, X):
        return np.array([0.5 - window.mean() for window in X.waveforms()])


def test_a_spoofed_passage_is_located(pipeline, corpus, tmp_path):
    rows = [0, 2, 4, 5, 6, 8]
    wavfile.write(
        tmp_path / "a.wav", 16_000, np.concatenate([*map(load_audio, corpus.paths[rows])])
    )
    timeline = scan(pipeline, tmp_path / "a.wav")
    np.testing.assert_allclose(timeline.spans, [[3 * 4.04, 4 * 4.04]], atol=2)
    display = timeline.plot()
    np.testing.assert_array_equal(display.line_.get_ydata(), timeline.spoof_scores)
    assert len(display.ax_.patches) == 1


def test_spans_reach_the_ends():
    recording = np.repeat([1.0, 0, 1, 0, 1], np.array([5, 10, 6, 10, 5]) * 16_000)
    spans = scan(Loudness(), recording, hop=0.1).spans
    np.testing.assert_allclose(spans, [[0, 5], [15, 21], [31, 36]], atol=0.1)
    assert scan(Loudness(), np.ones(8000)).spans.tolist() == [[0, 0.5]]
    assert scan(Loudness(), Audio([np.zeros(8000)], sample_rate=8000)).spans.shape == (0, 2)


def test_a_long_file_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(unwrapping, "_BATCH_SIZE", 8)
    wavfile.write(tmp_path / "long.wav", 16_000, np.zeros(16_000 * 600, np.int16))
    tracemalloc.start()
    timeline = scan(Loudness(), tmp_path / "long.wav", hop=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(timeline.times) == 150
    assert peak < 16_000 * 600 * 4 / 2


@pytest.mark.parametrize("has_a_scaler", [False, True])
def test_a_shift_is_reported_once_for_all_windows(extractor, corpus, monkeypatch, has_a_scaler):
    monkeypatch.setattr(unwrapping, "_BATCH_SIZE", 2)
    steps = [extractor.set_params(readout="mean"), *[StandardScaler()] * has_a_scaler]
    model = make_pipeline(*steps, IWAXClassifier(n_estimators=5)).fit(corpus.paths, corpus.labels)
    with warnings.catch_warnings(record=True, action="always") as caught:
        scan(model, np.sin(np.arange(160_000)))
    assert [warning.category for warning in caught] == [ShiftWarning]
    assert "7 of 7 windows" in str(caught[0].message)


def test_overlapping_scans_leave_the_warning_filters_alone(pipeline):
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda n: scan(pipeline, np.ones(n * 64_600)), [2, 4]))
    assert warnings.filters == before


@pytest.mark.parametrize(("bonafide", "spoof"), [("bonafide", "spoof"), ("real", "fake"), (1, 0)])
def test_a_calibrators_threshold_is_the_default(extractor, corpus, bonafide, spoof):
    labels = np.where(corpus.labels == "spoof", spoof, bonafide)
    model = IWAXClassifier(extractor, bands=None, n_estimators=50, spoof_label=spoof)
    model.fit(corpus.paths[:30], labels[:30])
    costs = Costs(p_spoof=0.001)
    calibrated = LLRCalibrator(model, costs=costs).fit(corpus.paths[30:50], labels[30:50])
    sign = 1 if calibrated.classes_[1] == spoof else -1
    for path in corpus.paths[50:54]:
        timeline = scan(calibrated, path)
        assert timeline.threshold == pytest.approx(np.log(0.999 / 0.01))
        assert timeline.spoof_scores == pytest.approx(sign * calibrated.decision_function([path]))
        assert len(timeline.spans) == (calibrated.predict([path])[0] == spoof)


def test_bad_arguments(pipeline, corpus):
    with pytest.raises(ValueError, match="one recording"):
        scan(pipeline, list(corpus.paths[:2]))
    with pytest.raises(ValueError, match="hop must be"):
        scan(pipeline, corpus.paths[0], hop=5)
