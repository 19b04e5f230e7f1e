"""How any embedder reads clips, and the two that hold no network of ours."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from iwax._utils import progress, read_ahead
from iwax.audio import SAMPLE_RATE, as_audio
from iwax.nn.devices import evaluating, true_float32
from iwax.nn.weights import device_of

MIN_SAMPLES = 1680  # nine frames of the filter bank, which leave a ResNet two to pool
_MAX_SAMPLES = 30 * SAMPLE_RATE


def embed_clips(X: Any, embed: Callable[[np.ndarray], Any]) -> np.ndarray:
    """Embed whole clips one at a time, since padding would change them.

    A long clip is cut into equal pieces whose embeddings are averaged, which keeps memory flat.
    """
    audio, embeddings = as_audio(X), []
    waveforms = progress(read_ahead(audio.waveforms()), "Embedding", total=len(audio), unit="clip")
    for row, waveform in enumerate(waveforms):
        if len(waveform) < MIN_SAMPLES:
            raise ValueError(
                f"{audio.name(row)} is too short to embed, at {len(waveform) / SAMPLE_RATE:g} s. "
                f"Give at least {MIN_SAMPLES / SAMPLE_RATE:g} s, and better several seconds."
            )
        pieces = np.array_split(waveform, math.ceil(len(waveform) / _MAX_SAMPLES))
        with torch.no_grad():
            vectors = [torch.as_tensor(embed(audio.apply_filters(p.copy()))) for p in pieces]
        embedding = torch.stack(vectors).float().mean(0).cpu().numpy().squeeze()
        if embedding.ndim != 1 or not np.isfinite(embedding).all() or not embedding.any():
            raise ValueError(
                f"The embedding of {audio.name(row)} must be one finite vector that is not all "
                f"zero. It has shape {embedding.shape}. Check the clip and the embedder."
            )
        embeddings.append(embedding)
    return np.stack(embeddings)


def call_module(module: torch.nn.Module, waveform: np.ndarray) -> torch.Tensor:
    """Run a module on a batch of one clip, on the module's device."""
    device = device_of(module)
    with true_float32(device):
        return module(torch.from_numpy(waveform)[None].to(device))


class _Stateless(TransformerMixin, BaseEstimator):
    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Return the embedder, which has nothing to learn."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class CustomEmbedder(_Stateless):
    """Your own module or function as a speaker embedder.

    :class:`SpeakerVerifier` wraps a bare one for you. :func:`iwax.save` stores no code, so
    save a model that holds one with ``joblib.dump``.

    Parameters
    ----------
    embed : torch.nn.Module or callable
        A module gets a tensor of shape (1, n_samples) on its device, in eval mode. A function
        gets an array of shape (n_samples,). Audio is float32 at 16 kHz. Both return one vector.

    Examples
    --------
    >>> embedder = CustomEmbedder(lambda waveform: np.abs(np.fft.rfft(waveform, 64)))
    >>> embedder.transform([np.ones(16_000), np.ones(8_000)]).shape
    (2, 33)
    """

    def __init__(self, embed: Callable[..., Any]) -> None:
        self.embed = embed

    def transform(self, X: Any) -> np.ndarray:
        """Return the embeddings of audio of n_clips, of shape (n_clips, n_dimensions)."""
        embed = self.embed
        if not isinstance(embed, torch.nn.Module):
            return embed_clips(X, embed)
        with evaluating(embed):
            return embed_clips(X, lambda waveform: call_module(embed, waveform))


class PrecomputedEmbedder(_Stateless):
    """Embeddings that were made elsewhere, looked up by name. No audio is read.

    Parameters
    ----------
    names : array-like of shape (n_clips,)
        What trials and enrolments call each clip: its path, or any id.
    embeddings : array-like of shape (n_clips, n_dimensions)
        Their embeddings.

    Examples
    --------
    >>> PrecomputedEmbedder(["a", "b"], [[1, 0], [0, 2]]).transform(["b"])
    array([[0., 2.]], dtype=float32)
    """

    def __init__(self, names: Iterable[Any], embeddings: ArrayLike) -> None:
        self.names = names
        self.embeddings = embeddings

    def transform(self, X: Any) -> np.ndarray:
        """Return the embeddings of n_clips names, of shape (n_clips, n_dimensions)."""
        index, table = pd.Index([*map(str, self.names)]), np.asarray(self.embeddings, np.float32)
        if table.ndim != 2 or len(table) != len(index) or not index.is_unique:
            raise ValueError(
                f"embeddings must have one row for each of {len(index):,} distinct names, got "
                f"shape {table.shape} and {index.nunique():,} distinct names."
            )
        asked = [*map(str, X)]
        rows = index.get_indexer(asked)
        found = table[rows]
        if (bad := (rows < 0) | ~np.isfinite(found).all(1) | ~found.any(1)).any():
            raise ValueError(
                f"{bad.sum():,} clips have no embedding, or one of zeros or NaN, such as "
                f"{asked[bad.argmax()]!r:.200}. Add them, under the names that the trials use."
            )
        return found
