import numpy as np
import pytest
import torch
from scipy.io import wavfile

from iwax.audio import AddNoise, RawBoost, Reverberate

CLIP = (0.2 * np.sin(2 * np.pi * 1000 * np.arange(16_000) / 16_000)).astype(np.float32)


def apply(augment, seed=0, clip=CLIP):
    return augment(clip, np.random.default_rng(seed))


def snr_db(noisy):
    return 20 * np.log10(np.linalg.norm(CLIP) / np.linalg.norm(noisy - CLIP))


def written(folder, samples):
    wavfile.write(folder / "file.wav", 16_000, np.float32(samples))
    return [folder / "file.wav"]


@pytest.mark.parametrize("algorithm", range(1, 9))
def test_rawboost_follows_the_seed_and_keeps_the_length(algorithm):
    first, again, other = (apply(RawBoost(algorithm), seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    assert (first.shape, first.dtype) == (CLIP.shape, np.float32)
    assert apply(RawBoost(algorithm), clip=np.zeros(1, np.float32)).tolist() == [0]


def test_rawboost_noises_have_their_stated_ranges():
    snrs = [snr_db(apply(RawBoost(3), seed)) for seed in range(30)]
    assert 10 <= min(snrs) < 15 < 35 < max(snrs) <= 40
    changed = [np.mean(apply(RawBoost(2), seed) != CLIP) for seed in range(30)]
    assert 0.08 < max(changed) <= 0.1
    spectrum = np.abs(np.fft.rfft(apply(RawBoost(1))[4000:12_000]))
    assert spectrum[1000] > 100 * spectrum[750]  # a harmonic at 2 kHz, and nothing at 1.5
    assert np.abs(apply(RawBoost(5), clip=50 * CLIP)).max() <= 1


def test_noise_has_the_stated_ratio_and_probability(tmp_path):
    paths = written(tmp_path, np.random.default_rng(0).normal(size=3000))
    assert snr_db(apply(AddNoise(paths, (7, 7), 1))) == pytest.approx(7, abs=1e-3)
    untouched = [apply(AddNoise(paths, probability=0.25), seed) is CLIP for seed in range(100)]
    assert np.mean(untouched) == pytest.approx(0.75, abs=0.1)


def test_reverberation_adds_echoes_without_delay(tmp_path):
    room = Reverberate(written(tmp_path, [0, 0, 0.4, 0, 0.3]), probability=1)
    assert apply(room, clip=np.float32([0, 1, 0, 0, 0])) == pytest.approx(
        [0, 0.8, 0, 0.6, 0], abs=1e-6
    )


def test_noise_matches_torchaudio(tmp_path):
    try:
        from torchaudio.functional import add_noise
    except (ImportError, OSError):
        pytest.skip("torchaudio does not load beside this torch")
    expected = add_noise(torch.tensor(CLIP), torch.ones(16_000), torch.tensor(7.0))
    ours = apply(AddNoise(written(tmp_path, np.ones(10)), (7, 7), 1))
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_bad_files_and_settings_are_named(tmp_path):
    for augment, message in [
        (Reverberate(written(tmp_path, np.zeros(9)), 1), "file.wav is silent"),
        (AddNoise("noise.wav"), "list of audio files"),
        (RawBoost(9), "algorithm"),
    ]:
        with pytest.raises(ValueError, match=message):
            apply(augment)
