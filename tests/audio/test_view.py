from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import wavfile
from sklearn.model_selection import train_test_split

from iwax import Audio, load_audio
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
