"""Batches, half precision and scarce memory: the GPU's logic, on whatever device there is."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from iwax import Audio, W2V2Extractor
from iwax.inference.engine import Engine, EngineSettings
from iwax.nn import norms
from iwax.nn.fused import _Fused

CLIPS = np.random.default_rng(0).normal(size=(7, 64_600)).astype(np.float32)


@pytest.fixture(params=[False, True], ids=["post-norm", "pre-norm"])
def front_end(request, make_checkpoint):
    return W2V2Extractor(make_checkpoint(pre_norm=request.param), n_layers=2).front_end


def run(front_end, clips, precision="float32", batch_size=8):
    engine = Engine(front_end.for_inference, EngineSettings(front_end.device, precision))
    engine.batch_size, audio = batch_size, Audio(clips)
    batches = engine.run(audio, audio.windows(), [lambda x: x], lambda x: x, [-1])
    return np.concatenate([states[:, 0] for _, (states,) in batches])


def test_batch_size_does_not_matter(front_end):
    np.testing.assert_allclose(
        run(front_end, CLIPS), run(front_end, CLIPS, batch_size=1), atol=2e-5
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_half_precision_is_close(front_end, precision, tolerance):
    exact = run(front_end, CLIPS[:2])
    error = np.linalg.norm(run(front_end, CLIPS[:2], precision) - exact) / np.linalg.norm(exact)
    assert 1e-5 < error < tolerance


def test_int8_is_close(front_end):
    exact = run(front_end.cpu(), CLIPS[:2])
    error = np.linalg.norm(run(front_end, CLIPS[:2], "int8") - exact) / np.linalg.norm(exact)
    assert 1e-4 < error < 3e-2


def test_int8_leaves_a_network_without_a_fused_pass_in_float32(make_checkpoint):
    front_end = W2V2Extractor(
        make_checkpoint(hidden_act="relu"), n_layers=1, device="cpu"
    ).front_end
    np.testing.assert_allclose(run(front_end, CLIPS, "int8"), run(front_end, CLIPS), atol=2e-5)


def test_auto_precision(front_end):
    expected = torch.float16 if torch.cuda.is_available() else torch.float32
    assert Engine(None, EngineSettings(front_end.device, "auto")).dtype == expected


def test_only_the_clip_that_overflows_is_redone(extractor, forward_passes):
    front_end = extractor.front_end
    clips = CLIPS[:3] * np.float32([[1], [1e6], [1]])
    frames = run(front_end, clips, "float16")
    assert forward_passes == [3, 1]
    np.testing.assert_allclose(frames[1], run(front_end, clips)[1], atol=2e-5)


def test_overflow_deep_in_the_network_is_noticed(front_end):
    front_end.network.encoder.layers[1].feed_forward.output_dense.bias.data[0] = 1e5
    np.testing.assert_allclose(run(front_end, CLIPS, "float16"), run(front_end, CLIPS), atol=2e-5)


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_features_that_stay_infinite_raise(front_end, precision):
    front_end.network.encoder.layer_norm.bias.data[0] = np.nan
    with pytest.raises(ValueError, match="Clip 0 gives NaN"):
        run(front_end, CLIPS, precision)


def test_running_out_of_memory_halves_the_batch(front_end, monkeypatch):
    expected, fused, room = run(front_end, CLIPS), _Fused.__call__, 2

    def cramped(self, windows, layers):
        if len(windows) > room:
            raise torch.OutOfMemoryError
        return fused(self, windows, layers)

    monkeypatch.setattr(_Fused, "__call__", cramped)
    np.testing.assert_allclose(run(front_end, CLIPS), expected, atol=2e-5)
    room = 0
    with pytest.raises(torch.OutOfMemoryError, match="device='cpu'"):
        run(front_end, CLIPS)


@pytest.fixture
def compiler(monkeypatch):
    """Replace the code generator, which is slow, and list the graphs that reach it."""
    graphs, real = [], torch.compile
    backend = lambda graph, inputs: graphs.append(graph) or graph  # noqa: E731
    monkeypatch.setattr(torch, "compile", partial(real, backend=backend))
    monkeypatch.setattr(norms, "_compiled", norms._Compiled())
    torch.compiler.reset()
    return graphs


def test_compiled_norms_agree_and_serve_every_size(make_checkpoint, compiler):
    extractor = W2V2Extractor(make_checkpoint(pre_norm=True), n_layers=2, precision="float32")
    expected = np.asarray(extractor.transform(CLIPS))
    assert not compiler
    extractor.set_params(torch_compile=True, batch_size=4)
    np.testing.assert_allclose(extractor.transform(CLIPS), expected, atol=2e-5)
    assert len(compiler) == 3  # the norm: plain, with an offset, and with GELU


def test_without_a_compiler_it_goes_on(extractor, compiler, monkeypatch):
    def missing(*args):
        raise FileNotFoundError("gcc")

    expected = extractor.transform(CLIPS[:1]).read_out()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=missing))
    with pytest.warns(UserWarning, match="goes on without"):
        found = extractor.set_params(torch_compile=True).transform(CLIPS[:1]).read_out()
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_only_a_long_job_on_a_gpu_is_compiled():
    engine = Engine(None, EngineSettings(torch.device("cpu"), torch_compile="auto"))
    for device, n_windows, expected in [("cuda", 10**3, 0), ("cuda", 10**6, 1), ("cpu", 10**6, 0)]:
        engine.device, engine._n_windows = torch.device(device), n_windows
        assert engine._compiles == expected


def test_tensors_on_a_gpu_are_read_where_they_lie(extractor, monkeypatch):
    clips = np.hstack([CLIPS, CLIPS[::-1, :9000]])
    expected = extractor.set_params(readout="mean").transform(clips)
    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    audio = Audio(torch.tensor(clips, device=extractor.network.device))
    np.testing.assert_array_equal(audio.hashes(), Audio(clips).hashes())
    monkeypatch.setattr(Audio, "waveforms", None)
    np.testing.assert_allclose(extractor.transform(audio), expected, atol=2e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_replayed_graphs_follow_the_clips_and_the_weights(extractor):
    expected = extractor.transform(CLIPS).read_out()
    read = lambda row: extractor.transform(CLIPS[[row % 7]]).read_out()[0]  # noqa: E731
    with torch.inference_mode():
        np.testing.assert_allclose([*map(read, range(7))], expected, atol=2e-5)
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_allclose([*threads.map(read, range(35))], [*expected] * 5, atol=2e-5)
    extractor.network.encoder.layers[1].feed_forward.output_dense.weight.data[0, 1] += 9
    assert np.abs(read(0) - expected[0]).max() > 1e-3
