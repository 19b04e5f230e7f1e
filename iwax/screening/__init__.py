"""Verdicts and reports for files."""

import lazy_loader

# Lazy, so that a worker that surveys files loads neither torch nor scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
