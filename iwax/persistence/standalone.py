"""A whole fitted model as one torch module, from unfiltered windows to the log-odds of spoof."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iwax.audio import SincBandFilter
from iwax.classifier import IWAXClassifier
from iwax.detection import Detector, Scorer, Unwrapped
from iwax.extractor import W2V2Extractor
from iwax.extractor.differentiable import States
from iwax.extractor.readout import as_readout

# How far ONNX Runtime's read-outs stray from ours, by a column's mean and standard deviation.
_ROUNDING_PER_MOMENT = np.array([1e-6, 3e-5])


class Standalone(nn.Module):
    """A model's filters, detector and calibration. It shares the model's weights.

    Raises a ``TypeError`` for a model with a step that has no exact form in torch.
    """

    def __init__(self, parts: Unwrapped) -> None:
        super().__init__()
        detector, front = parts.final, parts.front_steps
        # A subclass of either may compute anything.
        unknown = [step for step in front if type(step) not in (SincBandFilter, W2V2Extractor)]
        if unknown or not isinstance(detector, Detector):
            raise TypeError(
                f"Cannot export a model with a {type([*unknown, detector][0]).__name__}. The steps "
                "can be SincBandFilter, W2V2Extractor, a detector and LLRCalibrator. For a scaler "
                "and logistic regression, use IWAXClassifier(booster='linear')."
            )
        try:
            is_iwax = isinstance(detector, IWAXClassifier)
            self.detector = _exact_classifier(detector, front) if is_iwax else detector.as_module()
        except NotImplementedError as error:
            raise TypeError(f"Cannot export this model. {error}") from error
        self.kernels = [torch.tensor(f.kernel, dtype=torch.float32) for f in parts.filters]
        self.slope, self.offset = float(parts.slope), float(parts.offset)

    def forward(self, window: Tensor) -> Tensor:
        """Return one number for one window of shape (64600,)."""
        windows = window[None]
        for kernel in self.kernels:  # few runtimes have the FFT that the filter itself uses
            windows = F.conv1d(windows, kernel.to(window)[None, None], padding=len(kernel) // 2)
        return self.slope * self.detector(windows)[0] + self.offset


def _exact_classifier(classifier: IWAXClassifier, front: list[object]) -> Scorer:
    """Return the classifier itself, where its ``as_module`` gives a linearisation."""
    extractor = front[-1] if front else None
    if not isinstance(extractor, W2V2Extractor):
        raise TypeError(
            "Cannot export an IWAXClassifier without its front-end. Pass the whole model: a "
            "Pipeline with a W2V2Extractor before the classifier, or one fitted with extractor=."
        )
    readout = as_readout(classifier.readout_ if extractor.readout is None else extractor.readout)
    states, moments = States(extractor, readout.layers), classifier.readout_moments_
    rounding = 0 if moments is None else _ROUNDING_PER_MOMENT @ np.abs(moments)
    head = classifier.booster_.as_module(rounding).to(states.front_end.device)
    return Scorer(nn.ModuleList([states, head]), lambda windows: readout(states(windows)), head)
