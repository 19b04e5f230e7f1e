"""Audio in: decoding, the lazy view that every estimator reads, filters and augmentation."""

import lazy_loader

# Lazy, so that a decoding worker loads neither torch nor scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
