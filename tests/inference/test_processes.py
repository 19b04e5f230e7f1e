"""Work that is spread over a Dask cluster, or shared under torchrun, both on this machine."""

import json
import os
import subprocess
import sys
import threading
from functools import partial

import joblib
import numpy as np
import pytest
import torch
from distributed import Client
from sklearn.base import clone

import iwax
from iwax import Audio, SincBandFilter, W2V2Extractor
from iwax.inference import cluster, ranks
from iwax.inference.batches import Batch, whole_clips

assert_same = partial(np.testing.assert_allclose, atol=2e-5)


@pytest.fixture
def extractor(extractor):
    return extractor.set_params(device="cpu")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=2, **options) as client:
        client.run(exec, "import iwax.extractor, transformers.models.wav2vec2.modeling_wav2vec2")
        yield client


def logged_mean(log, dies_at=None):
    """Return a reducer that writes down its process for each window, and may kill it once."""

    def reduce(frames):
        with log.open("a") as file:
            file.write(f"{os.getpid()}\n" * len(frames))
        if dies_at and len(log.read_text().split()) >= dies_at:
            try:
                log.with_suffix(".died").touch(exist_ok=False)
                os._exit(1)
            except FileExistsError:
                pass
        return frames.mean(1)

    return reduce


def test_dask_workers_do_each_clip_once_and_load_the_network_once(
    client, extractor, corpus, tmp_path
):
    def loaded():
        return [id(engine) for engine, _ in sys.modules[name]._residents.values()]

    name, clips = cluster.__name__, SincBandFilter(128, 8000).transform(corpus.paths)
    expected, engines = extractor.transform(clips).read_out(), []
    for number, settings in enumerate([{}, {"cache_dir": tmp_path / "cache"}]):
        view = clone(extractor).set_params(**settings).transform(clips)
        with joblib.parallel_config(backend="dask"):
            assert_same(view.read(logged_mean(tmp_path / f"{number}.log")), expected)
        engines.append(client.run(loaded))
    processes = (tmp_path / "0.log").read_text().split()
    assert len(processes) == len(clips)
    assert set(map(int, processes)) == set(client.run(os.getpid).values())
    assert engines[0] == engines[1]
    assert [*map(len, engines[0].values())] == [1, 1]


def test_a_published_detector_runs_on_the_workers(client, make_checkpoint, corpus, forward_passes):
    from transformers import Wav2Vec2ForSequenceClassification as Classifier

    folder = make_checkpoint(Classifier, id2label={0: "fake", 1: "real"})
    detector = iwax.load_pretrained(folder, device="cpu")
    with joblib.parallel_config(backend="dask"):
        found = detector.decision_function(corpus.paths[:6])
    assert not forward_passes
    assert_same(found, detector.decision_function(corpus.paths[:6]))


def test_a_worker_keeps_nested_work_to_itself(client):
    for backend, n_workers in [("dask", 2), ("threading", 0)]:
        with joblib.parallel_config(backend=backend, n_jobs=2):
            assert cluster.count_workers() == n_workers
            nested = joblib.Parallel()(joblib.delayed(cluster.count_workers)() for _ in range(2))
        assert nested == [0, 0]
    assert cluster.count_workers() == 0


def test_work_that_cannot_be_sent_runs_here(client, extractor, corpus):
    view, lock = extractor.transform(corpus.paths[:4]), threading.Lock()
    with joblib.parallel_config(backend="dask"), pytest.warns(UserWarning, match="runs here"):
        found = view.read(lambda frames: lock and frames.mean(1))
    assert_same(found, view.read_out())


def test_killing_a_dask_worker_loses_nothing(client, extractor, corpus, tmp_path):
    view = extractor.transform(corpus.paths)
    with joblib.parallel_config(backend="dask"):
        found = view.read(logged_mean(tmp_path / "log", dies_at=20))
    assert (tmp_path / "log.died").exists()
    assert_same(found, view.read_out())


SCRIPT = """
import json, os, sys, time
from pathlib import Path
from iwax import W2V2Extractor
from iwax.nn.fused import _Fused

checkpoint, *paths = sys.argv[1:]
rank, sizes, run, results = int(os.environ["RANK"]), [], _Fused.__call__, {}
_Fused.__call__ = lambda self, batch, layers: sizes.append(len(batch)) or run(self, batch, layers)
plain, cached = (
    W2V2Extractor(checkpoint, n_layers=2, cache_dir=folder, device="cpu").fit()
    for folder in (None, "cache")
)
Path(f"ready{rank}").touch()
while len(list(Path().glob("ready*"))) < 2:
    time.sleep(0.01)
reads = {"plain": (plain, paths), "cached": (cached, paths), "own": (plain, paths[rank:20:2])}
if rank == 0:
    reads = {"plain": reads["plain"], "alone": (plain, paths[:5])} | reads
for name, (extractor, clips) in reads.items():
    sizes.clear()
    features = extractor.transform(clips).read_out().tolist()
    results[name] = sum(sizes), features
Path(f"{rank}.json").write_text(json.dumps(results))
"""


def test_torchrun_processes_share_what_both_read(checkpoint, corpus, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*torchrun, "--local-addr=127.0.0.1", "script.py", checkpoint, *corpus.paths]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=200)
    results = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    alone = W2V2Extractor(checkpoint, n_layers=2, device="cpu").transform(corpus.paths).read_out()
    for name in ("plain", "cached"):
        counts, features = zip(*(result[name] for result in results), strict=True)
        assert sum(counts) == len(corpus)
        assert min(counts) > 0 or name == "cached"
        assert_same(features, [alone, alone])
    assert_same(results[0]["alone"][1], alone[:5])
    for rank, result in enumerate(results):
        assert_same(result["own"][1], alone[rank:20:2])


@pytest.fixture
def read_as_rank(monkeypatch):
    """Return a function that reads 8 clips as the next of two ranks, and lists those it did."""
    store, audio = torch.distributed.HashStore(), Audio([np.ones(n) for n in range(1, 9)])
    for name in ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE"):
        monkeypatch.setenv(name, "2")
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    monkeypatch.setattr(ranks.dist, "TCPStore", lambda *address: store)
    monkeypatch.setattr(ranks, "_board", ranks._board.__wrapped__)
    monkeypatch.setattr(ranks, "_CHUNK_BYTES", 100)

    def read_as_rank(description="mean", fails_at=None):
        done = []

        def read(clips):
            lengths = [*map(len, clips.waveforms())]
            if fails_at in lengths:
                raise ValueError("unreadable")
            done.extend(lengths)
            yield Batch(whole_clips(range(len(clips))), [np.array(lengths)])

        batches = ranks.read_in_shares(read, audio, lambda: description, torch.device("cpu"))
        found = [(places["row"][0], values[0]) for places, (values,) in batches]
        assert found == [(row, row + 1) for row in range(8)]
        return done

    return read_as_rank


def test_a_late_rank_finds_only_its_own_kind_of_result(read_as_rank):
    assert len(read_as_rank()) == len(read_as_rank("std")) == 8
    assert read_as_rank() == []


@pytest.mark.parametrize("limit", ["_MAX_STORED_BYTES", "_MAX_SHARE_BYTES"])
def test_a_late_rank_redoes_what_there_was_no_room_for(read_as_rank, monkeypatch, limit):
    monkeypatch.setattr(ranks, limit, 1)
    read_as_rank()
    assert read_as_rank()[:7] == [*range(1, 8)]


def test_no_rank_waits_for_a_share_that_failed(read_as_rank):
    with pytest.raises(ValueError, match="unreadable"):
        read_as_rank(fails_at=3)
    assert read_as_rank() == [*range(3, 9)]
