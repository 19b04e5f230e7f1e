import warnings
from pathlib import Path

import numpy as np
import pytest

import iwax
from iwax import IWAXClassifier, ShiftWarning
from iwax.detection.shift import distances, fit_domain


def draw(n_rows, seed):
    """Return rows that vary mostly along the diagonal, in columns of very unlike scale."""
    rng = np.random.default_rng(seed)
    scales = 10.0 ** np.arange(6)
    return scales * (rng.normal(size=(n_rows, 1)) + 0.1 * rng.normal(size=(n_rows, 6)))


@pytest.fixture(scope="module")
def model():
    return IWAXClassifier(n_estimators=2).fit(draw(1000, 0), np.arange(1000) % 2)


def test_about_five_percent_of_like_rows_are_flagged(model):
    assert 0.002 < np.mean(model.shift_scores(draw(5000, 1)) > 1) < 0.08


def test_a_shift_within_each_columns_range_is_flagged(model):
    assert (model.shift_scores(draw(100, 1) + np.array([1, -10, 0, 0, 0, 0])) > 1).all()


@pytest.mark.parametrize(("n_shifted", "n_warnings"), [(0, 0), (10, 0), (40, 1), (100, 1)])
def test_predict_warns_once_when_much_is_shifted(model, n_shifted, n_warnings):
    rows = draw(100, 1)
    rows[:n_shifted, 0] += 3
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(rows)
    assert [warning.category for warning in caught] == [ShiftWarning] * n_warnings


def test_audio_in_a_pipeline(pipeline):
    tone = np.sin(np.arange(200_000))
    assert pipeline[-1].shift_scores(pipeline[:-1].transform([tone])) > 1
    with pytest.warns(ShiftWarning, match="1 of 1 clips"):
        pipeline.predict_proba([tone])


def test_tuned_clips_do_not_set_the_threshold():
    rows, tuned = draw(1000, 0), np.arange(1000) < 900
    rows[tuned] /= 3
    unseen = draw(1000, 1)
    flagged = [
        np.mean(distances(fit_domain(rows, mask), unseen) > 1)
        for mask in (tuned, np.zeros(1000, bool))
    ]
    assert flagged[0] < 0.12 < flagged[1]


def test_a_model_without_the_check_says_how_to_get_it():
    small = IWAXClassifier(n_estimators=2).fit(draw(10, 0), np.arange(10) % 2)
    with pytest.raises(ValueError, match="20 or more"):
        small.shift_scores(draw(1, 0))
    old = iwax.load(Path(__file__).parents[1] / "data" / "format_1")
    with pytest.raises(ValueError, match="Fit it again"):
        iwax.explain.attribute(old, np.ones(999))
