"""Write files so that a reader, a crash or a second writer never meets half of one."""

import errno
import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_LOCKS_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}


@contextmanager
def writing_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft to write, which replaces ``path`` in one step if the block succeeds.

    The draft has the same name as ``path``, for writers that go by the extension. The result is
    flushed to the disk, and has the permissions that the umask gives a new file.
    """
    path = Path(path).expanduser()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: make the folder {path.parent} first.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot write {path}, which is a folder. Give a file's name.")
    draft = path.parent / (_draft_prefix(path) + secrets.token_hex(8)) / path.name
    draft.parent.mkdir()
    try:
        draft.touch()
        usual_mode = draft.stat().st_mode
        yield draft
        if draft.stat().st_mode != usual_mode:  # safetensors lets only the owner read its files
            draft.chmod(usual_mode)
        with draft.open("r+b") as stream:
            os.fsync(stream.fileno())
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


def remove_drafts(path: Path) -> None:
    """Delete what killed writers of ``path`` left. No other writer may be at work on it."""
    for folder in path.parent.glob(glob.escape(_draft_prefix(path)) + "[0-9a-f]" * 16):
        shutil.rmtree(folder, ignore_errors=True)


def _draft_prefix(path: Path) -> str:
    return f".{path.name[:50]}.draft-"  # the whole name may leave no room for more


def sync_folder(folder: Path) -> None:
    """Flush a folder's list of files to the disk."""
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep out other threads and processes, by a lock file that is deleted afterwards.

    The system frees the lock if its holder dies. A file system without locks keeps nobody out.
    """
    if sys.platform == "win32":
        from filelock import FileLock  # elsewhere it leaves its file behind

        with FileLock(path):
            yield
        return

    import fcntl

    while True:
        with path.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _LOCKS_UNSUPPORTED:
                    raise
            if not _is_still_at(path, file.fileno()):
                continue  # the last holder deleted this file, so its lock means nothing
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
                with suppress(OSError):  # closing is not enough if a forked child shares the file
                    fcntl.flock(file, fcntl.LOCK_UN)
            return


def _is_still_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
        return False
