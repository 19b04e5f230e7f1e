"""The one training loop, and its settings."""

from iwax.training.settings import FineTune, Training

__all__ = ["FineTune", "Training"]
