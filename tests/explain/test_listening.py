import librosa
import numpy as np
import pytest

from iwax import load_audio
from iwax.explain import Sound, describe_prosody, resynthesize

TIMES = np.arange(32_000) / 16_000


def mel(waveform):
    return librosa.feature.melspectrogram(
        y=waveform, sr=16_000, n_fft=1024, hop_length=256, power=1
    )


def voice(pitch):
    phase = 2 * np.pi * np.cumsum(pitch) / 16_000
    return sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12)) / 4


def assert_round_trip(clip):
    sound = resynthesize(mel(clip), n_samples=len(clip))
    true, found = mel(clip), mel(sound.waveform)
    scale = (true * found).sum() / (found * found).sum()
    assert np.linalg.norm(scale * found - true) / np.linalg.norm(true) < 0.15
    pitches = librosa.pyin(
        np.stack([clip, sound.waveform]), fmin=60, fmax=400, sr=16_000, frame_length=1024
    )[0]
    before, after = np.median(pitches[:, np.isfinite(pitches).all(0)], axis=1)
    assert after == pytest.approx(before, abs=2)
    assert np.abs(sound.waveform).max() == pytest.approx(0.95)


def test_a_spectrogram_comes_back():
    assert_round_trip(voice(150 + 20 * TIMES))


def test_real_speech_comes_back(real_data):
    for path in sorted(real_data.glob("librispeech/**/*.flac"))[::20]:
        assert_round_trip(load_audio(path)[:64_600])


def test_silence():
    sound = resynthesize(np.zeros((128, 63)), n_samples=16_000)
    assert sound.waveform.tolist() == [0] * 16_000
    assert describe_prosody(sound) == (0, None, None, None, None, None)


def test_pitch_variance_is_in_semitones():
    prosody = describe_prosody(voice(np.where(TIMES < 1, 120, 120 * 2 ** (4 / 12))))
    assert prosody.pitch_variance == pytest.approx(2**2, abs=0.3)
    assert prosody.voiced_share > 0.9
    noise = describe_prosody(np.random.default_rng(0).normal(size=2000))
    assert (noise.pitch_variance, noise.rhythm_variance) == (None, None)
    assert noise.centroid_variance > 0


def test_rhythm_is_of_the_intervals_between_bursts():
    starts, clip = np.array([0.3, 0.8, 1.8, 2.3, 3.3]), np.zeros(64_000)
    for start in (starts * 16_000).astype(int):
        clip[start : start + 800] = np.sin(np.arange(800))
    prosody = describe_prosody(clip)
    assert prosody.rhythm_variance == pytest.approx(np.diff(starts).var(), abs=0.01)
    assert prosody.rhythm_variation == pytest.approx(1 / 3, abs=0.03)


def test_a_sound_saves_and_shows_its_loudest_tenth(tmp_path):
    sound = Sound(np.linspace(-1, 0, 1000))
    sound.save(tmp_path / "sound.wav")
    np.testing.assert_allclose(load_audio(tmp_path / "sound.wav"), sound.waveform, atol=1e-4)
    assert np.flatnonzero(sound.plot_loudest().lines[0].get_ydata()).tolist() == list(range(100))


def test_decibels_are_refused():
    with pytest.raises(ValueError, match="not decibels"):
        resynthesize(-np.ones((128, 9)))
