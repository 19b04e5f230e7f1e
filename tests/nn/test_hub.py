"""Checkpoints in folders, and on a mock hub that listens on this machine."""

import json
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from iwax import W2V2Extractor

CLIPS = np.random.default_rng(0).normal(size=(1, 8000))


def features(checkpoint, **params):
    return W2V2Extractor(checkpoint, n_layers=2, **params).transform(CLIPS).read_out()


@pytest.fixture
def old_style(make_checkpoint):
    """A checkpoint with only ``pytorch_model.bin``."""
    folder = Path(make_checkpoint(pre_norm=True))
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def test_each_needed_file_downloads_once_and_then_works_offline(hub, old_style, checkpoint):
    hub.publish("maker/model", main=old_style, v1=Path(checkpoint))
    n_threads = threading.active_count()
    for _ in range(2):
        np.testing.assert_array_equal(features("maker/model"), features(old_style))
    assert hub.downloads == ["config.json", "pytorch_model.bin", "preprocessor_config.json"]
    assert threading.active_count() <= n_threads + 1  # a progress bar's monitor may stay
    np.testing.assert_array_equal(features("maker/model", revision="v1"), features(checkpoint))
    hub.go_offline()
    np.testing.assert_array_equal(features("maker/model"), features(old_style))


def test_a_wrong_name_is_told_from_an_unreachable_hub(hub, old_style):
    hub.publish("maker/model", main=old_style)
    with pytest.raises(OSError, match=r"maker/typo is not a folder.*Check the name"):
        features("maker/typo")
    with pytest.raises(OSError, match="at revision 'v9'"):
        features("maker/model", revision="v9")
    hub.go_offline()
    with pytest.raises(ConnectionError, match="cannot be reached"):
        features("maker/model")


def test_shards_and_half_precision(checkpoint, tmp_path):
    model = transformers.AutoModel.from_pretrained(checkpoint).half()
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    np.testing.assert_allclose(features(tmp_path), features(checkpoint), atol=1e-2)


@pytest.mark.parametrize("change", [{"feat_extract_norm": "group"}, {"conv_bias": False}])
def test_tensors_that_the_configuration_does_not_use_are_refused(old_style, change):
    file = old_style / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(ValueError, match=rf"{old_style.name}.*unexpected.*conv_layers"):
        features(old_style)
