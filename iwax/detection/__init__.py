"""What all detectors share: from windows to a clip's score, the shift check, and ``unwrap``."""

from iwax.detection.assessment import Assessment
from iwax.detection.base import Detector, Scorer, WindowScores
from iwax.detection.frames import FrameHead
from iwax.detection.shift import ShiftWarning
from iwax.detection.unwrapping import Unwrapped, unwrap

__all__ = [
    "Assessment",
    "Detector",
    "FrameHead",
    "Scorer",
    "ShiftWarning",
    "Unwrapped",
    "WindowScores",
    "unwrap",
]
