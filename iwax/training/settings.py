"""How to train. A setting left as None follows the published recipe."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from iwax._utils import check_count, check_option
from iwax.audio.alteration import Augment, list_augmenters
from iwax.nn.aasist import ENCODERS

_RECIPE_FIELDS = ("epochs", "batch_size", "learning_rate", "final_rate_ratio", "weight_decay")
_RECIPES = {
    "aasist": (100, 24, 1e-4, 0.05, 1e-4),
    "spectrogram": (100, 50, 1e-3, 1.0, 0.0),
    "speaker": (150, 128, 1e-3, 0.001, 1e-4),
    "top_layers": (15, 32, 5e-6, 0.1, 1e-4),
    "lora": (15, 32, 1e-4, 0.1, 1e-4),
    "wavelet_prompts": (15, 64, 1e-4, 0.0, 5e-4),
}


@dataclass(repr=False, eq=False, kw_only=True)
class Training(BaseEstimator):
    """Settings of the training loop: Adam, a cosine schedule and weighted cross-entropy.

    The epoch of least validation EER is kept, with the validation loss breaking ties.

    Parameters
    ----------
    epochs, batch_size, learning_rate, weight_decay : default=None
        None follows the recipe. ``batch_size`` counts the clips of one update, over all
        processes and accumulation steps. The weight decay is coupled.
    final_rate_ratio : float, default=None
        Where the cosine ends, as a share of ``learning_rate``.
    class_weight : "balanced", None or dict, default="balanced"
        Weights of the loss, by label. On ASVspoof 2019 LA, "balanced" gives the papers' 9 to 1.
    augment : "auto", None, callable or list of callables, default="auto"
        Each is called as ``augment(waveform, rng)`` on a training clip, and returns a waveform.
        Draw only from ``rng`` to keep runs repeatable. "auto" passes half of each epoch's clips
        through :func:`~iwax.audio.default_augmenters`. None is the published recipes.
    validation_fraction : float, default=0.2
        The share of clips set aside to choose the epoch, when ``fit`` gets no ``X_val``.
    accumulation_steps : int, default=1
        Forward passes for each update. More take less memory.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        "bfloat16" is mixed precision, which "auto" uses on a GPU that has it.
    checkpoint_dir : str or path-like, default=None
        Where to save each finished epoch. The same run resumes from there. Other runs, such as
        other folds or settings, get files of their own.
    random_state : int, default=0
        Seeds the split, the new weights, the order, crops, augmentation and dropout.
    """

    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    final_rate_ratio: float | None = None
    weight_decay: float | None = None
    class_weight: str | dict[Any, float] | None = "balanced"
    augment: Augment = "auto"
    validation_fraction: float = 0.2
    accumulation_steps: int = 1
    precision: str = "auto"
    checkpoint_dir: str | os.PathLike[str] | None = None
    random_state: int = 0

    def resolved(self, recipe: str = "aasist") -> Self:
        """Return a checked copy, with the recipe's value in place of each None."""
        values = self._recipe(recipe).items()
        settings = replace(self, **{name: v for name, v in values if getattr(self, name) is None})
        for name in ("epochs", "batch_size", "accumulation_steps"):
            check_count(name, getattr(settings, name))
        check_count("random_state", self.random_state, minimum=0)
        check_option("precision", self.precision, ["auto", "float32", "bfloat16"])
        for name in ("learning_rate", "final_rate_ratio", "weight_decay", "validation_fraction"):
            value = getattr(settings, name)
            if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise ValueError(f"{name} must be a number of at least 0, got {value!r}.")
        if not 0 < self.validation_fraction <= 0.5:
            raise ValueError(
                f"validation_fraction must be in (0, 0.5], got {self.validation_fraction}."
            )
        list_augmenters(self.augment)
        return settings

    def _recipe(self, name: str) -> dict[str, Any]:
        return dict(zip(_RECIPE_FIELDS, _RECIPES[name], strict=True))


@dataclass(repr=False, eq=False)
class FineTune(Training):
    """How to fine-tune a front-end, together with an AASIST back-end.

    It sets training only: the checkpoint and the number of layers stay the extractor's. It also
    takes every setting of :class:`Training`, such as ``epochs`` and ``learning_rate``.

    Parameters
    ----------
    method : {"top_layers", "lora", "wavelet_prompts"}, default="top_layers"
        What learns: the last layers, as in the iWAX paper; low-rank updates of the query and
        value projections, which needs PEFT; or tokens that join each layer's input.
    encoder : {"iwax", "projected"}, default=None
        How the back-end reads the frames. By default "projected" for wavelet prompts, and else
        "iwax". "projected" is far cheaper.
    backend_learning_rate : float, default=None
        A rate for the back-end, which starts from random weights. By default ``learning_rate``.
    n_trained_layers : int, default=3
        For "top_layers". An extractor with fewer trains all it has.
    lora_rank : int, default=8
        For "lora". The updates are scaled by 2 and merged into the weights after training.
    n_plain_prompts, n_wavelet_prompts : int, default=6 and 4
        For "wavelet_prompts": tokens in each layer. The second is even.
    gradient_checkpointing : bool, default=False
        Recompute the transformer's activations in the backward pass, to save memory.

    Examples
    --------
    >>> FineTune().resolved().learning_rate, FineTune("wavelet_prompts").resolved().batch_size
    (5e-06, 64)
    """

    method: str = "top_layers"
    _: KW_ONLY
    encoder: str | None = None
    backend_learning_rate: float | None = None
    n_trained_layers: int = 3
    lora_rank: int = 8
    n_plain_prompts: int = 6
    n_wavelet_prompts: int = 4
    gradient_checkpointing: bool = False

    def resolved(self, recipe: str = "") -> Self:
        """Return a checked copy, with the recipe of ``method`` (not ``recipe``) for each None."""
        check_option("method", self.method, ["top_layers", "lora", "wavelet_prompts"])
        check_option("encoder", self.encoder, [None, *ENCODERS])
        for name in ("n_trained_layers", "lora_rank"):
            check_count(name, getattr(self, name))
        for name in ("n_plain_prompts", "n_wavelet_prompts"):
            check_count(name, getattr(self, name), minimum=0)
        if self.n_wavelet_prompts % 2:
            raise ValueError(f"n_wavelet_prompts must be even, got {self.n_wavelet_prompts}.")
        return super().resolved(self.method)

    def _recipe(self, name: str) -> dict[str, Any]:
        encoder = "projected" if self.method == "wavelet_prompts" else "iwax"
        return super()._recipe(name) | {"encoder": encoder}


def resolve_plain(training: Training | None, recipe: str, **overrides: Any) -> Any:
    """Return the settings of a network without a front-end. An override of None is left out."""
    if type(training) not in (Training, type(None)):
        raise TypeError(f"training must be a Training(...) or None, got {training!r}.")
    given = {name: value for name, value in overrides.items() if value is not None}
    return replace(training or Training(), **given).resolved(recipe)
