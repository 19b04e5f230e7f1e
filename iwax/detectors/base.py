"""What the end-to-end detectors share: scoring with a network of two logits."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from iwax._labels import check_two_classes, spoof_sign
from iwax._scoring import DetectorMixin
from iwax._utils import check_option
from iwax.audio import Audio, as_audio
from iwax.extractor.engine import Batches, Engine
from iwax.nn.devices import usable_device

_GPU_BATCH_SIZE = 32


class NetworkDetector(DetectorMixin, BaseEstimator):
    """A detector whose network gives the logits of ``classes_`` in reverse."""

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the log-odds of ``classes_[1]``, which is "spoof" for the usual labels.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`~iwax.Audio` view.

        Returns
        -------
        scores : ndarray of shape (n_clips,)
        """
        check_is_fitted(self)
        check_option("windows", self.windows, ["all", "first"])
        batches = self._logits(as_audio(X), every=self.windows == "all")
        return self._combine_windows(
            (rows, logits[:, 0] - logits[:, 1]) for rows, logits in batches
        )

    def _logits(self, audio: Audio, *, every: bool) -> Batches:
        raise NotImplementedError

    def _run(
        self, network: torch.nn.Module, audio: Audio, *, every: bool, cpu_batch_size: int = 1
    ) -> Batches:
        device = usable_device(self.device)
        engine = Engine(
            lambda _: network, device, "float32", _GPU_BATCH_SIZE, False, cpu_batch_size
        )
        windows = audio.windows_in_place(every=every)
        batches = engine.run(audio, [audio.apply_filters], lambda logits: logits, windows)
        return ((rows, logits[:, 0]) for rows, logits in batches)

    def _check_scoring(self, y: ArrayLike) -> None:
        """Refuse before training what scoring would refuse after it."""
        check_option("windows", self.windows, ["all", "first"])
        if self.spoof_label is not None:
            spoof_sign(check_two_classes(np.asarray(y)).tolist(), self.spoof_label)
