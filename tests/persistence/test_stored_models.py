"""What earlier releases saved still opens, and gives what it gave then."""

import json
import runpy
import shutil
from pathlib import Path

import joblib
import numpy as np
import pytest

import iwax
from iwax.persistence import FORMAT

DATA = Path(__file__).parents[1] / "data"
probe = runpy.run_path(str(DATA / "probe.py"))
STORED = sorted(
    [manifest.parent for manifest in DATA.rglob("iwax.json")]
    + [*DATA.rglob("*.zip"), *DATA.rglob("*.joblib")]
)


def open_stored(path):
    if path.suffix == ".joblib":
        return joblib.load(path)
    if path.suffix == ".zip":
        shutil.unpack_archive(path, "unpacked")
        return iwax.load("unpacked")
    return iwax.load(path)


def check_on_probes(model, path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    found = probe["observe"](model, probe["write_probes"]())
    tolerance = 2e-5 if path.stem.startswith("aasist") else 1e-4  # AASIST's scores lie close
    assert found.get("predictions") == expected.pop("predictions", None)
    for name, values in expected.items():
        relative = 1e-3 if name == "shift_scores" else 0  # whitening magnifies rounding errors
        assert found[name] == pytest.approx(values, rel=relative, abs=tolerance, nan_ok=True), name


def check_on_tones(model, path):
    release = path if path.parent == DATA else path.parent
    expected = json.loads((release / "expected.json").read_text())
    tones = np.sin(2 * np.pi * np.outer(expected["pitches_hz"], np.arange(80_000)) / 16_000)
    if path.name == "verifier":
        scores = model.decision_function([*"abcd"], "ann")
        assert scores == pytest.approx(expected["verifier_scores"], abs=1e-5)
    elif path.name == "spectrogram":
        scores = model.decision_function(tones)
        assert scores == pytest.approx(expected["spectrogram_scores"], abs=1e-3)
    else:
        means = model[:-1].transform(tones).read_out()[:, 0]
        assert means == pytest.approx(expected["channel_0_means"], abs=1e-3)
        assert model.decision_function(tones) == pytest.approx(expected["scores"], abs=1e-5)
        assert model[-1].band_importance_.tolist() == expected["band_importance"]
        assert model[-1].temporal_importance_.sum() == pytest.approx(1)


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.InconsistentVersionWarning",
    r"ignore:[\s\S]*loading a serialized model",  # XGBoost, of another version's pickle
)
@pytest.mark.parametrize("path", STORED, ids=lambda path: path.relative_to(DATA).as_posix())
def test_a_stored_model_gives_its_old_results(path, request, tmp_path, monkeypatch):
    if path.name == "spectrogram":
        request.getfixturevalue("torchaudio")
    monkeypatch.chdir(tmp_path)
    check = check_on_probes if path.parent.name == "unbalanced" else check_on_tones
    check(open_stored(path), path)


def test_no_stored_model_is_missing():
    expected = json.loads((DATA / "format_2/unbalanced/expected.json").read_text())
    assert expected.keys() <= {path.stem for path in STORED}
    for version in range(1, FORMAT):
        assert DATA / f"format_{version}" in STORED
