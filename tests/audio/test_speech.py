import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution

import numpy as np
import pytest
import torch

from iwax import Audio
from iwax.audio import ColoredNoise, SyntheticRoom, Telephone, has_speech, speech_seconds
from iwax.audio.speech import speech_probabilities

TIME = np.arange(64_600) / 16_000


def tones(*hz):
    return sum(np.sin(2 * np.pi * one * TIME) for one in hz)


def noise(exponent):
    spectrum = np.fft.rfft(np.random.default_rng(exponent).normal(size=len(TIME)))
    samples = np.fft.irfft(spectrum / np.arange(1, len(spectrum) + 1) ** (exponent / 2))
    return samples / samples.std()


NOT_SPEECH = {
    "silence": 0 * TIME,
    "offset": 0 * TIME + 0.2,
    "click": np.float64(TIME == 1),
    **{f"{hz} Hz": tones(hz) for hz in (110, 200, 440, 1000)},
    "ringback": tones(440, 480) * (TIME < 2),
    "double ring": tones(400, 450) * (TIME % 0.6 < 0.4) * (TIME % 3 < 1.2),
    "dtmf": np.where(TIME % 0.6 < 0.3, tones(697, 1209), tones(852, 1477)) * (TIME % 0.3 < 0.2),
    **{f"hum at {hz} Hz": sum(tones(k * hz) / k for k in range(1, 20)) for hz in (50, 60, 120)},
    **{color: noise(exponent) for exponent, color in enumerate(["white", "pink", "brown"])},
}


@pytest.fixture(scope="module")
def voices(corpus):
    return np.asarray(Audio(corpus.paths[:8]))


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
def test_the_network_matches_the_makers_own(voices):
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit")
    whole_chunks = voices[:, : 126 * 512]
    with torch.no_grad():
        expected = torch.jit.load(path).audio_forward(torch.tensor(whole_chunks), 16_000)
    np.testing.assert_allclose(speech_probabilities(list(whole_chunks)), expected, atol=1e-4)


@pytest.mark.parametrize("kind", NOT_SPEECH)
def test_other_sounds_are_not_speech_at_any_level(kind):
    assert not has_speech(np.outer([1e-4, 0.01, 1], NOT_SPEECH[kind])).any()


def test_the_level_the_batch_and_threads_do_not_matter(voices):
    assert has_speech(voices).all()
    seconds = speech_seconds(voices)
    np.testing.assert_array_equal(speech_seconds(voices / 4096), seconds)
    np.testing.assert_array_equal(speech_seconds(np.tile(voices, (9, 1))), np.tile(seconds, 9))
    with ThreadPoolExecutor(4) as threads:
        alone = np.concatenate([*threads.map(speech_seconds, voices[:, None])])
    np.testing.assert_array_equal(alone, seconds)


@pytest.mark.parametrize(
    "augment", [[], [ColoredNoise(snr_db=0)], [SyntheticRoom()], [Telephone()]]
)
def test_real_speech_is_found_in_poor_conditions(real_data, augment):
    paths = sorted((real_data / "librispeech").rglob("*.flac"))[::3]
    assert speech_seconds(Audio(paths).altered(augment)).min() > 0.75


def test_odd_shapes():
    assert speech_seconds(np.zeros((0, 64_600))).shape == (0,)
    assert [speech_seconds(np.ones((1, n)))[0] for n in (1, 512, 2000)] == [0, 0, 0]
    for windows in (np.zeros(64_600), np.full((1, 600), np.nan)):
        with pytest.raises(ValueError, match="windows"):
            has_speech(windows)


def test_torch_is_left_alone():
    code = (
        "import sys, iwax.audio; iwax.audio.has_speech([[0.0] * 600]);"
        "assert not {'torch', 'silero_vad'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
