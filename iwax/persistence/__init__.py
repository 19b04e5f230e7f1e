"""Save a model as a folder of data, and load it without running any code from it."""

from iwax._migrations import FORMAT
from iwax.persistence.codec import register
from iwax.persistence.folder import load, save

__all__ = ["FORMAT", "load", "register", "save"]
