from functools import partial

import pytest
import torch
import torch._dynamo

from iwax.nn import norms


@pytest.mark.parametrize("change", ["removed", "other signature"])
def test_one_kernel_serves_every_size_without_the_private_call(monkeypatch, change):
    graphs = []

    def backend(graph, inputs):  # in place of the code generator, which is slow
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    monkeypatch.setattr(norms, "_compiled", norms._Compiled())
    if change == "removed":
        monkeypatch.delattr(torch._dynamo, "maybe_mark_dynamic")
    else:
        monkeypatch.setattr(torch._dynamo, "maybe_mark_dynamic", lambda tensor: None)
    torch.compiler.reset()

    layer = torch.nn.LayerNorm(8)
    norm = norms.Norm(layer, torch.float32)
    with norms.compiling(True):
        for n_frames in (3, 5, 7):
            hidden = torch.randn(2, n_frames, 8)
            torch.testing.assert_close(norm(hidden), layer(hidden))
    assert len(graphs) == 1
