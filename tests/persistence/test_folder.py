import errno
import hashlib
import itertools
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import iwax
from iwax import IWAXClassifier, W2V2Extractor
from iwax.persistence import FORMAT, codec
from iwax.sasv import PrecomputedEmbedder

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and permissions")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")


def numbered(number):
    """Return a model that is quick to save, and keeps its number in a data file."""
    return PrecomputedEmbedder(["clip"], np.full((1, 5000), float(number)))


def number_in(folder):
    return iwax.load(folder).embeddings[0, 0]


def suffixes(folder):
    return sorted(file.suffix for file in folder.iterdir())


def start_child(function, *args):
    if pid := os.fork():
        return pid
    try:
        function(*args)
        os._exit(0)
    finally:
        os._exit(1)


def exit_code(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.fixture
def saved(pipeline, tmp_path):
    iwax.save(pipeline, tmp_path / "model")
    return tmp_path / "model"


def test_saving_again_replaces_only_the_model(saved, extractor):
    (saved / "notes.txt").write_text("mine")
    iwax.save(extractor, saved)
    assert suffixes(saved) == [".json", ".safetensors", ".txt"]
    assert isinstance(iwax.load(saved), W2V2Extractor)


def test_files_with_names_like_ours_are_kept_even_if_the_model_mentions_them(tmp_path):
    digest = hashlib.sha256(b"mine").hexdigest()[:32]
    names = [f"{digest}.{suffix}" for suffix in ("wav", "safetensors", "txt")]
    for name in names:
        (tmp_path / name).write_text("mine")
    iwax.save(PrecomputedEmbedder(names, np.eye(3)), tmp_path)
    iwax.save(numbered(1), tmp_path)
    assert [(tmp_path / name).read_text() for name in names] == ["mine"] * 3


@pytest.mark.parametrize("text", [b'{"model": "mine"}', b"[1]", b"notes", b"\xff\xfe\x00"])
def test_another_file_called_iwax_json_is_not_overwritten(tmp_path, text):
    (tmp_path / "iwax.json").write_bytes(text)
    with pytest.raises(FileExistsError, match=r"iwax\.json is not a saved model"):
        iwax.save(numbered(1), tmp_path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [text]


def save_often(folder, number):
    for _ in range(15):
        iwax.save(numbered(number), folder)
        assert number_in(folder) in {0, 1, 2}


def test_threads_that_save_and_load_at_once_always_find_a_whole_model(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(save_often, [tmp_path / "new"] * 3, range(3)))
    assert suffixes(tmp_path / "new") == [".json", ".safetensors"]


@posix_only
def test_processes_that_save_and_load_at_once_always_find_a_whole_model(tmp_path):
    children = [start_child(save_often, tmp_path, number) for number in range(3)]
    assert [exit_code(child) for child in children] == [0, 0, 0]
    assert suffixes(tmp_path) == [".json", ".safetensors"]


@posix_only
@pytest.mark.parametrize(("moment", "expected"), [("file_names", 2), ("decode", 1)])
def test_a_save_in_the_middle_of_a_load(tmp_path, monkeypatch, moment, expected):
    def save_first(*args):
        monkeypatch.undo()
        iwax.save(numbered(2), tmp_path)
        return getattr(codec, moment)(*args)

    iwax.save(numbered(1), tmp_path)
    monkeypatch.setattr(codec, moment, save_first)
    assert number_in(tmp_path) == expected


@posix_only
@pytest.mark.parametrize("is_killed", [True, False])
def test_a_save_stopped_at_any_step_leaves_a_model_and_no_litter(tmp_path, is_killed):
    def save_until(folder, last_step):
        steps = itertools.count()

        def stopping(function):
            def call(*args, **kwargs):
                if next(steps) == last_step:
                    if is_killed:
                        os._exit(9)
                    raise KeyboardInterrupt
                return function(*args, **kwargs)

            return call

        for name in ("mkdir", "replace", "unlink", "rmdir", "fsync"):
            setattr(os, name, stopping(getattr(os, name)))
        iwax.save(numbered(2), folder)

    survivors = []
    for step in itertools.count():
        iwax.save(numbered(1), tmp_path)
        assert suffixes(tmp_path) == [".json", ".safetensors"]
        if exit_code(start_child(save_until, tmp_path, step)) == 0:
            break
        survivors.append(number_in(tmp_path))
    assert survivors == sorted(survivors)
    assert set(survivors) == {1, 2}


@posix_only
def test_a_file_system_without_locks_can_be_saved_to(tmp_path, monkeypatch):
    def refuse(*args):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    iwax.save(numbered(1), tmp_path)
    assert number_in(tmp_path) == 1


@posix_only
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_every_file_follows_the_umask(pipeline, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        iwax.save(pipeline, tmp_path)
    finally:
        os.umask(before)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {mode}


@posix_only
def test_a_read_only_folder_loads_and_is_not_written_to(tmp_path):
    iwax.save(numbered(1), tmp_path)
    tmp_path.chmod(0o555)
    os.utime(tmp_path, ns=(0, 0))  # root could write all the same, and that would show here
    assert number_in(tmp_path) == 1
    assert tmp_path.stat().st_mtime_ns == 0


def test_what_cannot_be_saved_leaves_nothing(pipeline, tmp_path):
    with pytest.raises(TypeError, match=r"MinMaxScaler.*joblib"):
        iwax.save(make_pipeline(pipeline[1], MinMaxScaler().fit([[1]])), tmp_path / "model")
    with pytest.raises(NotFittedError):
        iwax.save(IWAXClassifier(), tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors", "*.ubj"])
def test_truncated_and_missing_files_are_refused_and_saving_mends_them(saved, pipeline, pattern):
    (file,) = saved.glob(pattern)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        iwax.load(saved)
    iwax.save(pipeline, saved)
    assert repr(iwax.load(saved)) == repr(pipeline)
    file.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=file.name):
        iwax.load(saved)


def edit(folder, old, new):
    text = (folder / "iwax.json").read_text()
    assert old in text
    (folder / "iwax.json").write_text(text.replace(old, new))


def test_the_checksum_is_checked_before_anything_is_built(saved, monkeypatch):
    edit(saved, '"low_hz": 128', '"low_hz": 129')
    monkeypatch.setattr(codec, "decode", lambda *_: pytest.fail("The model was built."))
    with pytest.raises(ValueError, match="checksum"):
        iwax.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f'"format": {FORMAT}', '"format": 999', "Upgrade iwax"),
        ('"SincBandFilter"', '"subprocess.Popen"', "names the class 'subprocess.Popen'"),
        ('"memory": null', '"memory": "cache"', "never writes"),
        ('"cache_dir": null', '"cache_dir": "cache"', "never writes"),
        ('"file": "', '"file": "../', "damaged"),
    ],
)
def test_edited_models_are_refused_even_with_a_right_checksum(saved, old, new, message):
    shutil.copytree(saved, saved.parent, dirs_exist_ok=True)  # so that "../" finds its files
    edit(saved, old, new)
    manifest = json.loads((saved / "iwax.json").read_text())
    content = json.dumps({key: manifest[key] for key in ("iwax", "model")}, sort_keys=True)
    edit(saved, manifest["checksum"], hashlib.sha256(content.encode()).hexdigest()[:32])
    with pytest.raises(ValueError, match=message):
        iwax.load(saved)
