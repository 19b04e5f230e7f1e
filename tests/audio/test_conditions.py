import pickle
import subprocess
import sys

import librosa
import numpy as np
import pytest
import soundfile
from scipy import signal

from iwax.audio.conditions import (
    ColoredNoise,
    LossyCodec,
    PadSilence,
    SecondTalker,
    SyntheticRoom,
    Telephone,
    TrimSilence,
    default_augmenters,
)

TIMES = np.arange(16_000) / 16_000
CHIRP = (0.3 * signal.chirp(TIMES, 200, 1, 3000) * np.hanning(16_000)).astype(np.float32)
CODECS = ["mp3", "opus", "aac"]
SAME_LENGTH = [ColoredNoise(), SyntheticRoom(), SecondTalker(), Telephone()]
SAME_LENGTH += [LossyCodec(codec) for codec in CODECS]
EVERY = [TrimSilence(), PadSilence(), *SAME_LENGTH]


def apply(condition, clip=CHIRP, seed=0):
    return condition(clip, np.random.default_rng(seed))


def tone(hertz):
    return (0.3 * np.sin(2 * np.pi * hertz * TIMES)).astype(np.float32)


def snr_db(altered, clean=CHIRP):
    return 20 * np.log10(np.linalg.norm(clean) / np.linalg.norm(altered - clean))


@pytest.mark.parametrize("condition", EVERY, ids=repr)
def test_a_condition_follows_the_seed_and_leaves_its_input_alone(condition):
    clip = CHIRP.copy()
    altered = apply(condition, clip)
    np.testing.assert_array_equal(clip, CHIRP)
    np.testing.assert_array_equal(altered, apply(pickle.loads(pickle.dumps(condition))))
    assert not np.array_equal(altered, CHIRP)
    if condition != Telephone():
        assert not np.array_equal(altered, apply(condition, seed=1))


@pytest.mark.parametrize("condition", EVERY, ids=repr)
def test_silent_tiny_faint_and_loud_clips_come_through(condition):
    assert apply(condition, np.zeros(99, np.float32)).tolist() == [0] * 99
    for clip in [tone(440)[1:2], tone(440)[1:4], tone(440)[:161], 1e-30 * CHIRP, 1e20 * CHIRP]:
        altered = apply(condition, clip)
        assert altered.dtype == np.float32
        assert np.isfinite(altered).all()
        assert len(altered) == len(clip) if condition in SAME_LENGTH else len(altered) > 0


def test_probability_is_the_share_of_clips_altered():
    kept = [apply(PadSilence(probability=0.25), seed=seed) is CHIRP for seed in range(400)]
    assert np.mean(kept) == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("top_db", [15, 40])
def test_trimming_matches_librosa(top_db):
    clip = np.pad(CHIRP, (5000, 3000))
    expected = librosa.effects.trim(clip, top_db=top_db, frame_length=160, hop_length=80)[0]
    trimmed = apply(TrimSilence(top_db), clip)
    assert len(trimmed) == pytest.approx(len(expected), abs=320)
    assert trimmed.tobytes() in clip.tobytes()
    assert np.abs(trimmed).max() == np.abs(clip).max()


def test_padding_has_the_stated_length():
    np.testing.assert_array_equal(apply(PadSilence(0.5)), np.pad(CHIRP, 8000))


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_noise_has_the_stated_ratio_and_colour(exponent):
    noisy = apply(ColoredNoise(20, exponent))
    assert snr_db(noisy) == pytest.approx(20, abs=1e-3)
    hertz, power = signal.welch(noisy - CHIRP, 16_000, nperseg=512)
    slope = np.polyfit(np.log(hertz[5:-5]), np.log(power[5:-5]), 1)[0]
    assert slope == pytest.approx(-exponent, abs=0.1)


def test_a_range_is_covered():
    snrs = [snr_db(apply(ColoredNoise((10, 30)), seed=seed)) for seed in range(30)]
    assert 10 <= min(snrs) < 13 < 27 < max(snrs) <= 30


def test_the_room_has_the_stated_decay_and_no_delay():
    response = apply(SyntheticRoom(0.4, 6), signal.unit_impulse(16_000, 100, np.float32))
    assert np.abs(response[:100]).max() < 1e-6
    direct, echoes = response[100] ** 2, response[101:].astype(float) ** 2
    assert 10 * np.log10(direct / echoes.sum()) == pytest.approx(6, abs=0.01)
    schroeder_db = 10 * np.log10(echoes[::-1].cumsum()[::-1][:3200])
    assert -60 / np.polyfit(TIMES[:3200], schroeder_db, 1)[0] == pytest.approx(0.4, rel=0.05)


def test_the_second_talker_has_the_stated_pitch_and_level():
    mixed = apply(SecondTalker(6, 12), tone(500))
    assert snr_db(mixed, tone(500)) == pytest.approx(6, abs=1e-3)
    assert np.abs(np.fft.rfft(mixed - tone(500))).argmax() == pytest.approx(1000, abs=2)


@pytest.mark.parametrize("gain", [1, 1000])
@pytest.mark.parametrize("channel", [Telephone(), *(LossyCodec(c, 48) for c in CODECS)], ids=repr)
def test_a_channel_keeps_timing_and_level(channel, gain):
    received = apply(channel, gain * CHIRP) / gain
    assert signal.correlate(received, CHIRP).argmax() == len(CHIRP) - 1
    assert snr_db(received) > 12


@pytest.mark.parametrize("codec", CODECS)
def test_a_lower_bit_rate_loses_more(codec):
    noise = np.random.default_rng(0).normal(0, 0.1, 16_000).astype(np.float32)
    low, high = (snr_db(apply(LossyCodec(codec, kbps), noise), noise) for kbps in (8, 96))
    assert low + 6 < high


def test_the_telephone_is_narrow_and_as_noisy_as_g711(tmp_path):
    assert np.abs(apply(Telephone(), tone(4500))[500:-500]).max() < 1e-3
    narrow = signal.resample_poly(CHIRP, 1, 2)
    soundfile.write(tmp_path / "call.wav", narrow, 8000, "ULAW")
    expected = snr_db(soundfile.read(tmp_path / "call.wav")[0], narrow)
    assert snr_db(apply(Telephone())) == pytest.approx(expected, abs=1.5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Telephone(probability=50), "probability must be from 0 to 1, got 50"),
        (lambda: TrimSilence(-30), "top_db"),
        (lambda: PadSilence("long"), "seconds"),
        (lambda: ColoredNoise((30, 10)), r"snr_db must be .* got \(30, 10\)"),
        (lambda: ColoredNoise(exponent=np.nan), "exponent"),
        (lambda: SyntheticRoom(0), "rt60"),
        (lambda: SecondTalker(semitones=(1, 2, 3)), "semitones"),
        (lambda: LossyCodec("flac"), "codec must be one of"),
        (lambda: LossyCodec(()), "codec must be one of"),
        (lambda: LossyCodec("opus", 16_000), "kbps .* from 8 to 96"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_defaults_hold_every_condition_and_are_rebuilt_from_their_repr():
    defaults = default_augmenters()
    assert set(map(type, defaults)) == set(map(type, EVERY))
    assert eval(repr(defaults)) == defaults


def test_workers_import_nothing_slow():
    code = "import sys, iwax.audio.conditions; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "sklearn", "scipy"} & set(modules)
