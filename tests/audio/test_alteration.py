import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from scipy.io import wavfile

from iwax import Audio, SincBandFilter
from iwax.audio import AddNoise, ColoredNoise, RawBoost, default_augmenters

CLIPS = list(np.random.default_rng(0).normal(0, 0.1, (4, 9000)).astype(np.float32))
MINUTE = 960_000


def shift(waveform, rng):
    waveform += rng.random()
    return waveform


def test_a_copy_depends_only_on_the_samples_and_the_seed(tmp_path):
    wavfile.write(tmp_path / "a.wav", 16_000, CLIPS[2])
    before = np.array(CLIPS)
    copies = np.asarray(Audio(CLIPS).altered([shift]))
    np.testing.assert_array_equal(Audio(CLIPS[::-1]).altered([shift]), copies[::-1])
    np.testing.assert_array_equal(Audio([tmp_path / "a.wav"]).altered([shift])[0], copies[2])
    other = np.asarray(Audio(CLIPS).altered([shift], seed=1))
    shifts = np.concatenate([copies[:, 0] - before[:, 0], other[:, 0] - before[:, 0]])
    assert len(np.unique(shifts.round(4))) == 8
    np.testing.assert_array_equal(CLIPS, before)


def test_altering_comes_after_resampling_and_before_the_length_and_the_filter():
    band, audio = SincBandFilter(300, 3400), Audio(CLIPS, sample_rate=8000)
    copies = audio.with_filters(band).altered([lambda x, rng: x[:700], lambda x, rng: np.abs(x)])
    np.testing.assert_array_equal(copies[1], band(np.resize(np.abs(audio[1][:700]), 64_600)))
    np.testing.assert_array_equal(copies.hashes(), audio.hashes())


def test_a_stretch_comes_from_anywhere_in_the_clip():
    audio, length = Audio([np.arange(3 * MINUTE, dtype=np.float32)]), 50_000
    starts = []
    for seed in range(60):
        (stretch,) = audio.altered([], seed=seed, max_samples=length).waveforms()
        np.testing.assert_array_equal(stretch, stretch[0] + np.arange(length))
        starts.append(stretch[0] / (3 * MINUTE - length))
    assert stats.kstest(starts, "uniform").pvalue > 0.01
    np.testing.assert_array_equal(Audio(CLIPS).altered([], max_samples=length), Audio(CLIPS))


@pytest.mark.parametrize("max_samples", [None, 64_600])
def test_a_long_clip_is_altered_alike_throughout_in_bounded_memory(tmp_path, max_samples):
    wavfile.write(tmp_path / "long.wav", 16_000, np.zeros(20 * MINUTE + 5, np.int16))
    copies = Audio([tmp_path / "long.wav"]).altered([shift], max_samples=max_samples)
    tracemalloc.start()
    found = [(window.start, window.samples.min()) for window in copies.windows()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[-1][0] + 64_600 == (max_samples or 20 * MINUTE + 5)
    assert {value for _, value in found} == {copies[0][0]} != {0}
    assert peak < 50 * 2**20


def test_digests_tell_copies_apart(tmp_path):
    audio, noise = Audio(CLIPS), tmp_path / "noise.wav"
    views = [
        audio,
        Audio(CLIPS, channel=0),
        audio.altered([RawBoost()]),
        audio.altered([RawBoost(3)]),
        audio.altered([RawBoost()], seed=1),
        audio.altered([RawBoost()], max_samples=100),
        audio.altered([RawBoost()]).altered([RawBoost()]),
        audio.altered([ColoredNoise()]),
        audio.altered([ColoredNoise(probability=0.5)]),
        *[audio.altered([lambda x, rng, gain=gain: gain * x]) for gain in (1, 2)],
    ]
    digests = [view.source_digest(0) for view in views]
    assert digests == [pickle.loads(pickle.dumps(v))[:1].source_digest(0) for v in views[:9]] + [
        view[:1].source_digest(0) for view in views[9:]
    ]
    for clip in CLIPS[:2]:
        wavfile.write(noise, 16_000, clip)
        digests.append(audio.altered([AddNoise([noise])]).source_digest(0))
    assert len(set(digests)) == len(digests)


def test_digests_of_built_in_augmenters_hold_across_processes(corpus):
    code = (
        "import sys; from iwax.audio import Audio, default_augmenters;"
        "print(Audio(sys.argv[1:]).altered(default_augmenters()).source_digest(0).hex())"
    )
    output = subprocess.check_output([sys.executable, "-c", code, corpus.paths[0]], text=True)
    digest = Audio(corpus.paths).altered(default_augmenters()).source_digest(0)
    assert output.strip() == digest.hex()


@pytest.mark.parametrize(
    ("augment", "settings", "message"),
    [
        ([lambda x, rng: x[None]], {}, r"Clip 0 got shape \(1, 9000\)"),
        ([lambda x, rng: x[:0]], {}, r"Clip 0 got shape \(0,\)"),
        ([lambda x, rng: x * np.nan], {}, "Clip 0 got NaN"),
        (shift, {}, "list of callables"),
        ([shift], {"seed": -1}, "seed"),
        ([shift], {"max_samples": 0}, "max_samples"),
    ],
)
def test_bad_augmenters_are_named(augment, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Audio(CLIPS).altered(augment, **settings)[0]
