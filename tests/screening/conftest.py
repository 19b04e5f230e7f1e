import shutil

import av
import numpy as np
import pytest

import iwax
from iwax.datasets import make_spoofing_corpus
from iwax.screening import fit_thresholds

CODECS = {".wav": "pcm_s16le", ".ogg": "libopus", ".m4a": "aac", ".mp4": "aac", ".mp3": "mp3"}


@pytest.fixture(scope="session")
def held_out():
    return make_spoofing_corpus(68, strength=4, span=(0.2, 3.8), random_state=1)


@pytest.fixture(scope="session")
def model(pipeline, held_out):
    """A model with thresholds. Tests must not change it."""
    return fit_thresholds(pipeline, held_out.paths, held_out.labels)


@pytest.fixture(scope="session")
def clear(model, held_out):
    """The files of each class that the model is surest of."""
    table = iwax.screen(held_out.paths, model).table.sort_values("spoof_score")
    paths = table["path"][(table["speech_seconds"] > 2) & (table["shift_score"] < 1)].tolist()
    return {"bonafide": paths[:4], "spoof": paths[-4:]}


@pytest.fixture(scope="session")
def voices(clear):
    """16 s of each class."""
    return {label: np.concatenate([*map(iwax.load_audio, paths)]) for label, paths in clear.items()}


@pytest.fixture
def inbox(clear, tmp_path):
    """A genuine file, a spoof and a text file."""
    (folder := tmp_path / "inbox").mkdir()
    for label, paths in clear.items():
        shutil.copy(paths[0], folder / f"{label}.wav")
    (folder / "notes.txt").write_text("Call back on Monday.")
    return folder


@pytest.fixture(scope="session")
def record():
    """Return a function that writes 16 kHz channels in the format that a suffix names."""

    def write(path, *channels):
        layout = {1: "mono", 2: "stereo", 3: "3.0"}[len(channels)]
        with av.open(str(path), "w") as file:
            stream = file.add_stream(CODECS[path.suffix], rate=16_000, layout=layout)
            if path.suffix == ".mp4":
                video = file.add_stream("mpeg4", rate=1, width=32, height=32)
                file.mux([*video.encode(av.VideoFrame(32, 32, "yuv420p")), *video.encode(None)])
            frame = av.AudioFrame.from_ndarray(np.float32(channels), "fltp", layout)
            frame.sample_rate, frame.pts = 16_000, 0
            file.mux([*stream.encode(frame), *stream.encode(None)])
        return path

    return write


@pytest.fixture(scope="session")
def music():
    """16 s of plucked chords."""
    time = np.arange(8_075) / 16_000
    roots = 220 * 2 ** (np.random.default_rng(0).choice([0, 2, 4, 5, 7, 9], 32) / 12)
    partials = np.outer([1, 1.26, 1.5], [1, 2, 3]).ravel()
    chords = [np.sin(2 * np.pi * root * np.outer(time, partials)).mean(1) for root in roots]
    return 0.2 * (chords * np.exp(-3 * time)).ravel()
