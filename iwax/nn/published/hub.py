"""Find a model's files, in a folder or on the Hugging Face hub."""

import os
import re
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError


class Repository:
    """A local folder, or one revision of a hub repository whose files download at need."""

    def __init__(self, source: str | os.PathLike[str], revision: str | None = None) -> None:
        self.name, self.revision = os.fspath(source), revision
        self.folder = Path(source).expanduser()
        self.is_local = self.folder.is_dir()
        could_be_on_hub = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source)
        if not self.is_local and (not could_be_on_hub or self.folder.exists()):
            raise FileNotFoundError(
                f"{source} is not a folder. Give one, or a model's name on the Hugging Face hub."
            )

    def find(self, *names: str) -> Path | None:
        """Return the first of these files that the repository has, or None."""
        unreachable = None
        for name in names:
            try:
                if file := self._fetch(name):
                    return file
            except LocalEntryNotFoundError as error:  # a later one may be in the cache
                unreachable = error
        if unreachable:
            raise ConnectionError(
                f"The Hugging Face hub cannot be reached, or does not give out the files of "
                f"{self.name}, and no copy is cached. Check the name, the connection and "
                "HF_HUB_OFFLINE, or download the model elsewhere and give its folder."
            ) from unreachable
        return None

    def require(self, *names: str) -> Path:
        """Return the first of these files that the repository has."""
        if file := self.find(*names):
            return file
        raise FileNotFoundError(f"{self.name} has no {' or '.join(names)}. Give a model that has.")

    def _fetch(self, name: str) -> Path | None:
        if self.is_local:
            return self.folder / name if (self.folder / name).is_file() else None
        try:
            file = Path(huggingface_hub.hf_hub_download(self.name, name, revision=self.revision))
        except LocalEntryNotFoundError:
            # The cache also remembers which files the hub said it does not have.
            if huggingface_hub.try_to_load_from_cache(self.name, name, revision=self.revision):
                return None
            raise
        except EntryNotFoundError:
            return None
        except HfHubHTTPError as error:
            wanted = self.name + (f" at revision {self.revision!r}" if self.revision else "")
            raise OSError(
                f"{wanted} is not a folder, and the Hugging Face hub refuses it (HTTP "
                f"{error.response.status_code}). Check the name, or log in if it is private."
            ) from error
        # Later files then come from the same commit, and cached ones need no request.
        self.revision = file.parts[-1 - len(Path(name).parts)]
        return file
