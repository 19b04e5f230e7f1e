"""The wav2vec 2.0 front-end, and the lazy view of its frames."""

from iwax.extractor.estimator import W2V2Extractor
from iwax.extractor.features import FrameFeatures

__all__ = ["FrameFeatures", "W2V2Extractor"]
