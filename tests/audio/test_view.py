import io
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile
from sklearn.model_selection import train_test_split

from iwax import Audio, load_audio
from iwax.audio import is_audio, timeline
from iwax.audio.view import as_one_clip, is_one_clip
from iwax.audio.waveform import cut_windows

PCM = np.random.default_rng(0).integers(-(2**15), 2**15, (3, 64_600), dtype=np.int16)
FLOATS = PCM / 2**15


@pytest.mark.parametrize(
    "clips",
    [
        FLOATS,
        PCM,
        PCM.astype(np.int32) << 16,
        list(FLOATS),
        FLOATS.tolist(),
        pd.Series(list(FLOATS), index=[7, 1, 4]),
        torch.tensor(FLOATS, requires_grad=True),
        [torch.tensor(clip)[None] for clip in PCM],
        [np.column_stack([2 * clip, 0 * clip]) for clip in FLOATS],
    ],
    ids=lambda clips: type(clips).__name__,
)
def test_every_kind_of_array_reads_the_same(clips):
    np.testing.assert_array_equal(Audio(clips), FLOATS)


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, lambda p: [*map(Path, p)]])
def test_every_kind_of_path_list_reads_the_same(corpus, kind):
    paths = list(corpus.paths[:2])
    np.testing.assert_array_equal(Audio(kind(paths)), [load_audio(path) for path in paths])


def forms_of(path):
    rate, samples = wavfile.read(path)
    decoded = SimpleNamespace(data=torch.tensor(samples)[None], sample_rate=rate)
    written = io.BytesIO()
    written.write(path.read_bytes())
    return [
        path.read_bytes(),
        bytearray(path.read_bytes()),
        written,
        (samples, rate),
        (rate, samples),
        [(samples / 2**15).tolist(), np.int64(rate)],
        {"array": samples, "sampling_rate": rate, "path": None},
        {"bytes": path.read_bytes(), "path": "gone.wav"},
        {"audio": {"bytes": None, "path": str(path)}, "label": 1},
        {"audio": SimpleNamespace(get_all_samples=lambda: decoded)},
    ]


def test_every_form_of_clip_reads_the_same(tmp_path):
    wavfile.write(path := tmp_path / "a.wav", 22_050, PCM[0])
    expected = Audio([path])[0]
    with path.open("rb") as file:
        for clip in [file, *forms_of(path)]:
            assert is_one_clip(clip)
            assert not is_one_clip([clip, clip])
            assert all(map(is_audio, [clip, [clip]]))
            np.testing.assert_array_equal(as_one_clip(clip)[0], expected)
            np.testing.assert_array_equal(Audio([clip, clip])[1], expected)
        np.testing.assert_array_equal(load_audio(file), load_audio(path.read_bytes()))


def test_numbers_are_not_taken_for_audio():
    assert not any(
        map(is_audio, [FLOATS, list(FLOATS), [[0.5, 2]], pd.DataFrame({"a": [1]}), [], 3])
    )
    assert all(map(is_audio, [Audio(FLOATS), np.array(["a.wav"]), pd.Series(["a.wav"], [4])]))


def test_the_home_folder_expands(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    wavfile.write(tmp_path / "a.wav", 16_000, PCM[0])
    np.testing.assert_array_equal(
        [load_audio("~/a.wav"), Audio([Path("~/a.wav")])[0]], FLOATS[[0, 0]]
    )


@pytest.mark.parametrize(
    "clips", [[b"secret" * 10**5], b"secret" * 10**5, ["A" * 10**6], "A" * 10**6]
)
def test_no_message_holds_a_clip(clips):
    with pytest.raises((TypeError, ValueError, FileNotFoundError)) as caught:
        Audio(clips)[0]
    assert len(str(caught.value)) < 400
    assert "secret" not in str(caught.value)


def test_bad_files_stop_a_job_at_its_start_and_can_be_left_out(corpus, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.mp3").write_text("Call back on Monday.", "utf-16")
    (tmp_path / "cut.wav").write_bytes(Path(corpus.paths[0]).read_bytes()[:5000])
    wavfile.write(tmp_path / "nan.wav", 16_000, np.append(np.zeros(10**6, "f4"), np.nan))
    names = ["empty.wav", "gone.wav", "notes.mp3", "cut.wav", "nan.wav"]
    audio = Audio([*corpus.paths[:3], *(tmp_path / name for name in names)])
    for start in (lambda: next(audio.windows()), lambda: audio.source_digest(0)):
        with pytest.raises(ValueError, match="(?s)4 files.*" + ".*".join(names[:4])):
            start()
    problems = audio.problems()
    assert all(name in problem for name, problem in zip(names, problems[3:], strict=True))
    np.testing.assert_array_equal(audio[problems == ""], Audio(corpus.paths[:3]))


def test_a_long_file_is_read_no_further_and_held_no_longer_than_need_be(tmp_path, monkeypatch):
    stereo = np.random.default_rng(0).integers(-999, 999, (8000 * 900, 2), np.int16)
    wavfile.write(tmp_path / "long.wav", 8000, stereo)
    audio = Audio([tmp_path / "long.wav"])
    tracemalloc.start()
    starts = [window.start for window in audio.windows()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert starts[-1] + 64_600 == 16_000 * 900
    assert peak < 10 * 2**20

    counts, convert = [], timeline._frame_samples
    monkeypatch.setattr(
        timeline, "_frame_samples", lambda f: counts.append(f.samples) or convert(f)
    )
    first = audio[0]
    assert sum(counts) < 8000 * 70
    np.testing.assert_array_equal(first, next(audio.windows()).samples)


def test_a_view_that_an_earlier_release_pickled_opens():
    audio = Audio.__new__(Audio)
    audio.__setstate__({"_clips": [PCM[:1]], "_rows": [0], "sample_rate": 16_000, "filters": ()})
    np.testing.assert_array_equal(audio, FLOATS[:1])


def test_arrays_and_files_resample_alike(tmp_path):
    wavfile.write(tmp_path / "a.wav", 44_100, PCM[0])
    from_file, from_array = np.asarray(Audio([tmp_path / "a.wav", PCM[0]], sample_rate=44_100))
    np.testing.assert_allclose(from_file, from_array, atol=1e-6)


@given(st.sampled_from([1, 399, 64_599, 64_600, 64_601, 129_200]) | st.integers(1, 300_000))
def test_windows_cover_the_clip(n_samples):
    clip = np.arange(n_samples, dtype=np.float32)
    windows = [window for _, window in Audio([clip]).unfiltered_windows(every=True)]
    assert len(windows) == -(-n_samples // 64_600)
    np.testing.assert_array_equal(windows[0], np.arange(64_600) % n_samples)
    np.testing.assert_array_equal(windows[0], Audio([clip])[0])
    np.testing.assert_array_equal(np.unique(windows), clip)
    assert n_samples < 64_600 or windows[-1][-1] == clip[-1]


@given(
    st.sampled_from([1, 64_600, 64_601, 80_600, 129_200]) | st.integers(1, 300_000),
    st.sampled_from([16_000, 64_600, 100_000]),
    st.integers(1, 9),
)
def test_windows_do_not_depend_on_the_pieces(n_samples, hop, n_pieces):
    clip, last = np.arange(n_samples, dtype=np.float32), max(0, n_samples - 64_600)
    windows = list(cut_windows(3, np.array_split(clip, n_pieces), hop))
    assert [window[:4] for window in windows] == [
        (3, start, min(n_samples, 64_600), start == last) for start in [*range(0, last, hop), last]
    ]
    for window in windows:
        np.testing.assert_array_equal(window.samples, np.resize(clip[window.start :], 64_600))
    (first,) = Audio([clip]).windows(first_only=True)
    assert first[1:4] == windows[0][1:4]


def test_splitting_reads_nothing():
    train, test = train_test_split(Audio([f"gone{i}.wav" for i in range(8)]), shuffle=False)
    assert (train.shape, test.shape) == ((6, 64_600), (2, 64_600))
    with pytest.raises(FileNotFoundError, match="gone7"):
        test[-1]


def test_relative_paths_survive_a_change_of_folder(corpus, monkeypatch, tmp_path):
    path = Path(corpus.paths[0])
    monkeypatch.chdir(path.parent)
    audio = Audio([path.name])
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(audio[0], load_audio(path))


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ("a.wav", "rap it in a list"),
        (Path("a.wav"), "rap it in a list"),
        (FLOATS[0], "rap it in a list"),
        (torch.zeros(100), "rap it in a list"),
        (np.zeros((48_000, 2)), "rap it in a list"),
        (np.zeros((48_000, 6)), "rap it in a list"),
        ((FLOATS[0], 16_000), "rap it in a list"),
        (b"RIFF", "rap it in a list"),
        ([(FLOATS[0], 1)], "Clip 0 has a sample rate of 1 Hz"),
        ([(FLOATS[0], "spoof")], "Clip 0 is neither"),
        ([{"array": FLOATS[0]}], "Clip 0.*sampling_rate"),
        ([io.StringIO("text")], "mode 'rb'"),
        ([io.BytesIO(b"RIFF")], "Clip 0 is not audio"),
        ([], "at least one clip"),
        (None, "list of paths"),
        ({"a.wav", "b.wav"}, "list of paths"),
        (pd.DataFrame({"path": ["a.wav"]}), "column of paths"),
        (["a.wav", None], "Clip 1 is None"),
        ([np.arange(5)], "Clip 0.*int64"),
        (np.zeros((2, 201, 32)), "got features"),
        ([FLOATS[0], np.array([])], "Clip 1 holds no audio"),
        ([FLOATS[0], np.append(np.zeros(70_000), np.inf)], "Clip 1 holds NaN"),
        (["a.wav"] * 5000, "1 GiB"),
    ],
)
def test_bad_input_says_what_to_do(clips, message):
    with pytest.raises((TypeError, ValueError), match=message):
        np.asarray(Audio(clips))
