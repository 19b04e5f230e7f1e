import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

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
