"""What a network is trained for: telling two classes apart, or telling speakers apart."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


class Objective:
    """Cross-entropy on a detector's two logits."""

    def logits(self, outputs: Tensor, targets: Tensor, elapsed_fraction: float) -> Tensor:
        """Return what the cross-entropy sees at this point of the run."""
        return outputs

    def trials(self, outputs: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        """Return the scores to accept and those to reject, for the validation EER."""
        scores = outputs[:, 1] - outputs[:, 0]
        return [scores[targets == 1], scores[targets == 0]]


@dataclass(frozen=True)
class AngularMargin(Objective):
    """AAM-softmax on the cosines of an embedding with each training speaker."""

    margin: float = 0.2
    scale: float = 32

    def logits(self, outputs: Tensor, targets: Tensor, elapsed_fraction: float) -> Tensor:
        """Widen the true speaker's angle, by a margin that comes in over epochs 20 to 40 of 150."""
        ramp = (150 * elapsed_fraction - 20) / 20
        margin = self.margin if ramp >= 1 else self.margin * (1 - 0.001 ** max(0, ramp))
        own = outputs.gather(1, targets[:, None])
        widened = own * math.cos(margin) - (1 - own**2).clamp(min=1e-12).sqrt() * math.sin(margin)
        turning_point = math.cos(math.pi - margin)  # past it, the cosine would rise again
        own = torch.where(own > turning_point, widened, own - (1 + turning_point))
        return self.scale * outputs.scatter(1, targets[:, None], own)

    def trials(self, outputs: np.ndarray, targets: np.ndarray) -> list[np.ndarray]:
        """Return the cosines with each clip's own speaker, and with the others."""
        is_own = targets[:, None] == np.arange(outputs.shape[1])
        return [outputs[is_own], outputs[~is_own]]


DETECTION = Objective()
