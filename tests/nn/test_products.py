"""The fused pass's own arithmetic, against torch's plain operators."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from iwax import W2V2Extractor
from iwax.nn.products import Int8Linear


def row_errors(found, expected):
    return (found - expected).norm(dim=-1) / expected.norm(dim=-1)


@pytest.mark.parametrize(("n_taps", "stride"), [(1, 1), (2, 2), (3, 2)])
def test_int8_keeps_quiet_frames_and_small_channels(n_taps, stride):
    torch.manual_seed(0)
    weight, hidden = torch.randn(24, 128, n_taps), torch.randn(2, 41, 128)
    hidden *= torch.logspace(-4, 2, 41)[:, None]
    hidden[..., 5] *= 20
    weight[:, 5] /= 20
    expected = F.conv1d(hidden.mT, weight, stride=stride).mT
    assert row_errors(Int8Linear(weight, None, stride=stride)(hidden), expected).max() < 0.05


def test_int8_keeps_zeros_and_passes_nan_on():
    hidden, bias = torch.zeros(1, 2, 16), torch.arange(3.0)
    hidden[0, 1, 7] = torch.nan
    found = Int8Linear(torch.ones(3, 16), bias)(hidden)[0]
    torch.testing.assert_close(found[0], bias)
    assert found[1].isnan().all()


def test_int8_does_not_saturate_without_vnni():
    code = """
import torch
from iwax.nn.products import Int8Linear
torch.manual_seed(0)
weight = torch.randn(64, 256)
found, exact = Int8Linear(weight, None)(weight[None])[0].diag(), weight.square().sum(1)
print((found / exact - 1).abs().max().item())
"""  # a row times itself has the largest sums
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert float(subprocess.check_output([sys.executable, "-c", code], env=environment)) < 5e-3


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("n_samples", [400, 720, 8_119, 8_120, 8_159, 8_160, 8_161, 70_001])
@torch.no_grad()
def test_stretches_join_at_any_length(make_checkpoint, pre_norm, n_samples):
    checkpoint = make_checkpoint(pre_norm=pre_norm)
    front_end = W2V2Extractor(checkpoint, n_layers=1, device="cpu").front_end
    windows = torch.randn(2, n_samples)
    found = front_end.for_inference(torch.float32)(windows, [-1])
    torch.testing.assert_close(found, front_end(windows), atol=2e-5, rtol=1e-4)
