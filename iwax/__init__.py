"""Detect spoofed speech and show why: when in the clip, and in which frequency band."""

import lazy_loader

# The public names are listed in __init__.pyi. Each loads at first use, so torch does not load here.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
