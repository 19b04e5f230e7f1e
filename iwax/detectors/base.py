"""What the end-to-end detectors share: a network of two logits, trained on the one loop."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from iwax._labels import check_two_classes
from iwax._utils import restoring_on_failure
from iwax.audio import Audio, as_audio
from iwax.detection import Detector
from iwax.detection.assessment import fit_temperatures
from iwax.nn.weights import Network
from iwax.training.networks import NetworkOwner


class NetworkDetector(NetworkOwner[Network], Detector):
    """A detector whose network has the logits of ``classes_`` in reverse, as AASIST does."""

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Train from the start, and keep the epoch of least validation EER.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`~iwax.Audio` view.
        y : array-like of shape (n_clips,)
            Two labels of any kind.
        groups : array-like of shape (n_clips,), default=None
            Speakers. The clips that choose the epoch are then of speakers set aside whole.
        X_val, y_val : audio and labels of n_held_out, default=None
            Clips to choose the epoch, in place of a share of ``X``. They pass through its filters.

        Returns
        -------
        self : object
        """
        self._check_params()
        audio = as_audio(X)
        self._check_scoring(check_two_classes(np.asarray(y)), audio)
        with restoring_on_failure(self):
            trained_on = self._train(audio, y, groups, X_val, y_val)
            is_trained_on = np.isin(audio.hashes(), trained_on)
            rows, scored = self._fit_shift(audio, is_trained_on)
            held_out, targets = ~is_trained_on[rows], np.ravel(y)[rows] == self.classes_[1]
            self.temperatures_ = fit_temperatures(scored.log_odds[held_out], targets[held_out])
            self._fit_voting(audio, audio, saw_noise=True)
        return self

    def _check_params(self) -> None:
        raise NotImplementedError

    def _train(
        self, X: Audio, y: ArrayLike, groups: ArrayLike | None, X_val: Any, y_val: ArrayLike | None
    ) -> np.ndarray:
        """Set the fitted attributes, and return the hashes of the clips that were learnt from."""
        raise NotImplementedError


def to_log_odds(logits: Tensor) -> Tensor:
    """Return the log-odds of ``classes_[1]``, from logits of shape (batch, 2)."""
    return logits[:, 0] - logits[:, 1]
