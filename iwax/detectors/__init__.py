"""End-to-end detectors: audio in, a decision out."""

from iwax.detectors.aasist import AASISTDetector
from iwax.detectors.published import PublishedDetector
from iwax.detectors.spectrogram import SpectrogramDetector

__all__ = ["AASISTDetector", "PublishedDetector", "SpectrogramDetector"]
