import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import iwax
from iwax import Audio, IWAXClassifier, Pooling, SincBandFilter, W2V2Extractor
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


SCRIPT = """
import json, os, sys, time
from pathlib import Path
from iwax import W2V2Extractor
from iwax.nn.fused import _Fused

checkpoint, *paths = sys.argv[1:]
rank, sizes, run = os.environ["RANK"], [], _Fused.__call__
view = W2V2Extractor(checkpoint, n_layers=2, cache_dir="cache", device="cpu").transform(paths)
Path(f"ready{rank}").touch()
while len(list(Path().glob("ready*"))) < 2:
    time.sleep(0.01)
_Fused.__call__ = lambda self, batch, layers: sizes.append(len(batch)) or run(self, batch, layers)
features = view.read_out().tolist()
Path(f"{rank}.json").write_text(json.dumps([sum(sizes), features]))
"""


def test_two_processes_share_the_work(checkpoint, corpus, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*torchrun, "--local-addr=127.0.0.1", "script.py", checkpoint, *corpus.paths]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=200)
    outputs = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    counts, features = zip(*outputs, strict=True)
    assert sum(counts) == len(corpus)
    assert min(counts) > 0
    alone = W2V2Extractor(checkpoint, n_layers=2, device="cpu").transform(corpus.paths).read_out()
    assert_same(features, [alone, alone])
