"""Spoofing-aware speaker verification: accept only the claimed speaker's genuine voice."""

from iwax.sasv.cascade import SASVCascade
from iwax.sasv.embedders import CustomEmbedder, PrecomputedEmbedder
from iwax.sasv.gate import SASVGate
from iwax.sasv.networks import ResNetEmbedder, WavLMEmbedder
from iwax.sasv.verifier import SpeakerVerifier

__all__ = [
    "CustomEmbedder",
    "PrecomputedEmbedder",
    "ResNetEmbedder",
    "SASVCascade",
    "SASVGate",
    "SpeakerVerifier",
    "WavLMEmbedder",
]
