import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile
from sklearn.base import BaseEstimator

from iwax import Audio, ShiftWarning, load_audio
from iwax.explain import scan, scanning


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


@given(st.lists(st.integers(1, 150_000), min_size=1, max_size=5), st.integers(5_000, 64_600))
def test_windows_do_not_depend_on_the_pieces(sizes, hop):
    whole = np.arange(sum(sizes), dtype=np.float32)
    windows = list(scanning._slide(iter(np.split(whole, np.cumsum(sizes)[:-1])), hop))
    last = max(0, len(whole) - 64_600)
    assert [first for first, _ in windows] == [*range(0, last, hop), last]
    for first, window in windows:
        np.testing.assert_array_equal(window, whole[first : first + 64_600])


def test_a_long_file_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_BATCH_SIZE", 8)
    wavfile.write(tmp_path / "long.wav", 16_000, np.zeros(16_000 * 600, np.int16))
    tracemalloc.start()
    timeline = scan(Loudness(), tmp_path / "long.wav", hop=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(timeline.times) == 150
    assert peak < 16_000 * 600 * 4 / 2


def test_a_shift_is_reported_once(pipeline, monkeypatch):
    monkeypatch.setattr(scanning, "_BATCH_SIZE", 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        scan(pipeline, np.sin(np.arange(160_000)))
    assert [warning.category for warning in caught] == [ShiftWarning]


def test_bad_arguments(pipeline, corpus):
    with pytest.raises(ValueError, match="one recording"):
        scan(pipeline, list(corpus.paths[:2]))
    with pytest.raises(ValueError, match="hop must be"):
        scan(pipeline, corpus.paths[0], hop=5)
