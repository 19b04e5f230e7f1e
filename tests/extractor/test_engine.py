"""Batches, half precision and scarce memory: the GPU's logic, on whatever device there is."""

from functools import partial

import numpy as np
import pytest
import torch

from iwax import Audio, W2V2Extractor
from iwax.extractor.engine import Engine
from iwax.nn.fused import _Fused, inference_copy

CLIPS = np.random.default_rng(0).normal(size=(7, 64_600)).astype(np.float32)


@pytest.fixture(params=[False, True], ids=["post-norm", "pre-norm"])
def network(request, make_checkpoint):
    return W2V2Extractor(make_checkpoint(pre_norm=request.param), n_layers=2).network


def run(network, clips, precision="float32", batch_size=8):
    engine = Engine(partial(inference_copy, network), network.device, precision, batch_size)
    engine.batch_size = batch_size
    batches = engine.run(Audio(clips), lambda x: x, lambda x: x, every=False)
    return np.concatenate([frames for _, frames in batches])


def test_batch_size_does_not_matter(network):
    np.testing.assert_allclose(run(network, CLIPS), run(network, CLIPS, batch_size=1), atol=2e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_half_precision_is_close(network, precision, tolerance):
    exact = run(network, CLIPS[:2])
    error = np.linalg.norm(run(network, CLIPS[:2], precision) - exact) / np.linalg.norm(exact)
    assert 1e-5 < error < tolerance


def test_auto_precision(network):
    expected = torch.float16 if torch.cuda.is_available() else torch.float32
    assert Engine(None, network.device, "auto", "auto").dtype == expected


def test_only_the_clip_that_overflows_is_redone(network, forward_passes):
    clips = CLIPS[:3] * np.float32([[1], [1e6], [1]])
    frames = run(network, clips, "float16")
    assert forward_passes == [3, 1]
    np.testing.assert_allclose(frames[1], run(network, clips)[1], atol=2e-5)


def test_overflow_deep_in_the_network_is_noticed(network):
    network.encoder.layers[1].feed_forward.output_dense.bias.data[0] = 1e5
    np.testing.assert_allclose(run(network, CLIPS, "float16"), run(network, CLIPS), atol=2e-5)


def test_features_that_stay_infinite_raise(network):
    network.encoder.layer_norm.bias.data[0] = np.nan
    with pytest.raises(ValueError, match="Clip 0 gives NaN"):
        run(network, CLIPS, "float16")


def test_running_out_of_memory_halves_the_batch(network, monkeypatch):
    expected, fused, room = run(network, CLIPS), _Fused.__call__, 2

    def cramped(self, windows):
        if len(windows) > room:
            raise torch.OutOfMemoryError
        return fused(self, windows)

    monkeypatch.setattr(_Fused, "__call__", cramped)
    np.testing.assert_allclose(run(network, CLIPS), expected, atol=2e-5)
    room = 0
    with pytest.raises(torch.OutOfMemoryError, match="device='cpu'"):
        run(network, CLIPS)
