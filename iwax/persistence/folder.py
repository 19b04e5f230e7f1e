"""A model's folder: how it is written, replaced and read.

The manifest, ``iwax.json``, describes the model. Weights and trees lie beside it, in files named
after their SHA-256. So a new model never changes the old one's files, and replacing the manifest
is the single step that switches between them.

Saves take turns under a lock. Each lists in a journal the files that it may leave unused, so that
the next can clean up if it is killed. Loads take no lock and write nothing.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from iwax._files import locked, remove_drafts, sync_folder, writing_atomically
from iwax._migrations import FORMAT
from iwax.persistence import codec
from iwax.persistence.codec import Json, UnsupportedModelError

MANIFEST = "iwax.json"
_LOCK = ".iwax-saving.lock"
_STAGING = ".iwax-saving"
_JOURNAL = f"{_STAGING}/journal"

_HASH_LENGTH = 32
_DATA_FILE = re.compile(rf"[0-9a-f]{{{_HASH_LENGTH}}}\.[a-z]+")
_MANIFEST_START = re.compile(rb'\{\s*"format": \d+,\s*"checksum": "[0-9a-f]{%d}"' % _HASH_LENGTH)


def save(model: BaseEstimator, folder: str | os.PathLike[str], *, front_end: bool = True) -> None:
    """Write a fitted model, with all that it needs to predict offline.

    An earlier model in the folder is replaced only once the new one is whole. Other files
    there are left alone. Saves to one folder from several threads or processes take turns.

    Parameters
    ----------
    model : estimator
        One of iwax's estimators, scikit-learn's ``StandardScaler`` or ``LogisticRegression``, or
        a ``Pipeline`` or ``FrozenEstimator`` of them.
    folder : str or path-like
        It is made if need be.
    front_end : bool, default=True
        False leaves out an extractor's weights, which must be its checkpoint's. The folder is then
        small, and the model loads them from there at first need, so set the extractor's
        ``revision`` to a commit.

    Raises
    ------
    TypeError
        If the model holds any other class. Use ``joblib.dump`` for such a model.
    FileExistsError
        If the folder has an ``iwax.json`` that is not a model's.

    See Also
    --------
    load : Read it back.
    """
    folder = Path(folder).expanduser()
    if folder.is_file():
        raise NotADirectoryError(
            f"{folder} is a file, and a model is a folder. Choose another name."
        )
    check_is_fitted(model)
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder / _LOCK):
            _clean_up(folder)  # after a save that was killed
            try:
                _replace_model(model, folder, front_end)
            finally:
                _clean_up(folder)
    except BaseException:
        if is_new:
            with suppress(OSError):  # another save has filled it
                folder.rmdir()
        raise


def load(folder: str | os.PathLike[str]) -> Any:
    """Read a model that :func:`save` wrote. With its front-end, it needs no network.

    A model saved on a GPU opens on the CPU where there is none. The folder may be read-only.
    During a save, the result is the earlier model or the new one.

    Parameters
    ----------
    folder : str or path-like
        The model's folder.

    Returns
    -------
    model : estimator

    Raises
    ------
    ValueError
        If the model is damaged, is of a newer format, or names a class that iwax does not save.
    """
    folder = Path(folder).expanduser()
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} has no {MANIFEST}. Give a folder that iwax.save wrote.")
    try:
        with _opened(folder) as (manifest, files):
            return codec.decode(manifest, partial(_read_data_file, files))
    except UnsupportedModelError as error:
        raise ValueError(f"Cannot load {folder}. {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, FileNotFoundError) as error:
        raise ValueError(f"{folder} is damaged ({error}). Copy or save the model again.") from error


def _replace_model(model: BaseEstimator, folder: Path, front_end: bool) -> None:
    earlier_files, staging = _files_in_use(folder), folder / _STAGING
    staging.mkdir()
    encoded = codec.encode(model, partial(_write_data_file, staging), front_end=front_end)
    content = {"iwax": version("iwax"), "model": encoded}
    manifest = {"format": FORMAT, "checksum": _checksum(content), **content}

    new_files = _files_named_in(manifest)
    added_files = {name for name in new_files if not (folder / name).exists()}
    with writing_atomically(folder / _JOURNAL) as draft:
        draft.write_text("\n".join(earlier_files | added_files), "utf-8")
    for name in new_files:
        (staging / name).replace(folder / name)
    sync_folder(folder)
    with writing_atomically(folder / MANIFEST) as draft:
        draft.write_text(json.dumps(manifest, indent=1) + "\n", "utf-8")


def _clean_up(folder: Path) -> None:
    """Delete what the last save wrote or replaced, unless the present model uses it."""
    if (folder / _JOURNAL).exists():
        listed = set(_DATA_FILE.findall((folder / _JOURNAL).read_text("utf-8")))
        for name in listed - _files_in_use(folder):
            (folder / name).unlink(missing_ok=True)
    remove_drafts(folder / MANIFEST)
    if (folder / _STAGING).exists():
        shutil.rmtree(folder / _STAGING)


def _files_in_use(folder: Path) -> set[str]:
    """Return the data files of the folder's model. Raise if its manifest is someone else's file."""
    path = folder / MANIFEST
    if not path.exists():
        return set()
    text = path.read_bytes()
    with suppress(ValueError):
        manifest = json.loads(text)
        if isinstance(manifest, dict) and manifest.keys() >= {"format", "checksum", "model"}:
            return _files_named_in(manifest)
    if _MANIFEST_START.match(text):  # ours, but too damaged to say which files it had
        return set()
    raise FileExistsError(
        f"{path} is not a saved model, and saving would overwrite it. Move it, or choose another "
        "folder."
    )


def _files_named_in(manifest: dict[str, Json]) -> set[str]:
    return set(filter(_DATA_FILE.fullmatch, codec.file_names(manifest["model"])))


@contextmanager
def _opened(folder: Path) -> Iterator[tuple[dict[str, Json], dict[str, BinaryIO]]]:
    """Yield the manifest and its data files, which stay readable even if a save deletes them."""
    path = folder / MANIFEST
    while True:
        before = path.stat()
        manifest = _read_manifest(path)
        with ExitStack() as stack:
            try:
                files: dict[str, BinaryIO] = {
                    name: stack.enter_context((folder / name).open("rb"))
                    for name in _files_named_in(manifest)
                }
            except FileNotFoundError:
                after = path.stat()
                if (before.st_ino, before.st_mtime_ns) == (after.st_ino, after.st_mtime_ns):
                    raise
                continue  # a save has just replaced the model
            yield manifest, files
            return


def _read_manifest(path: Path) -> dict[str, Json]:
    manifest = json.loads(path.read_bytes())
    if manifest["format"] > FORMAT:
        raise UnsupportedModelError(
            f"It is of format {manifest['format']}, and this iwax reads up to {FORMAT}. "
            "Upgrade iwax."
        )
    if manifest["checksum"] != _checksum({key: manifest[key] for key in ("iwax", "model")}):
        raise ValueError(f"{MANIFEST} does not match its checksum")
    return manifest


def _write_data_file(staging: Path, suffix: str, write: Callable[[Path], object]) -> str:
    unnamed = staging / "data"
    with writing_atomically(unnamed) as draft:
        write(draft)
    with unnamed.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:_HASH_LENGTH]
    return unnamed.replace(staging / f"{digest}.{suffix}").name


def _read_data_file(files: dict[str, BinaryIO], name: str) -> bytes:
    files[name].seek(0)  # two parts of a model may share a file
    data = files[name].read()
    if _digest(data) != Path(name).stem:
        raise ValueError(f"{name} does not match its checksum")
    return data


def _checksum(content: dict[str, Json]) -> str:
    return _digest(json.dumps(content, sort_keys=True).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_HASH_LENGTH]
