import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from iwax import Audio, SincBandFilter

NOISE = np.random.default_rng(0).normal(size=(2, 3000))


@pytest.mark.parametrize(
    ("band", "cutoff", "kind"),
    [
        ((300, 3400), [300, 3400], "bandpass"),
        ((0, 128), 128, "lowpass"),
        ((128, 8000), 128, "highpass"),
    ],
)
@pytest.mark.parametrize("taps", [513, 65])
def test_matches_scipy(band, cutoff, kind, taps):
    kernel = signal.firwin(taps, cutoff, window="blackman", pass_zero=kind, scale=False, fs=16_000)
    band_filter = SincBandFilter(*band, kernel_size=taps)
    np.testing.assert_allclose(band_filter.kernel, kernel, atol=1e-14)
    expected = signal.convolve(NOISE, kernel[None], "same", method="direct")
    np.testing.assert_allclose(band_filter(NOISE), expected, atol=1e-12)


@given(st.floats(1, 7999), st.integers(1, 3000))
def test_complementary_bands_add_up_to_the_input(split_hz, n_samples):
    clip = NOISE[0, :n_samples]
    parts = SincBandFilter(0, split_hz)(clip) + SincBandFilter(split_hz, 8000)(clip)
    np.testing.assert_allclose(parts, clip, atol=1e-12)


def test_cutoffs_follow_the_sample_rate():
    scaled = SincBandFilter(3000, 12_000, sample_rate=48_000)
    np.testing.assert_allclose(scaled.kernel, SincBandFilter(1000, 4000).kernel)
    with pytest.raises(ValueError, match="Audio"):
        scaled.transform(NOISE)


def test_tensors_are_differentiable_and_keep_their_type():
    band_filter = SincBandFilter(300, 3400)
    assert torch.autograd.gradcheck(band_filter, torch.tensor(NOISE[:, :20], requires_grad=True))
    assert band_filter(torch.ones(9, dtype=torch.float16)).dtype == torch.float16


def test_pcm_is_scaled():
    pcm = (NOISE * 1000).astype(np.int16)
    np.testing.assert_allclose(SincBandFilter(0, 8000)(pcm), pcm / 2**15, atol=1e-6)


def test_repeats_have_no_click_at_their_seams():
    whole_periods = np.sin(2 * np.pi * 1000 * np.arange(8000) / 16_000)
    window = SincBandFilter(4000, 8000).transform([whole_periods])[0]
    assert np.abs(window[300:-300]).max() < 1e-5


def test_a_view_keeps_the_settings_it_was_made_with():
    band_filter, audio = SincBandFilter(0, 1000), Audio(NOISE)
    view = band_filter.transform(audio)
    expected = band_filter(np.asarray(audio))
    band_filter.set_params(high_hz=4000)
    np.testing.assert_allclose(view, expected, atol=1e-6)
    assert not audio.filters


@pytest.mark.parametrize(
    "band", [(2000, 1000), (5, 5), (-1, 100), (0, 8001), (np.nan, 9), ("0", 9)]
)
def test_bad_cutoffs(band):
    with pytest.raises(ValueError, match="low_hz < high_hz"):
        SincBandFilter(*band).fit()


def test_even_kernel():
    with pytest.raises(ValueError, match="odd"):
        SincBandFilter(0, 100, kernel_size=512).fit()
