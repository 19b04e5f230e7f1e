from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from iwax import plots
from iwax.plots import DETDisplay

X = np.array([[0.0], [1], [3], [2], [4], [5]])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(("bonafide", "spoof"), [("bonafide", "spoof"), (1, 0)])
def test_both_constructors_draw_the_same_errors(bonafide, spoof):
    y, options = [bonafide] * 3 + [spoof] * 3, {"spoof_label": spoof}
    first = DETDisplay.from_estimator(LogisticRegression().fit(X, y), X, y, **options)
    second = DETDisplay.from_predictions(y, X[:, 0], pos_label=spoof, ax=first.ax_, **options)
    thirds = [[3, 2, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 2, 3]]
    for display in (first, second):
        np.testing.assert_allclose(display.line_.get_data(), np.multiply(thirds, 100 / 3))
    assert [text.get_text() for text in first.ax_.get_legend().texts] == ["EER 33.33%"] * 2
    assert first.ax_.xaxis.get_transform().transform(np.array([5.0])) == pytest.approx(
        norm.ppf(0.05)
    )


def test_names_stay_text():
    rates = np.array([0.1, 0.2])
    display = DETDisplay(false_accept=rates, miss=rates, name=r"_v2 $\oops$").plot()
    display.figure_.canvas.draw()
    assert "_v2" in display.ax_.get_legend().texts[0].get_text()


def draw_poor_curves(ax):
    for name in ("A system with a rather long name", "Another"):
        rates = np.array([0.1, 0.5, 0.7])
        DETDisplay(false_accept=rates, miss=rates[::-1], eer=0.5, name=name).plot(ax)


def draw_importance(ax):
    plots.TemporalImportanceDisplay(times=np.arange(1, 51) / 50, importance=np.ones(50)).plot(ax)


def draw_bands(ax):
    rows = product([0, 64, 128], [256, 8000], ["dev", "eval"], [0.1])
    table = pd.DataFrame(rows, columns=["low_hz", "high_hz", "split", "eer"])
    plots.BandEERDisplay(table=table).plot(ax)


@pytest.mark.parametrize("draw", [draw_poor_curves, draw_importance, draw_bands])
def test_legends_fit_a_column_and_cover_nothing(draw):
    figure, ax = plt.subplots(figsize=(3.5, 3.2), layout="constrained")
    draw(ax)
    figure.canvas.draw()
    legend = ax.get_legend().get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in legend.corners())
    assert legend.y1 <= ax.xaxis.label.get_window_extent().y0
    assert ax.get_position().width > 0.45


def test_importance_displays_show_the_models_numbers(pipeline):
    model = pipeline[-1]
    when = plots.TemporalImportanceDisplay.from_estimator(pipeline)
    np.testing.assert_allclose(when.frames_.get_data().values, model.temporal_importance_)
    np.testing.assert_allclose(when.intervals_.get_data().values, model.interval_importance_)
    where = plots.BandImportanceDisplay.from_estimator(model)
    np.testing.assert_allclose(where.bars_.datavalues, model.band_importance_)
    lines = np.array(where.bars_.errorbar.lines[2][0].get_segments())
    np.testing.assert_allclose(lines[:, :, 0], model.band_intervals_, atol=1e-12)
    assert where.ax_.get_yticklabels()[-1].get_text() == "2048-4096"
    which = plots.ChannelImportanceDisplay.from_estimator(pipeline, n_top=3)
    assert which.channels_[0] == model.feature_importances_.argmax()
    np.testing.assert_allclose(which.bars_.datavalues, np.sort(model.feature_importances_)[:-4:-1])


def test_rates_are_drawn_in_percent_and_names_stay_text():
    table = pd.DataFrame(
        {"system": [r"$\nope$", "b"], "split": "dev", "eer": [0.1, 0.2], "low": 0.05, "high": 0.3}
    )
    bars = plots.EERDisplay(table=table).plot()
    bars.figure_.canvas.draw()
    np.testing.assert_allclose(bars.bars_["dev"].datavalues, [10, 20])
    assert "speakers" not in bars.ax_.get_xlabel()
    lines = plots.BandEERDisplay(table=table.assign(low_hz=64, high_hz=[512, 256])).plot().lines_
    np.testing.assert_allclose(lines["dev", 64].get_xydata(), [[256, 20], [512, 10]])
