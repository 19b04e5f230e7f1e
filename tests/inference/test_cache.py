import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import iwax
from iwax import Audio, IWAXClassifier, Pooling, SincBandFilter
from iwax.inference import cache, records

CLIPS = [np.random.default_rng(n).normal(size=n).astype("f4") for n in (9_000, 64_600, 140_000)]


@pytest.fixture
def cached(extractor, tmp_path):
    return clone(extractor).set_params(cache_dir=tmp_path / "cache")


def stored(folder, kind=""):
    return list(Path(folder).glob(f"*/{kind}*/*.records"))


def every_window(view):
    return [
        np.concatenate(part) for part in zip(*view.iter_windows(lambda x: x[:, 3]), strict=True)
    ]


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_every_kind_of_read_is_the_same_from_one_pass(cached, extractor, forward_passes, precision):
    reads = [
        lambda view: view.read_out("mean"),
        lambda view: view.read_out(0.1),
        np.asarray,
        lambda view: view.channels([1, 5]),
        lambda view: every_window(view)[0],
        lambda view: every_window(view)[1],
        lambda view: view.read_bands([(0, 500), (500, 900)], 0.5),
        lambda view: view.in_band(0, 500).read_out(),
    ]
    extractor.precision = cached.precision = precision
    expected = [read(extractor.transform(CLIPS)) for read in reads]
    forward_passes.clear()
    for read, values in zip(reads, expected, strict=True):
        tolerance = 2e-5 if precision == "float32" else 2e-2
        np.testing.assert_allclose(read(cached.transform(CLIPS)), values, atol=tolerance)
    assert sum(forward_passes) == 5 + 3 * 2  # five windows, and the first ones in two bands


def test_pooled_layers_come_from_one_pass(cached, extractor, corpus, forward_passes):
    readouts = [
        [Pooling((0, 1, 2), "mean"), Pooling("ff1", "log_delta")],
        Pooling((2, 0), ("std", "mean")),
    ]
    expected = [extractor.transform(corpus.paths[:8]).read_out(r) for r in readouts]
    forward_passes.clear()
    for readout, values in zip(readouts, expected, strict=True):
        model = IWAXClassifier(cached, readout=readout, bands=None, n_estimators=5, augment=None)
        model.fit(corpus.paths[:8], corpus.labels[:8]).predict(corpus.paths[:8])
        assert_same(cached.transform(corpus.paths[:8]).read_out(readout), values)
    assert sum(forward_passes) == 8


@pytest.mark.parametrize("hop", [None, 20_000, 64_600])
def test_windows_keep_their_places(cached, extractor, hop):
    cached.transform(CLIPS).read_out()
    for _ in range(2):
        found, expected = (
            list(e.transform(CLIPS).read_windows([Pooling()], hop)) for e in (cached, extractor)
        )
        np.testing.assert_array_equal(
            *(np.concatenate([b.places for b in x]) for x in (found, expected))
        )
        assert_same(*(np.concatenate([b.values[0] for b in x]) for x in (found, expected)))


def test_inner_frames_are_kept_only_for_the_temporal_analysis(cached, corpus):
    model = IWAXClassifier(cached, readout=Pooling(), bands=None, temporal=False, n_estimators=5)
    model.fit(corpus.paths[:8], corpus.labels[:8]).predict(corpus.paths[:10])
    assert stored(cached.cache_dir, "summary")
    assert not stored(cached.cache_dir, "frames")
    with pytest.raises(AttributeError, match="temporal=False"):
        _ = model.temporal_importance_


def test_a_grid_search_runs_each_clip_once_for_each_filter(cached, corpus, forward_passes):
    model = make_pipeline(
        SincBandFilter(0, 8000), cached, IWAXClassifier(bands=None, n_estimators=5, augment=None)
    )
    grid = {"iwaxclassifier__max_depth": [1, 2], "sincbandfilter__low_hz": [0, 128]}
    GridSearchCV(model, grid, cv=5, error_score="raise").fit(corpus.paths[:20], corpus.labels[:20])
    assert sum(forward_passes) == 20 * 2
    assert len(stored(cached.cache_dir)) == 2 * 2


def test_the_key_is_the_content(cached, corpus, tmp_path, forward_passes):
    path = Path(shutil.copy(corpus.paths[0], tmp_path / "clip.wav"))
    first = cached.transform([corpus.paths[0], path]).read_out()
    assert sum(forward_passes) == 1
    path.write_bytes(Path(corpus.paths[1]).read_bytes())
    assert np.abs(cached.transform([path]).read_out() - first[0]).max() > 1e-3
    assert sum(forward_passes) == 2


def swap_two_weights(extractor):
    weight = extractor.network.feature_projection.projection.weight.detach()
    weight[0, [1, 2]] = weight[0, [2, 1]]
    return extractor.transform(CLIPS[:1])


@pytest.mark.parametrize(
    "change",
    [
        swap_two_weights,
        lambda e: e.set_params(standardize=False).transform(CLIPS[:1]),
        lambda e: e.set_params(precision="bfloat16").transform(CLIPS[:1]),
        lambda e: e.set_params(n_layers=1).transform(CLIPS[:1]),
        lambda e: e.transform(Audio(CLIPS[:1], sample_rate=8000)),
        lambda e: e.transform(SincBandFilter(0, 4000).transform(CLIPS[:1])),
        lambda e: e.transform(CLIPS[:1]).in_band(0, 4000),
    ],
)
def test_whatever_changes_the_numbers_misses(cached, change, forward_passes):
    cached.transform(CLIPS[:1]).read_out()
    change(cached).read_out()
    assert sum(forward_passes) == 2


@pytest.mark.parametrize("place", [0, 16, 100, -1])
def test_a_damaged_record_is_made_again(cached, place, forward_passes):
    expected = every_window(cached.transform(CLIPS))[1]
    (file,) = stored(cached.cache_dir, "frames")
    damaged = bytearray(file.read_bytes())
    damaged[place] ^= 1
    file.write_bytes(damaged)
    cache._open_records.cache_clear()
    assert_same(every_window(cached.transform(CLIPS))[1], expected)
    assert sum(forward_passes) == 5 + 1


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_run_cut_at_any_byte_resumes(cached, share, forward_passes):
    expected = every_window(cached.transform(CLIPS))[1]
    for file in stored(cached.cache_dir):
        file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    assert_same(every_window(cached.transform(CLIPS))[1], expected)
    assert sum(forward_passes) == 5 + 5 - int(5 * share)


def test_a_full_disk_says_so_and_spoils_nothing(cached, extractor, monkeypatch):
    def full(*parts):
        raise OSError(errno.ENOSPC, "No space left on device")

    cached.transform(CLIPS[:1]).read_out()
    with monkeypatch.context() as patch:
        patch.setattr(records, "_checksum", full)
        with pytest.raises(OSError, match=r"No space left.*cache_dir"):
            cached.transform(CLIPS).read_out()
    for file in stored(cached.cache_dir):
        file.write_bytes(file.read_bytes() + b"half a record")
    assert_same(cached.transform(CLIPS), extractor.transform(CLIPS))


def test_a_file_that_changes_while_it_is_read_is_not_stored(cached, corpus, tmp_path, monkeypatch):
    path = shutil.copy(corpus.paths[0], tmp_path)
    windows = Audio.windows

    def swapping(self, **options):
        shutil.copy(corpus.paths[1], path)
        return windows(self, **options)

    monkeypatch.setattr(Audio, "windows", swapping)
    with pytest.raises(RuntimeError, match="changed while it was read"):
        cached.transform([path]).read_out()
    assert not stored(cached.cache_dir)


def test_the_folder_is_not_saved_with_the_model(cached, tmp_path):
    iwax.save(cached, tmp_path / "model")
    assert iwax.load(tmp_path / "model").cache_dir is None


WINDOW_GB = (201 + 7) * 32 * 4 / 1e9  # the frames and the summary of a tiny network


def gigabytes(folder):
    return sum(file.stat().st_size for file in stored(folder)) / 1e9


@pytest.mark.parametrize("n_windows", [0, 1, 3])
def test_a_job_larger_than_the_limit_keeps_what_fits(cached, extractor, n_windows, forward_passes):
    expected = every_window(extractor.transform(CLIPS))
    cached.set_params(cache_limit=(n_windows + 0.5) * WINDOW_GB)
    for _ in range(2):
        for found, values in zip(every_window(cached.transform(CLIPS)), expected, strict=True):
            assert_same(found, values)
        assert gigabytes(cached.cache_dir) == pytest.approx(n_windows * WINDOW_GB, rel=0.01)
    cached.set_params(cache_limit=1).transform(CLIPS).read_out()
    forward_passes.clear()
    cached.transform(CLIPS).read_out()
    assert not forward_passes


def test_what_went_unused_longest_makes_room(cached, forward_passes):
    cached.set_params(cache_limit=2.5 * WINDOW_GB)
    for row, n_passes in [(0, 1), (1, 1), (0, 0), (2, 1), (0, 0), (1, 1)]:
        for file in stored(cached.cache_dir):  # time passes
            os.utime(file, (0, file.stat().st_mtime - 10))
        forward_passes.clear()
        np.asarray(cached.transform([CLIPS[row]]))
        assert sum(forward_passes) == n_passes
        assert gigabytes(cached.cache_dir) <= cached.cache_limit


def test_a_cache_that_is_cleared_during_a_read_still_answers(cached, extractor, monkeypatch):
    monkeypatch.setattr(cache, "_READ_BATCH_SIZE", 1)
    found = []
    for _, values in cached.transform(CLIPS).iter_windows(lambda x: x[:, 3]):
        found.append(values)
        iwax.clear_cache(cached.cache_dir)
    assert_same(np.concatenate(found), every_window(extractor.transform(CLIPS))[1])


def test_the_cache_is_listed_and_only_its_own_files_are_cleared(cached):
    folder = cached.cache_dir
    cached.transform(CLIPS).read_out()
    info = iwax.cache_info(folder)
    assert sorted(info["content"]) == ["frames_-1", "summary_-1"]
    assert info["gigabytes"].sum() == pytest.approx(gigabytes(folder))

    store = stored(folder, "frames")[0].parent
    (folder / "my/frames").mkdir(parents=True)
    mine = [folder / "a.txt", store / "notes.records", folder / "my/frames" / f"{'0' * 32}.records"]
    for file in mine:
        file.write_text("mine")
    assert iwax.clear_cache(folder, keep=1) == 0
    assert iwax.clear_cache(folder) == pytest.approx(info["gigabytes"].sum())
    assert {file for file in folder.rglob("*") if file.is_file()} == set(mine)
    assert iwax.cache_info(folder).empty
    assert not store.with_name("summary_-1").exists()


@pytest.mark.parametrize("limit", [-1, "20 GB", None, float("nan")])
def test_a_bad_limit_is_named(cached, limit):
    with pytest.raises(ValueError, match="cache_limit must be a number of gigabytes"):
        cached.set_params(cache_limit=limit).transform(CLIPS)
