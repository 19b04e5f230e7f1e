"""Which files a job covers, and where it may write."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from iwax.datasets.layouts import has_audio_suffix

File = str | os.PathLike[str]

# Control characters, the marks that reorder text, and the stand-ins for bytes that are not UTF-8.
_UNSHOWABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def list_files(sources: File | Iterable[File]) -> list[str]:
    """Return each file once: those that are named, and all that lie under the folders.

    A missing file and a folder that cannot be listed stay in the list, to be reported in turn.
    """
    is_listed = isinstance(sources, Iterable) and not isinstance(sources, str | bytes)
    names = [*map(_as_name, sources if is_listed else [sources])]  # type: ignore[arg-type]
    if names and not any(map(os.path.lexists, names)):
        raise FileNotFoundError(f"There is no file or folder {names[0]!r}. Check the name.")
    files: dict[str, str] = {}
    visited: set[str] = set()
    for name in names:
        for file in _walk(name, visited):
            files.setdefault(os.path.abspath(file), file)  # noqa: PTH100 - it keeps links as they are
    return list(files.values())


def check_output(file: File) -> None:
    """Raise now what writing this file would raise after the long work, and spare recordings."""
    path = Path(file).expanduser()
    if has_audio_suffix(path.name):  # as in "--csv *.wav"
        raise ValueError(f"{path} is named like a recording. Give the output another name.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}, which is a folder. Give a file's name.")
    if path.exists() and not path.is_file():  # such as /dev/null, which a rename would replace
        raise ValueError(f"Cannot write {path}, which is not a regular file. Give another name.")
    check_writable(path.parent, path)


def check_writable(folder: Path, output: Path) -> None:
    """Raise unless files can be made in this folder, which ``output`` needs."""
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(
            f"Cannot write {output} ({error.strerror}: {folder}). Choose another folder."
        ) from None


def showable(text: str) -> str:
    r"""Spell out what a terminal, a page or UTF-8 would not keep as text, as in ``\xff``."""
    return _UNSHOWABLE.sub(lambda match: _spell(ord(match[0])), text)


def _spell(code: int) -> str:
    is_byte = code <= 0xFF or 0xDC80 <= code <= 0xDCFF
    return f"\\x{code & 0xFF:02x}" if is_byte else f"\\u{code:04x}"


def _as_name(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"sources must be paths of files or folders, got a {type(source).__name__}. For a "
            "corpus, pass corpus.paths. For waveforms, use the model's decision_function."
        )
    return os.path.expanduser(os.fsdecode(source))  # noqa: PTH111 - a Path would respell it


def _walk(name: str, visited: set[str]) -> Iterator[str]:
    try:
        with os.scandir(name) as entries:
            children = sorted(entry.path for entry in entries)
    except (OSError, ValueError):
        yield name
        return
    if (folder := os.path.realpath(name)) not in visited:  # a link may lead back up
        visited.add(folder)
        for child in children:
            yield from _walk(child, visited)
