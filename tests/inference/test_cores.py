import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
import torch
from sklearn.base import clone

from iwax.inference.cores import map_on_cores

CLIPS = np.random.default_rng(0).normal(size=(11, 64_600)).astype(np.float32)


@pytest.fixture
def three_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


pytestmark = pytest.mark.usefixtures("three_cores")


@pytest.mark.parametrize(
    ("n_items", "threads"), [(0, []), (1, [3]), (2, [1, 1]), (4, [1, 1, 1, 3]), (6, [1] * 6)]
)
def test_items_get_a_core_each_and_a_lone_one_gets_all(n_items, threads):
    def work(item):
        time.sleep(0.01 * (item % 3 == 0))
        return item, torch.get_num_threads()

    assert list(map_on_cores(work, iter(range(n_items)))) == list(enumerate(threads))


def test_no_other_thread_loses_its_cores():
    meeting = threading.Barrier(3, timeout=60)
    list(map_on_cores(lambda _: meeting.wait(), iter(range(3))))
    assert torch.get_num_threads() == 3
    with ThreadPoolExecutor(1) as new:
        assert new.submit(torch.get_num_threads).result() == 3


def test_it_reads_little_ahead_and_leaves_no_work_running():
    items, started, ended = count(), [], []

    def work(item):
        started.append(item)
        time.sleep(0.01)
        ended.append(item)

    results = map_on_cores(work, items)
    list(islice(results, 3))
    results.close()
    assert next(items) == 6
    assert sorted(started) == sorted(ended)


def test_features_do_not_depend_on_the_cores(extractor):
    view, bands = extractor.set_params(device="cpu").transform(CLIPS), [(0, 500), (500, 900)]
    found = np.asarray(view), view.read_bands(bands)
    torch.set_num_threads(1)
    np.testing.assert_allclose(found[0], view, atol=2e-5)
    np.testing.assert_allclose(found[1], view.read_bands(bands), atol=2e-5)


def test_int8_features_are_the_same_to_the_bit(extractor):
    together = np.asarray(extractor.set_params(device="cpu", precision="int8").transform(CLIPS))
    np.testing.assert_array_equal(extractor.transform(CLIPS)[4], together[4])
    torch.set_num_threads(1)
    np.testing.assert_array_equal(clone(extractor).transform(CLIPS), together)


def test_a_users_hook_sees_the_windows_in_turn(extractor):
    seen = []
    extractor.set_params(device="cpu", standardize=False).network.register_forward_pre_hook(
        lambda _, inputs: seen.append((threading.get_ident(), inputs[0][0, 0].item()))
    )
    extractor.transform(CLIPS).read_out()
    assert seen == [(threading.get_ident(), first) for first in CLIPS[:, 0]]
