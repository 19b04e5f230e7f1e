"""What runs one front-end: its inference copies, and the check that they are up to date."""

import hashlib
from typing import NamedTuple

from iwax.inference.cores import map_on_cores
from iwax.inference.engine import Engine, EngineSettings
from iwax.nn.frontend import FrontEnd
from iwax.nn.structure import describe_structure
from iwax.nn.weights import Watcher, digest


class Version(NamedTuple):
    """Tells one state of a front-end from another, and stays the same in a copy of it."""

    weights: bytes
    structure: bytes


class Runner:
    """Keeps an engine for as long as a front-end and the settings stay as they are."""

    def __init__(self, front_end: FrontEnd) -> None:
        self.front_end = front_end
        self._watcher, self._n_edits = Watcher(map_on_cores), 0
        self._engine: tuple[object, Engine] | None = None
        self._digest: str | None = None
        self.is_edited = False
        """Whether the present engine runs other modules than the architecture's own."""

    def version(self) -> Version:
        """Look at the front-end, which the user may have trained or edited since the last call."""
        network = self.front_end.network
        weights, self._n_edits = self._watcher.inspect(network)
        return Version(weights, hashlib.sha256(repr(describe_structure(network)).encode()).digest())

    def engine(self, version: Version, settings: EngineSettings) -> Engine:
        """Return the engine of the version that was last seen."""
        key = version, self._n_edits, settings
        if self._engine is None or self._engine[0] != key:
            self.is_edited = bool(self.front_end.edits())
            # A user's hook may keep state, or count on the order of the windows.
            settings = settings._replace(is_thread_safe=not self.is_edited)
            self._engine = key, Engine(self.front_end.for_inference, settings)
            self._digest = None
        return self._engine[1]

    def weights_digest(self) -> str:
        """Return the SHA-256 of the weights that the present engine runs."""
        self._digest = self._digest or digest(self.front_end.network)
        return self._digest
