"""``unwrap``: one view of any fitted model, whatever is wrapped around its detector."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from torch import nn

from iwax._steps import Calibrator, list_steps, log_odds_of, sign_of
from iwax.audio import WINDOW_SAMPLES, Audio, SincBandFilter, as_audio
from iwax.detection.assessment import Assessment
from iwax.detection.base import HOPS, Detector
from iwax.detection.frames import FrameHead
from iwax.detection.shift import without_shift_warning
from iwax.extractor import W2V2Extractor
from iwax.inference.batches import places_of

_BATCH_SIZE = 128


@dataclass(frozen=True, eq=False)
class Unwrapped:
    """A fitted model taken apart, as :func:`unwrap` returns it.

    Attributes
    ----------
    transformers : list of estimators
        The steps before the last.
    final : estimator
        The classifier inside any calibrator.
    slope, offset : float
        The model's log-odds of spoof are ``slope`` times the final step's score, plus ``offset``.
    threshold : float
        The log-odds of spoof above which the model predicts a spoof.
    """

    transformers: list[Any]
    final: Any
    slope: float
    offset: float
    threshold: float

    @property
    def detector(self) -> Detector | None:
        """The final step, if it is a :class:`Detector` after only filters and an extractor."""
        if not isinstance(self.final, Detector):
            return None
        known = (SincBandFilter, W2V2Extractor)
        return self.final if all(isinstance(step, known) for step in self.front_steps) else None

    @property
    def frame_head(self) -> FrameHead | None:
        """The detector's head for single frames, if it has one."""
        return getattr(self.detector, "frame_head_", None)

    @property
    def temperature(self) -> float:
        """How evenly a long clip's windows are weighed, in the model's own log-odds."""
        is_fitted = getattr(self.final, "windows", None) == "all"
        temperatures = getattr(self.final, "temperatures_", (1, 1)) if is_fitted else (1, 1)
        return float(abs(self.slope) * temperatures[int(self.slope > 0)])

    @property
    def filters(self) -> list[SincBandFilter]:
        """The band filters that audio passes."""
        return [step for step in self.front_steps if isinstance(step, SincBandFilter)]

    def assess(self, X: Any, *, hop: int | None = None, frames: bool = False) -> Assessment:
        """Score audio window by window.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`~iwax.Audio` view.
        hop : int, default=None
            Samples from one window to the next. By default the detector's own choice.
        frames : bool, default=False
            Whether to keep each frame's evidence too, if there is a :attr:`frame_head`.

        Returns
        -------
        assessment : Assessment
            With the model's log-odds of spoof.
        """
        if self.detector is None:
            assessment = self._assess_as_clips(as_audio(X), hop or HOPS["all"] or WINDOW_SAMPLES)
        else:
            assessment = self.detector.assess(self.transform(X), hop=hop, frames=frames)
        return assessment.rescaled(self.slope, self.offset)

    def as_module(self, at: Audio) -> nn.Module:
        """Return :meth:`Detector.as_module` at one clip, before ``slope`` and ``offset``."""
        if self.detector is None:
            names = [type(step).__name__ for step in [*self.front_steps, self.final]]
            raise TypeError(
                f"Cannot trace a score through {names}. Pass method='occlusion', which explains "
                "any model that scores audio."
            )
        return self.detector.as_module(self.transform(at))

    def transform(self, X: Any) -> Any:
        """Return what the final step gets for this input."""
        for step in self.transformers:
            X = step.transform(X)
        return X

    @property
    def front_steps(self) -> list[Any]:
        """The transformers, and then the steps of any extractor inside the final one."""
        inner = getattr(self.final, "extractor_", None)
        return self.transformers + ([] if inner is None else list_steps(inner))

    def _assess_as_clips(self, audio: Audio, hop: int) -> Assessment:
        """Hand each window over as a clip of its own, which any model can score."""
        windows, places, scores, distances = audio.windows(hop=hop), [], [], []
        while batch := list(islice(windows, _BATCH_SIZE)):
            clips = Audio([window.samples[: window.n_samples] for window in batch])
            inputs = self.transform(clips.with_filters(*audio.filters))
            places.append(places_of(batch))
            if isinstance(self.final, Detector):
                found = self.final.assess(inputs)
                scores.append(found.scores)
                distances += [] if found.shift_scores is None else [found.shift_scores]
            else:
                with without_shift_warning():  # an ensemble's members would warn for each batch
                    scores.append(log_odds_of(self.final, inputs))
        return Assessment.combine(
            np.concatenate(places),
            np.concatenate(scores),
            np.concatenate(distances) if distances else None,
            sign=1 if self.slope > 0 else -1,
        )


def unwrap(model: Any) -> Unwrapped:
    """Take a fitted model apart, through Pipelines, searches, FrozenEstimators and calibrators.

    Parameters
    ----------
    model : fitted estimator
        Any two-class model that scores audio. It must be clear which class is spoof.

    Returns
    -------
    parts : Unwrapped

    Examples
    --------
    >>> unwrap(model).assess(["call.m4a"]).window_scores  # doctest: +SKIP
    """
    sign, steps = sign_of(model), list_steps(model)
    threshold = sign * steps[-1].threshold_ if isinstance(steps[-1], Calibrator) else 0.0
    slope, offset = float(sign), 0.0
    while _is_line_over_log_odds(last := steps[-1]):
        slope, offset = slope * last.slope_, offset + slope * last.offset_
        steps[-1:] = list_steps(last.estimator)
    return Unwrapped(steps[:-1], steps[-1], slope, offset, threshold)


def _is_line_over_log_odds(step: Any) -> bool:
    if not isinstance(step, Calibrator) or step.estimator is None:
        return False
    return step.reads_log_odds_ or hasattr(step.estimator, "decision_function")
