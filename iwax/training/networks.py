"""What the estimators that own a network share: fitting it, and rebuilding it from its weights."""

from collections.abc import Callable
from typing import Any, Generic

import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from iwax.nn.devices import usable_device
from iwax.nn.weights import Network
from iwax.training.clips import TrainingSet
from iwax.training.objectives import DETECTION, Objective
from iwax.training.settings import Training


def fit_network(
    make_model: Callable[[], Network],
    data: TrainingSet,
    settings: Training,
    device: torch.device,
    objective: Objective = DETECTION,
) -> tuple[Network, pd.DataFrame]:
    """Train a new model, and return it at its best epoch, with the history."""
    from iwax.training.loop import train  # slow to import

    return train(make_model, data, settings, device, objective)


class NetworkOwner(Generic[Network]):
    """For an estimator whose fitted state is ``weights_``, which are plain data."""

    weights_: dict[str, Tensor]
    device: str | torch.device
    _scoring: tuple[object, torch.device, Network] | None = None

    @property
    def network_(self) -> Network:
        """A copy of the fitted network, in eval mode and on the estimator's device."""
        check_is_fitted(self)
        with torch.inference_mode(False):
            return self._rebuild(copy=True).to(self._device())

    def _rebuild(self, *, copy: bool) -> Network:
        """Return the network on the CPU, around ``weights_`` or a copy of them."""
        raise NotImplementedError

    def _prepare_for_scoring(self) -> Network:
        return self._rebuild(copy=False)

    def _device(self) -> torch.device:
        return usable_device(self.device)

    def _scoring_network(self) -> Network:
        """Return the network that scores, which is built again only when it must be."""
        device, kept = self._device(), self._scoring
        if kept is None or kept[0] is not self.weights_ or kept[1] != device:
            with torch.inference_mode(False):
                network = self._prepare_for_scoring().to(device)
            kept = self._scoring = self.weights_, device, network
        return kept[2]

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_scoring"}
