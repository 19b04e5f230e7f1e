"""The wav2vec 2.0 extractor, the lazy view of its frames, and read-outs of them."""

from iwax.extractor.estimator import W2V2Extractor
from iwax.extractor.features import FrameFeatures
from iwax.extractor.readout import Pooling, Readout

__all__ = ["FrameFeatures", "Pooling", "Readout", "W2V2Extractor"]
