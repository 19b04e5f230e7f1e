"""Read a file once before the network does, for its faults, its channels and its speech."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, tee
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import fft

from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES, speech_seconds
from iwax.audio.clips import Clip
from iwax.audio.speech import MIN_SPEECH_SECONDS
from iwax.audio.waveform import Block, join, regroup, stream_blocks

_MAX_HELD_BLOCKS = 8  # about 32 s. A longer file is read again for the network.
_FRAME_SAMPLES = 1024
_SPEECH_BINS, _BINS_IN_BAND = slice(16, 216), 2  # 250 to 3,400 Hz
_SAME_SPEECH = 0.5  # the least correlation of two channels' spectrograms


class Track(NamedTuple):
    """What gets a row: one channel of a file, or the mix of all."""

    channel: int | None
    n_samples: int
    speech: np.ndarray
    """The seconds of speech in each block of 64,600 samples."""
    energy: np.ndarray
    """The sum of the squared samples in each block."""
    waveform: np.ndarray | None
    """All of it at 16 kHz, if it is short and holds speech."""

    def total(self, by_block: np.ndarray, stretches: np.ndarray) -> np.ndarray:
        """Estimate how much of a sum falls in each stretch, given as (start, end) in seconds."""
        edges = np.fmin(np.arange(len(by_block) + 1) * WINDOW_SAMPLES, self.n_samples)
        running = np.interp(stretches, edges / SAMPLE_RATE, np.append(0, by_block.cumsum()))
        return running[:, 1] - running[:, 0]


class Survey(NamedTuple):
    """A file's tracks, or else what is wrong with it."""

    sha256: str
    tracks: list[Track]
    problem: str = ""


def as_clip(path: str) -> Clip:
    """Return a file under a name that keeps its path out of the messages about it."""
    return Clip("The file", os.fspath(Path(path).absolute()))


def survey(clip: Clip) -> Survey:
    """Read a file to its end, holding little of it. Nothing that is in it can raise."""
    sha256 = ""
    try:
        sha256 = clip.digest().hex()
        blocks = clip.blocks()
        first = next(blocks, None)
        if first is None or len(first[1]) == 1:
            return Survey(sha256, _read(clip, chain([first] if first else [], blocks), [None])[0])
        return Survey(sha256, _read_channels(clip, chain([first], blocks), len(first[1])))
    except Exception as error:  # a decoder may raise anything
        return Survey(sha256, [], _describe(error, clip.source))


def _describe(error: Exception, path: str) -> str:
    if os.path.isdir(path):  # noqa: PTH112 - a Path raises for what it may not look at
        return "This folder cannot be listed. Check its permissions."
    if isinstance(error, FileNotFoundError):
        return "There is no such file, or it is not a regular one. Check the name."
    if isinstance(error, OSError) and error.strerror:
        return f"The file cannot be read: {error.strerror}."
    if isinstance(error, ValueError):
        return str(error)
    return f"The file cannot be decoded ({error!r}). Convert it to FLAC."


def _read_channels(clip: Clip, blocks: Iterable[Block], n_channels: int) -> list[Track]:
    """Return a track for each different speech, or the mix if the channels all say the same."""
    try:
        (*channels, mix), correlations = _read(clip, blocks, [*range(n_channels), None])
    except ValueError:  # a joined file may go on with fewer channels. A damaged one raises again.
        return _read(clip, clip.blocks(), [None])[0]
    speaking = [number for number, track in enumerate(channels) if track.speech.any()]
    kept: list[int] = []
    for number in sorted(speaking, key=lambda number: -channels[number].energy.sum()):
        if (correlations[number, kept] < _SAME_SPEECH).all():
            kept.append(number)
    if not kept or (correlations[kept[0], :n_channels] >= _SAME_SPEECH).all():
        return [mix]
    return [channels[number] for number in sorted(kept)]


def _read(
    clip: Clip, blocks: Iterable[Block], channels: list[int | None]
) -> tuple[list[Track], np.ndarray]:
    """Return these channels as tracks, and how their spectrograms correlate during speech."""
    speech, energy, held, n_samples = [], [], [], 0
    similarity = _ChannelSimilarity(len(channels))
    for samples in _side_by_side(clip, blocks, channels):
        seconds = speech_seconds(samples)
        speech.append(np.where(seconds >= MIN_SPEECH_SECONDS, seconds, 0))  # less is a false alarm
        energy.append(np.square(samples, dtype=float).sum(axis=1))
        n_samples += samples.shape[1]
        if len(speech) <= _MAX_HELD_BLOCKS:
            held.append(samples)
        if len(channels) > 1 and speech[-1].any():
            similarity.add(samples)
    tracks = []
    for row, channel in enumerate(channels):
        own_speech, own_energy = np.array(speech)[:, row], np.array(energy)[:, row]
        is_held = len(held) == len(speech) and own_speech.any()
        waveform = join([samples[row] for samples in held]) if is_held else None
        tracks.append(Track(channel, n_samples, own_speech, own_energy, waveform))
    return tracks, similarity.correlations()


def _side_by_side(
    clip: Clip, blocks: Iterable[Block], channels: list[int | None]
) -> Iterator[np.ndarray]:
    """Yield arrays of shape (len(channels), at most 64600) from one decoding."""
    streams = [
        regroup(stream_blocks(clip.name, own_blocks, channel), WINDOW_SAMPLES)
        for channel, own_blocks in zip(channels, tee(blocks, len(channels)), strict=True)
    ]
    return map(np.stack, zip(*streams, strict=True))


class _ChannelSimilarity:
    """The correlations between channels' spectrograms, gathered block by block.

    Unlike those of their samples, they stay high under a delay, a room or another microphone.
    """

    def __init__(self, n_channels: int) -> None:
        self.n_frames = 0
        self.sums = np.zeros((n_channels, 1))
        self.products = np.zeros((n_channels, n_channels))

    def add(self, samples: np.ndarray) -> None:
        n_frames = samples.shape[1] // _FRAME_SAMPLES
        frames = samples[:, : n_frames * _FRAME_SAMPLES].reshape(len(samples), n_frames, -1)
        spectra = np.abs(fft.rfft(frames * np.hanning(_FRAME_SAMPLES)))[..., _SPEECH_BINS]
        bands = spectra.reshape(len(samples), n_frames, -1, _BINS_IN_BAND).sum(axis=3)
        self.n_frames += n_frames
        self.sums = self.sums + bands.sum(axis=1)
        self.products += np.einsum("itb,jtb->ij", bands, bands)

    def correlations(self) -> np.ndarray:
        covariances = self.products - self.sums @ self.sums.T / max(1, self.n_frames)
        norms = np.sqrt(np.abs(covariances.diagonal()))
        return covariances / np.fmax(np.outer(norms, norms), np.finfo(float).tiny)
