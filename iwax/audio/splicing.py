"""Windows that are spoofed only in part, made from clips that are labelled as a whole."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from iwax.audio.alteration import Augmenter
from iwax.audio.conditions import TrimSilence
from iwax.audio.view import Audio
from iwax.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES

_CLIPS_AT_ONCE = 128
_MAX_CLIP_SAMPLES = 2 * WINDOW_SAMPLES
_SHARE_ALTERED, _SHARE_TRIMMED = 0.2, 0.5
_SHARE_OF_SPOOFED_HOSTS = 0.15
_N_PASSAGES, _SHARE_SPOOFED = (1, 5), 0.6
_PASSAGE_SECONDS = 0.2, 1.5
_MAX_FADE_SAMPLES = 320
_GAIN_DB = 3
_TRIM = TrimSilence(25)


class Splice(NamedTuple):
    """A window, and which of its samples come from spoofs. Both have shape (64600,)."""

    samples: np.ndarray
    is_spoof: np.ndarray


def make_splices(
    audio: Audio,
    is_spoof: np.ndarray,
    groups: np.ndarray,
    augment: Sequence[Augmenter],
    rng: np.random.Generator,
) -> Iterator[Splice]:
    """Yield a window for each clip: a host with passages of other clips in it.

    Passages are of both classes, so that a seam is no evidence, and come from the host's own group
    where they can. Few hosts are spoofs: with many, a head learns to judge a frame by its
    surroundings, and with none, to look for the odd one out. ``groups`` are whole numbers.
    """
    order = np.lexsort([rng.random(len(audio)), groups])
    classes = [order[~is_spoof[order]], order[is_spoof[order]]]
    n_batches = math.ceil(len(audio) / _CLIPS_AT_ONCE)
    # A rare class is repeated, so that every batch has some of it.
    shares = [np.array_split(np.resize(c, max(len(c), n_batches)), n_batches) for c in classes]
    for rows in map(np.concatenate, zip(*shares, strict=True)):
        seed = int(rng.integers(2**31))
        plain, altered = (
            list(audio[rows].altered(steps, seed=seed, max_samples=_MAX_CLIP_SAMPLES).waveforms())
            for steps in ([], augment)
        )
        genuine, spoofed = (rng.permutation(np.flatnonzero(is_spoof[rows] == k)) for k in (0, 1))
        n_spoofed = round(_SHARE_OF_SPOOFED_HOSTS * len(rows))
        for host in [*np.resize(genuine, len(rows) - n_spoofed), *np.resize(spoofed, n_spoofed)]:
            clips = altered if rng.random() < _SHARE_ALTERED else plain
            donors = _choose_donors(host, is_spoof[rows], groups[rows], rng)
            passages = [(clips[donor], is_spoof[rows[donor]]) for donor in donors]
            yield _splice(clips[host], is_spoof[rows[host]], passages, rng)


def _choose_donors(
    host: int, is_spoof: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> Iterator[int]:
    for kind in rng.random(rng.integers(*_N_PASSAGES, endpoint=True)) < _SHARE_SPOOFED:
        is_related = (is_spoof == kind) & (groups == groups[host])
        yield rng.choice(np.flatnonzero(is_related if is_related.any() else is_spoof == kind))


def _splice(
    host: np.ndarray,
    host_is_spoof: bool,
    passages: list[tuple[np.ndarray, bool]],
    rng: np.random.Generator,
) -> Splice:
    speech = _TRIM(host, rng)
    host = speech if rng.random() < _SHARE_TRIMMED else host
    samples = np.resize(np.roll(host, rng.integers(len(host))), WINDOW_SAMPLES)
    is_spoof = np.full(WINDOW_SAMPLES, host_is_spoof)
    for donor, donor_is_spoof in passages:
        donor = _TRIM(donor, rng)
        seconds = np.exp(rng.uniform(*np.log(_PASSAGE_SECONDS)))
        length = min(len(donor), round(seconds * SAMPLE_RATE))
        source, target = (_draw_slice(len(whole), length, rng) for whole in (donor, samples))
        gain = speech.std() / (donor.std() or 1) * 10 ** (rng.uniform(-_GAIN_DB, _GAIN_DB) / 20)
        ramp = np.arange(1, length + 1) / rng.integers(1, _MAX_FADE_SAMPLES)
        fade = np.minimum(ramp, ramp[::-1]).clip(max=1)
        samples[target] += fade * (gain * donor[source] - samples[target])
        is_spoof[target] = donor_is_spoof
    return Splice(samples, is_spoof)


def _draw_slice(n_samples: int, length: int, rng: np.random.Generator) -> slice:
    start = rng.integers(n_samples - length + 1)
    return slice(start, start + length)
