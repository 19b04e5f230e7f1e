import os
import subprocess
import sys
import threading
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy.io import wavfile

from iwax import Audio, load_audio
from iwax.audio import AddNoise, ColoredNoise, reading, workers

pytestmark = pytest.mark.skipif(joblib.cpu_count() < 2, reason="workers need two cores")


@pytest.fixture
def with_workers(monkeypatch):
    monkeypatch.setattr(workers, "_MIN_BYTES", 1)
    monkeypatch.setattr(workers, "_MAX_WORKERS", 2)


@pytest.fixture
def only_workers_decode(with_workers, monkeypatch):
    monkeypatch.setattr(reading, "stream_blocks", None)  # the workers import their own


@pytest.mark.usefixtures("only_workers_decode")
def test_workers_keep_the_order(corpus):
    clips = [Path(corpus.paths[0]).read_bytes(), *corpus.paths[1:]]
    decoded = list(Audio(clips).waveforms(1000))
    np.testing.assert_array_equal(decoded, [load_audio(path)[:1000] for path in corpus.paths])


@pytest.mark.usefixtures("with_workers")
def test_long_files_and_arrays_keep_their_places_among_short_files(corpus, tmp_path):
    wavfile.write(tmp_path / "long.wav", 16_000, np.ones(1_000_000, np.int16))
    clips = [corpus.paths[0], tmp_path / "long.wav", np.ones(7), corpus.paths[1]]
    assert [*map(len, Audio(clips).waveforms())] == [64_600, 1_000_000, 7, 64_600]


@pytest.mark.usefixtures("with_workers")
def test_workers_name_a_bad_file(corpus, tmp_path):
    wavfile.write(tmp_path / "bad.wav", 16_000, np.float32([0, np.nan]))
    audio = Audio([*corpus.paths[:20], tmp_path / "bad.wav", corpus.paths[0]])
    with pytest.raises(ValueError, match=r"bad\.wav holds NaN"):
        list(audio.waveforms())
    assert np.flatnonzero(audio.problems() != "").tolist() == [20]


def test_workers_make_the_same_copies(corpus, request, monkeypatch):
    clips = [*corpus.paths[:3], *map(load_audio, corpus.paths[3:6])]
    monkeypatch.chdir(Path(corpus.paths[0]).parent)
    noise = AddNoise([Path(corpus.paths[0]).name], probability=1)
    copies = Audio(clips).altered([ColoredNoise(), noise, lambda x, rng: x * rng.random()])
    expected = np.asarray(copies)
    request.getfixturevalue("only_workers_decode")
    np.testing.assert_array_equal(copies, expected)


@pytest.mark.usefixtures("with_workers")
def test_a_function_that_cannot_be_pickled_runs_here():
    lock, audio = threading.Lock(), Audio([np.ones(3)] * 2)
    there = audio.altered([lambda x, rng: x * os.getpid()])
    here = audio.altered([lambda x, rng: x * os.getpid() + lock.locked()])
    assert np.asarray(there)[0, 0] != np.asarray(here)[0, 0] == os.getpid()


def test_unguarded_script_and_joblib_workers(corpus, tmp_path):
    (tmp_path / "script.py").write_text("""
import sys
import joblib

def halve(waveform, rng):
    return waveform[: len(waveform) // 2]

def count(paths):
    from iwax.audio import Audio, reading, workers
    workers._MIN_BYTES, workers._MAX_WORKERS, reading.stream_blocks = 1, 2, None
    return sum(map(len, Audio(paths).altered([halve], max_samples=20).waveforms()))

print("started")
paths = sys.argv[1:]
print(count(paths), joblib.Parallel(2)(joblib.delayed(count)(paths) for _ in range(2)))
""")
    command = [sys.executable, tmp_path / "script.py", *corpus.paths[:20]]
    output = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120)
    assert output.stdout.splitlines() == ["started", "200 [200, 200]"]
