"""Save a model as a folder of data, and load it without running any code from it."""

from iwax._migrations import FORMAT
from iwax.persistence.codec import register
from iwax.persistence.export import export_onnx
from iwax.persistence.folder import load, save
from iwax.persistence.pretrained import load_pretrained

__all__ = ["FORMAT", "export_onnx", "load", "load_pretrained", "register", "save"]
