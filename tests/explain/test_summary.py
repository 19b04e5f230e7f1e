"""A map's sentence, against maps that are drawn to order."""

import re

import numpy as np
import pytest

from iwax.audio import load_audio
from iwax.explain import Attribution, summary
from iwax.explain.grid import MelGrid

GRID = MelGrid()
TIMES = GRID.times(64_000)


def make_map(values, margin=1.0, start=0.0, waveform=None):
    waveform = np.zeros(64_000, np.float32) if waveform is None else waveform
    fields = {"method": "path", "reference": "silence", "total": 0.0, "gap": 0.0, "grid": GRID}
    return Attribution(values=values, waveform=waveform, start=start, margin=margin, **fields)


def box(seconds, hertz=(0, 8000)):
    rows = (hertz[0] <= GRID.frequencies) & (hertz[1] >= GRID.frequencies)
    return np.outer(rows, (seconds[0] <= TIMES) & (seconds[1] >= TIMES)).astype(float)


def stretches(sentence):
    return np.array(re.findall(r"([\d.]+)-([\d.]+)", sentence), float)


def test_a_region_is_named_through_speckle_and_contrary_evidence():
    speckle = np.random.default_rng(0).normal(size=(128, len(TIMES)))
    values = box((1, 1.6), (2000, 3000)) - box((3, 3.5), (500, 1000)) + speckle / 2
    why = make_map(values, start=10)
    assert why.summary.startswith("The evidence for spoof")
    np.testing.assert_allclose(stretches(why.summary), [[11, 11.6], [2, 3]], atol=0.35)
    assert why.summary in repr(why)
    genuine = make_map(values, margin=-1).summary
    assert genuine.startswith("The evidence for bona fide")
    np.testing.assert_allclose(stretches(genuine), [[3, 3.5], [0.5, 1]], atol=0.15)


def test_two_moments_and_none():
    twice = make_map(box((0.5, 1)) + box((3, 3.5))).summary
    np.testing.assert_allclose(stretches(twice), [[0.5, 1], [3, 3.5]], atol=0.1)
    assert "spread over time and spread over the bands" in make_map(box((0, 4))).summary
    assert make_map(-box((0, 4))).summary == "The map holds no evidence for spoof."
    assert "100% on non-speech" in make_map(np.ones((128, 1)), waveform=np.ones(100)).summary


def test_the_share_on_non_speech(monkeypatch):
    monkeypatch.setattr(summary, "speech_mask", lambda waveform: np.arange(64_000) < 48_000)
    why = make_map(box((1, 1.5)) + 4 * box((3.25, 3.75)))
    share, of_audio = re.search(r"(\d+)% on non-speech \((\d+)%", why.summary).groups()
    assert (int(share), int(of_audio)) == pytest.approx((80, 25), abs=1)


def test_speech_is_found_where_it_is(real_data):
    speech = load_audio(min(real_data.glob("librispeech/**/*.flac")))[8000:40_000]
    mask = summary.speech_mask(np.append(speech, np.zeros(32_100)))
    assert len(mask) == 64_100
    assert mask[:32_000].mean() > 0.6
    assert not mask[40_000:].any()
