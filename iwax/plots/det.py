"""The detection error trade-off."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from iwax._steps import spoof_label_of
from iwax.metrics import det_curve, equal_error_rate
from iwax.metrics.countermeasure import scores_of
from iwax.plots.base import Display, as_plain_text, legend_below

_TICKS_PERCENT = (0.1, 0.5, 2, 5, 10, 20, 40, 60)
_NAME_CHARACTERS = 24


@dataclass(kw_only=True, eq=False)
class DETDisplay(Display):
    """A detection error trade-off on probit axes, where Gaussian scores give a straight line.

    Parameters
    ----------
    false_accept, miss : ndarray of shape (n_points,)
        The shares of spoofs accepted and of bona fide clips rejected.
    eer : float, default=None
        Shown in the legend.
    name : str, default=None
        The system's name in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve, whose data are in percent.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    false_accept: np.ndarray
    miss: np.ndarray
    eer: float | None = None
    name: str | None = None

    @classmethod
    def from_estimator(cls, estimator: Any, X: Any, y: ArrayLike, **kwargs: Any) -> Self:
        """Score ``X`` with a fitted classifier and plot its curve.

        Parameters
        ----------
        estimator : fitted classifier
            It says which class its scores mean.
        X : input of n_clips
            Whatever it takes.
        y : array-like of shape (n_clips,)
            The labels.
        **kwargs
            ``spoof_label``, the legend's ``name``, the ``ax`` to draw on, and options for the line.

        Returns
        -------
        display : DETDisplay
        """
        scores = scores_of(estimator, X)
        kwargs.setdefault("spoof_label", spoof_label_of(estimator))
        return cls.from_predictions(y, scores, pos_label=estimator.classes_[1], **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        pos_label: Any,
        spoof_label: Any = None,
        name: str | None = None,
        ax: Axes | None = None,
        **line_options: Any,
    ) -> Self:
        """Plot the curve of some scores.

        Parameters
        ----------
        y_true : array-like of shape (n_trials,)
            Two labels of any kind.
        y_score : array-like of shape (n_trials,)
            Finite scores.
        pos_label : label
            The class that high scores mean.
        spoof_label : label, default=None
            The spoof class, where the labels do not say.
        name : str, default=None
            The system's name in the legend.
        ax : matplotlib Axes, default=None
            Where to draw. By default on a new figure.
        **line_options
            For :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        display : DETDisplay
        """
        curve = det_curve(y_true, y_score, pos_label=pos_label, spoof_label=spoof_label)
        eer = equal_error_rate(y_true, y_score, pos_label=pos_label)
        display = cls(false_accept=curve.false_accept, miss=curve.miss, eer=eer, name=name)
        return display.plot(ax, **line_options)

    def plot(self, ax: Axes | None = None, **line_options: Any) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw, which may hold other systems' curves. By default a new figure.
        **line_options
            For :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        display : DETDisplay
        """
        ax = self._axes(ax, (4.8, 5.2))
        name = as_plain_text(self.name or "", _NAME_CHARACTERS)
        parts = [name, "" if self.eer is None else f"EER {self.eer:.2%}"]
        line_options = {"label": ", ".join(filter(None, parts))} | line_options
        (self.line_,) = ax.plot(100 * self.false_accept, 100 * self.miss, **line_options)

        probit = (
            lambda percent: ndtri(np.clip(percent / 100, 1e-9, 1 - 1e-9)),
            lambda z: 100 * ndtr(z),
        )
        ax.set_xscale("function", functions=probit)
        ax.set_yscale("function", functions=probit)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_ticks(_TICKS_PERCENT, [f"{tick:g}" for tick in _TICKS_PERCENT])
        ax.set(xlim=(0.05, 70), xlabel="Spoofs accepted (%)", box_aspect=1)
        ax.set(ylim=(0.05, 70), ylabel="Bona fide rejected (%)")
        ax.grid(True, alpha=0.3)
        if line_options["label"]:
            legend_below(ax)
        return self
