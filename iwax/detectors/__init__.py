"""End-to-end detectors: audio in, a decision out."""

from iwax.detectors.aasist import AASISTDetector
from iwax.detectors.spectrogram import SpectrogramDetector

__all__ = ["AASISTDetector", "SpectrogramDetector"]
