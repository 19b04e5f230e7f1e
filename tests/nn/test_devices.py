import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from iwax import FineTune
from iwax.nn.devices import resolve_device, true_float32, usable_device

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
cudnn = torch.backends.cudnn


@pytest.fixture
def pretend(monkeypatch):
    def pretend(architectures, *gpus):
        monkeypatch.delenv("LOCAL_RANK", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_capability", gpus.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", architectures.split)

    return pretend


@pytest.mark.parametrize(
    ("architectures", "gpu"),
    [
        ("sm_75 sm_80", (7, 5)),
        ("sm_86 sm_90", (8, 9)),
        ("sm_100", (10, 3)),
        ("sm_90 compute_90", (12, 0)),
        ("sm_90a", (9, 0)),
        ("sm_120f", (12, 1)),
        ("gfx90a gfx942", (9, 4)),
    ],
)
def test_auto_takes_a_gpu_that_has_kernels(pretend, architectures, gpu):
    pretend(architectures, gpu)
    assert resolve_device("auto") == GPU


@pytest.mark.parametrize(
    ("architectures", "gpu"),
    [
        ("sm_75 sm_120 compute_120", (6, 1)),
        ("sm_75 sm_80", (7, 0)),
        ("sm_80 sm_90", (12, 0)),
        ("sm_100a compute_100a", (10, 3)),
        ("compute_100f", (12, 0)),
    ],
)
def test_a_gpu_without_kernels_is_passed_over_or_refused(pretend, architectures, gpu):
    pretend(architectures, gpu)
    reason = rf"no kernels.*capability {gpu[0]}\.{gpu[1]}"
    with pytest.warns(UserWarning, match=f"{reason}.*uses cpu"):
        assert resolve_device("auto") == CPU
    with pytest.raises(ValueError, match=reason):
        resolve_device("cuda")


def test_auto_goes_on_to_the_next_gpu(pretend):
    pretend("sm_80", (6, 1), (8, 6))
    with pytest.warns(UserWarning, match="uses cuda:1"):
        assert resolve_device("auto") == torch.device("cuda", 1)


def test_each_launched_process_takes_its_own_gpu(pretend, monkeypatch):
    pretend("sm_80", (8, 0), (8, 0))
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert (resolve_device("auto").index, resolve_device("cuda:0").index) == (1, 0)


def test_a_missing_gpu_is_refused_only_if_it_was_asked_for(pretend):
    pretend("sm_80")
    assert resolve_device("auto") == usable_device("cuda:1") == CPU
    with pytest.raises(ValueError, match="'cuda' is not available"):
        resolve_device("cuda")


@pytest.mark.parametrize("name", ["mps", "xpu"])
def test_other_device_types_are_refused_by_name_but_their_models_open(name):
    with pytest.raises(ValueError, match=f"'{name}' is not supported"):
        resolve_device(torch.device(name, 0))
    with pytest.warns(UserWarning, match=f"'{name}' is not supported"):
        assert usable_device(name) == CPU


def test_an_extractor_that_was_moved_to_another_device_type_is_refused(extractor, corpus):
    extractor.to("meta")  # stands in for "mps", which few builds of torch have
    with pytest.raises(ValueError, match="'meta' is not supported"):
        extractor.transform(corpus.paths)
    with pytest.raises(ValueError, match="'meta' is not supported"):
        extractor.set_params(finetune=FineTune()).fit(corpus.paths, corpus.labels)


def flags():
    return cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision


def test_the_flags_hold_until_the_last_thread_leaves():
    before, inside, may_leave = flags(), threading.Event(), threading.Event()

    def enter_first_and_leave_first():
        with true_float32(GPU):
            inside.set()
            may_leave.wait(60)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(enter_first_and_leave_first)
        inside.wait(60)
        with true_float32(GPU):
            may_leave.set()
            first.result()
            assert flags() == ("ieee", "ieee")
    assert flags() == before == ("tf32", "tf32")
    assert cudnn.allow_tf32  # raises if the flags disagree


def test_on_a_cpu_the_flags_are_not_touched(pretend):
    pretend("sm_80", (8, 0))
    with true_float32(CPU):
        assert flags() == ("tf32", "tf32")


LATER_SETTINGS = """
import os, torch
from iwax.nn.devices import true_float32
backends, cudnn = torch.backends, torch.backends.cudnn
for earlier in ["", "backends.fp32_precision = 'tf32'", "cudnn.conv.fp32_precision = 'tf32'"]:
    for device in ["cpu", "cuda"]:
        if os.fork() == 0:  # a flag that has been set cannot be unset
            exec(earlier)
            with true_float32(torch.device(device)):
                assert device == "cpu" or cudnn.conv.fp32_precision == "ieee"
            backends.fp32_precision = "ieee"
            print(cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision, flush=True)
            os._exit(0)
        os.wait()
"""


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_the_users_later_settings_act_as_if_the_flags_had_never_been_touched():
    lines = subprocess.check_output([sys.executable, "-c", LATER_SETTINGS], text=True).splitlines()
    assert len(lines) == 6
    assert lines[::2] == lines[1::2]
