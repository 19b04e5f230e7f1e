import hashlib
import http.server
import os
import threading
from pathlib import Path

import huggingface_hub
import hypothesis
import matplotlib.pyplot as plt
import pytest
import threadpoolctl
import torch
import transformers
from sklearn.pipeline import make_pipeline

from iwax import IWAXClassifier, SincBandFilter, W2V2Extractor
from iwax._utils import import_extra
from iwax.datasets import make_spoofing_corpus
from iwax.nn import replay
from iwax.nn.fused import _Fused

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")
plt.switch_backend("agg")
if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has a core, and threads would fight over them
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)

TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "conv_dim": [32] * 7,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 4,
}
PRE_NORM = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}


def pytest_collection_modifyitems(items):
    """Start with the slowest file, so that the workers finish together."""
    items.sort(key=lambda item: item.path.name != "test_real_speech.py")


@pytest.fixture(scope="session")
def make_checkpoint(tmp_path_factory):
    """Return a function that saves a tiny random model and gives its folder."""

    def make(model_class=transformers.Wav2Vec2Model, *, pre_norm=False, normalize=True, **fields):
        torch.manual_seed(0)
        model = model_class(
            model_class.config_class(**TINY | (PRE_NORM if pre_norm else {}) | fields)
        )
        with torch.no_grad():  # a fresh model's biases and gains are too plain to expose a mistake
            for parameter in model.parameters():
                if parameter.ndim == 1:
                    parameter += 0.1 * torch.randn_like(parameter)
        folder = tmp_path_factory.mktemp("checkpoint")
        model.save_pretrained(folder)
        transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize).save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def checkpoint(make_checkpoint):
    return make_checkpoint()


@pytest.fixture
def extractor(checkpoint):
    return W2V2Extractor(checkpoint, n_layers=2, precision="float32")


@pytest.fixture(scope="session")
def corpus():
    """A small corpus that even a random network separates."""
    return make_spoofing_corpus(60, strength=4, span=(0.2, 3.8))


@pytest.fixture(scope="session")
def pipeline(checkpoint, corpus):
    """A fitted three-step Pipeline. Tests must not change it."""
    steps = (
        SincBandFilter(128, 8000),
        W2V2Extractor(checkpoint, n_layers=2),
        IWAXClassifier(n_estimators=50, bands=[(0, 128), (100, 1000), (2048, 4096)]),
    )
    return make_pipeline(*steps).fit(corpus.paths, corpus.labels)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("IWAX_TEST_DATA"):
        pytest.skip("IWAX_TEST_DATA is not set")
    return Path(os.environ["IWAX_TEST_DATA"])


@pytest.fixture
def forward_passes(monkeypatch):
    """Record the size of every batch that goes through a network's fast path."""
    sizes, run = [], _Fused.__call__
    monkeypatch.setattr(replay, "_CALLS_BEFORE_RECORDING", float("inf"))  # a replay is not seen

    def counted(self, windows, layers):
        sizes.append(len(windows))
        return run(self, windows, layers)

    monkeypatch.setattr(_Fused, "__call__", counted)
    return sizes


@pytest.fixture(scope="session")
def torchaudio():
    try:
        return import_extra("torchaudio", "This test")
    except ImportError as error:
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


class MockHub(http.server.ThreadingHTTPServer):
    """Serves folders as the Hugging Face hub does, on this machine."""

    def __init__(self, monkeypatch):
        super().__init__(("127.0.0.1", 0), MockHubHandler)
        self.monkeypatch, self.revisions, self.downloads = monkeypatch, {}, []

    def publish(self, repository, **folders):
        for revision, folder in folders.items():
            commit = hashlib.sha1(str(folder).encode()).hexdigest()
            for name in (revision, commit):
                self.revisions[repository, name] = commit, Path(folder)

    def go_offline(self):
        self.monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


class MockHubHandler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit, folder = self.server.revisions.get((repository, revision), (None, None))
        is_found = folder is not None and (folder / name).is_file()
        data = (folder / name).read_bytes() if is_found else b""
        self.send_response(200 if is_found else 404)
        if not is_found:
            self.send_header("X-Error-Code", "EntryNotFound" if folder else "RepoNotFound")
        self.send_header("X-Repo-Commit", commit or "")
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command == "GET" and is_found:
            self.server.downloads.append(name)
            self.wfile.write(data)

    do_GET = do_HEAD

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Point the hub's client at an empty mock, with an empty cache."""
    with MockHub(monkeypatch) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url, constants = f"http://127.0.0.1:{server.server_port}", huggingface_hub.constants
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()
