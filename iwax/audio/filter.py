"""A fixed band-pass filter."""

from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from scipy.fft import next_fast_len
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import Tags

from iwax._utils import check_count
from iwax.audio.view import Audio, as_audio
from iwax.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES, scale_pcm


def sinc_kernel(
    low_hz: float, high_hz: float, window: np.ndarray, sample_rate: float
) -> np.ndarray:
    """Return the difference of two ideal low-pass filters, under a window of odd length."""
    taps = np.arange(len(window)) - len(window) // 2
    low, high = 2 * low_hz / sample_rate, 2 * high_hz / sample_rate
    return window * (high * np.sinc(high * taps) - low * np.sinc(low * taps))


class SincBandFilter(TransformerMixin, BaseEstimator, torch.nn.Module, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    r"""Keep one frequency band, with a windowed sinc filter of fixed cutoffs.

    The kernel is equation 1 of the iWAX paper under a Blackman window :math:`w`, not rescaled:

    .. math:: h[n] = w[n] \, (2 f_2 \operatorname{sinc}(2 \pi f_2 n)
                              - 2 f_1 \operatorname{sinc}(2 \pi f_1 n))

    with the cutoffs in cycles per sample. The output has the input's length and no delay.
    With 513 taps at 16 kHz, bands under about 170 Hz wide do not reach unit gain.

    :meth:`transform` returns a lazy view. Calling the filter filters at once.

    Parameters
    ----------
    low_hz, high_hz : float
        The cutoffs in Hz. 0 gives a low-pass filter, and half the sample rate a high-pass.
    kernel_size : int, default=513
        The number of taps, which is odd.
    sample_rate : float, default=16000
        The rate in Hz of the waveforms that the filter is called on. Views are always 16 kHz.

    Examples
    --------
    >>> tone = np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000)
    >>> for band in [(500, 2000), (2000, 8000)]:
    ...     print(SincBandFilter(*band)(tone).std().round(2))
    0.71
    0.0
    """

    def __init__(
        self,
        low_hz: float,
        high_hz: float,
        *,
        kernel_size: int = 513,
        sample_rate: float = SAMPLE_RATE,
    ) -> None:
        super().__init__()
        self.low_hz = low_hz
        self.high_hz = high_hz
        self.kernel_size = kernel_size
        self.sample_rate = sample_rate

    @property
    def kernel(self) -> np.ndarray:
        """The taps, of shape (kernel_size,)."""
        self._check_params()
        return sinc_kernel(
            self.low_hz, self.high_hz, np.blackman(self.kernel_size), self.sample_rate
        )

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Check the settings and return the filter, which has nothing to learn."""
        self._check_params()
        if self.sample_rate != SAMPLE_RATE:
            raise ValueError(
                f"sample_rate={self.sample_rate} is for calling the filter directly: a transformer "
                "sees 16 kHz. Leave it out, and wrap arrays in Audio(arrays, sample_rate=...)."
            )
        return self

    def transform(self, X: Any) -> Audio:
        """Return a lazy view of the filtered clips.

        Parameters
        ----------
        X : audio of n_clips
            Paths, waveforms or an :class:`Audio` view.

        Returns
        -------
        audio : Audio of shape (n_clips, 64600)
            It filters each window after its length is fixed, so repeats have no click.
        """
        return as_audio(X).with_filters(clone(self).fit())

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return a name for each sample of a window, so that a Pipeline can name its outputs."""
        return np.array([f"sample {number}" for number in range(WINDOW_SAMPLES)], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Return the filter as it is: audio stays a lazy view, whatever later steps return."""
        return self

    def forward(self, waveforms: Any) -> Any:
        """Filter along the last axis, on the input's device and differentiably.

        Parameters
        ----------
        waveforms : ndarray or Tensor of shape (..., n_samples)
            Floats, or int16 or int32 PCM, which is scaled.

        Returns
        -------
        filtered : ndarray or Tensor of shape (..., n_samples)
            Of the input's kind. Floats keep their type.
        """
        if not isinstance(waveforms, torch.Tensor):
            return self.forward(torch.from_numpy(np.array(waveforms))).numpy()
        if waveforms.dtype in {torch.int16, torch.int32}:
            waveforms = torch.from_numpy(scale_pcm(waveforms.cpu().numpy())).to(waveforms.device)
        if not waveforms.is_floating_point():
            raise TypeError(f"waveforms are {waveforms.dtype}. Pass floats, or int16 or int32 PCM.")
        samples = waveforms.to(torch.promote_types(waveforms.dtype, torch.float32))
        kernel = torch.from_numpy(self.kernel).to(samples)
        n_samples, delay = samples.shape[-1], self.kernel_size // 2
        size = next_fast_len(n_samples + 2 * delay, real=True)
        spectrum = torch.fft.rfft(samples, size) * torch.fft.rfft(kernel, size)
        return torch.fft.irfft(spectrum, size)[..., delay : delay + n_samples].to(waveforms.dtype)

    def _check_params(self) -> None:
        check_count("kernel_size", self.kernel_size, minimum=3)
        if self.kernel_size % 2 == 0:
            raise ValueError(f"kernel_size must be odd to have no delay, got {self.kernel_size}.")
        numbers = isinstance(self.low_hz, Real) and isinstance(self.high_hz, Real)
        if not (numbers and 0 <= self.low_hz < self.high_hz <= self.sample_rate / 2):
            raise ValueError(
                f"The cutoffs must satisfy 0 <= low_hz < high_hz <= {self.sample_rate / 2:g} Hz, "
                f"got low_hz={self.low_hz!r} and high_hz={self.high_hz!r}."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
