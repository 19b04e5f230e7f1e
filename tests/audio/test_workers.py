import subprocess
import sys

import joblib
import numpy as np
import pytest

from iwax import Audio, load_audio
from iwax.audio import workers

pytestmark = pytest.mark.skipif(joblib.cpu_count() < 2, reason="workers need two cores")


@pytest.fixture
def only_workers_decode(monkeypatch):
    monkeypatch.setattr(workers, "_MIN_BYTES", 1)
    monkeypatch.setattr(workers, "_MAX_WORKERS", 2)
    monkeypatch.setattr(workers, "stream_audio", None)  # the workers import their own


@pytest.mark.usefixtures("only_workers_decode")
def test_workers_keep_the_order(corpus):
    decoded = list(Audio(corpus.paths).waveforms(1000))
    np.testing.assert_array_equal(decoded, [load_audio(path)[:1000] for path in corpus.paths])


@pytest.mark.usefixtures("only_workers_decode")
def test_workers_name_a_bad_file(corpus, tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    with pytest.raises(ValueError, match=r"bad\.wav"):
        list(workers.decode_files([*corpus.paths[:20], str(tmp_path / "bad.wav")], None))


def test_unguarded_script_and_joblib_workers(corpus, tmp_path):
    (tmp_path / "script.py").write_text("""
import sys
import joblib

def count(paths):
    from iwax.audio import Audio, workers
    workers._MIN_BYTES, workers._MAX_WORKERS, workers.stream_audio = 1, 2, None
    return sum(map(len, Audio(paths).waveforms(10)))

print("started")
paths = sys.argv[1:]
print(count(paths), joblib.Parallel(2)(joblib.delayed(count)(paths) for _ in range(2)))
""")
    command = [sys.executable, tmp_path / "script.py", *corpus.paths[:20]]
    output = subprocess.run(command, check=True, capture_output=True, text=True, timeout=120)
    assert output.stdout.splitlines() == ["started", "200 [200, 200]"]


@pytest.mark.usefixtures("only_workers_decode")
def test_a_missing_last_file_stops_the_job_early(corpus):
    decoded, n_decoded = workers.decode_files([*corpus.paths] * 50 + ["gone.wav"], 1), 0
    with pytest.raises(FileNotFoundError, match=r"gone\.wav"):  # noqa: PT012
        for _ in decoded:
            n_decoded += 1
    assert n_decoded < 1500
