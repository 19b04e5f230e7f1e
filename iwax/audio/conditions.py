"""Seeded recording conditions that need no files: silence, noise, rooms, codecs, the telephone.

Each is a callable from ``(waveform, rng)`` to a float32 waveform at 16 kHz. A setting is a range
to draw from, for training, or one value, for a test condition. Decoding workers import this
module, so it stays clear of torch, scikit-learn and SciPy.
"""

import io
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import av
import numpy as np
import soxr

from iwax._utils import check_option
from iwax.audio.waveform import SAMPLE_RATE, join, stream_blocks

Setting = float | tuple[float, float]

_FRAME_SAMPLES = 160  # 10 ms
_LOWEST_NOISE_HZ = 50
_TELEPHONE_RATE = 8_000
_MU = 255
# The encoder, its quickest options, and a container. Ogg and MP4 record the encoder's delay.
_CODECS = {
    "mp3": ("libmp3lame", {"compression_level": "7"}, "mp3"),
    "opus": ("libopus", {"compression_level": "2"}, "ogg"),
    "aac": ("aac", {"aac_coder": "fast"}, "mp4"),
}
_CODEC_TAIL_SAMPLES = 2_048  # of padding, so that a codec's delay cuts nothing off
# LAME's and the decoder's. FFmpeg 9.1 records too little, so the MP3 file is written without it.
_MP3_DELAY_SAMPLES = 576 + 529


@dataclass(frozen=True)
class Condition(ABC):
    """A change made to a share of the clips. A silent clip is returned as it is."""

    probability: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        if not (isinstance(self.probability, Real) and 0 <= float(self.probability) <= 1):
            raise ValueError(f"probability must be from 0 to 1, got {self.probability!r}.")

    def __call__(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a waveform of shape (n_samples,), altered or as it is."""
        if rng.random() >= self.probability or not waveform.any():
            return waveform
        return self._alter(waveform, rng).astype(np.float32)

    @abstractmethod
    def _alter(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...


@dataclass(frozen=True)
class TrimSilence(Condition):
    """Cut the silence before the first sound and after the last.

    Parameters
    ----------
    top_db : float or (low, high), default=(20, 40)
        A 10 ms frame is silent if it is this many decibels below the loudest one.
    probability : float, default=1.0
        The share of clips that are trimmed.

    Examples
    --------
    >>> clip = np.pad(np.ones(1600, np.float32), 8000)
    >>> TrimSilence(30)(clip, np.random.default_rng(0)).shape
    (1600,)
    """

    top_db: Setting = (20, 40)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_setting("top_db", self.top_db, 0, 200)

    def _alter(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return waveform[_find_sound(waveform, _draw(self.top_db, rng))]


@dataclass(frozen=True)
class PadSilence(Condition):
    """Add digital silence before and after a clip.

    Parameters
    ----------
    seconds : float or (low, high), default=(0, 1)
        The length of the silence, drawn anew for each end.
    probability : float, default=1.0
        The share of clips that are padded.
    """

    seconds: Setting = (0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_setting("seconds", self.seconds, 0, 60)

    def _alter(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        before, after = (round(_draw(self.seconds, rng) * SAMPLE_RATE) for _ in range(2))
        return np.pad(waveform, (before, after))


@dataclass(frozen=True)
class ColoredNoise(Condition):
    """Add Gaussian noise whose power falls with frequency ``f`` as ``1 / f ** exponent``.

    Parameters
    ----------
    snr_db : float or (low, high), default=(10, 40)
        The signal-to-noise ratio over the whole clip.
    exponent : float or (low, high), default=(0, 2)
        0 is white noise, 1 pink and 2 brown. The spectrum is flat below 50 Hz, where the power
        would otherwise go unheard.
    probability : float, default=1.0
        The share of clips that get noise.
    """

    snr_db: Setting = (10, 40)
    exponent: Setting = (0, 2)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_setting("snr_db", self.snr_db, -100, 200)
        _check_setting("exponent", self.exponent, -4, 4)

    def _alter(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = _fft_size(len(waveform))
        hertz = np.fft.rfftfreq(size, 1 / SAMPLE_RATE).clip(min=_LOWEST_NOISE_HZ)
        white = rng.standard_normal(2 * len(hertz)).view(np.complex128)
        noise = np.fft.irfft(white * hertz ** (-_draw(self.exponent, rng) / 2), size)
        return mix(waveform, noise[: len(waveform)], _draw(self.snr_db, rng))


@dataclass(frozen=True)
class SyntheticRoom(Condition):
    """Add reverberation, from an impulse response of exponentially decaying noise.

    The direct sound stays in place, and the clip keeps its length.

    Parameters
    ----------
    rt60 : float or (low, high), default=(0.1, 0.7)
        The seconds in which the reverberation decays by 60 dB.
    direct_db : float or (low, high), default=(0, 15)
        The ratio of direct to reverberant energy, in decibels.
    probability : float, default=1.0
        The share of clips that get reverberation.
    """

    rt60: Setting = (0.1, 0.7)
    direct_db: Setting = (0, 15)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_setting("rt60", self.rt60, 0.01, 20)
        _check_setting("direct_db", self.direct_db, -100, 200)

    def _alter(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n_taps = round(_draw(self.rt60, rng) * SAMPLE_RATE)
        direct, echoes = np.zeros((2, n_taps))
        direct[0] = 1
        echoes[1:] = rng.standard_normal(n_taps - 1) * np.geomspace(1, 1e-3, n_taps - 1)
        response = mix(direct, echoes, _draw(self.direct_db, rng))
        size = _fft_size(len(waveform) + n_taps)
        spectrum = np.fft.rfft(waveform, size) * np.fft.rfft(response / _norm(response), size)
        return np.fft.irfft(spectrum, size)[: len(waveform)]


@dataclass(frozen=True)
class SecondTalker(Condition):
    """Mix in a stand-in for another talker: the clip itself, reordered and at another pitch.

    The silence before the speech stays, as it does when two people start to talk.

    Parameters
    ----------
    snr_db : float or (low, high), default=(0, 15)
        How many decibels the clip is above the second talker.
    semitones : float or (low, high), default=(-4, 4)
        The second talker's change of pitch, made by a change of speed.
    probability : float, default=1.0
        The share of clips that get a second talker.
    """

    snr_db: Setting = (0, 15)
    semitones: Setting = (-4, 4)

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_setting("snr_db", self.snr_db, -100, 200)
        _check_setting("semitones", self.semitones, -12, 12)

    def _alter(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        speed = 2 ** (_draw(self.semitones, rng) / 12)
        talker, speech = waveform.copy(), _find_sound(waveform, top_db=30)
        talker[speech] = np.roll(talker[speech], round(rng.uniform(0.2, 0.8) * len(talker[speech])))
        talker = _resample(talker, SAMPLE_RATE * speed, SAMPLE_RATE)
        return mix(waveform, np.resize(talker, len(waveform)), _draw(self.snr_db, rng))


@dataclass(frozen=True)
class LossyCodec(Condition):
    """Encode a clip and decode it again. It keeps its length, timing and level.

    Parameters
    ----------
    codec : {"mp3", "opus", "aac"} or tuple of them, default=("mp3", "opus", "aac")
        The codec, or the codecs to draw one from.
    kbps : float or (low, high), default=(12, 48)
        The bit rate in kbit/s, from 8 to 96. MP3 takes the nearest of its standard rates.
    probability : float, default=1.0
        The share of clips that are coded.

    Examples
    --------
    >>> LossyCodec("opus", 16)(np.ones(16_000, np.float32), np.random.default_rng(0)).shape
    (16000,)
    """

    codec: str | tuple[str, ...] = ("mp3", "opus", "aac")
    kbps: Setting = (12, 48)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in np.array(self.codec, ndmin=1).tolist() or [self.codec]:
            check_option("codec", name, _CODECS)
        _check_setting("kbps", self.kbps, 8, 96)

    def _alter(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        codec, kbps = rng.choice(np.array(self.codec, ndmin=1)), _draw(self.kbps, rng)
        scale = max(1, np.abs(waveform).max())  # encoders clip at full scale
        file = _encode(np.pad(waveform / scale, (0, _CODEC_TAIL_SAMPLES)), codec, kbps)
        with av.open(file, "r", format=_CODECS[codec][2]) as media:
            blocks = ((frame.sample_rate, frame.to_ndarray()) for frame in media.decode(audio=0))
            decoded = join(list(stream_blocks(repr(self), blocks)))
        delay = _MP3_DELAY_SAMPLES if codec == "mp3" else 0
        return scale * decoded[delay : delay + len(waveform)]


@dataclass(frozen=True)
class Telephone(Condition):
    """Pass a clip through 8 kHz and 8-bit mu-law. It keeps its length, timing and level.

    Parameters
    ----------
    probability : float, default=1.0
        The share of clips that go through the telephone.
    """

    def _alter(self, waveform: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        narrow = _resample(waveform, SAMPLE_RATE, _TELEPHONE_RATE)
        scale = max(1, np.abs(narrow).max())
        compressed = np.log1p(_MU * np.abs(narrow) / scale) / np.log1p(_MU)
        quantized = np.round(compressed * 127) / 127  # a sign and seven bits
        expanded = scale * np.sign(narrow) * np.expm1(quantized * np.log1p(_MU)) / _MU
        return _resample(expanded, _TELEPHONE_RATE, SAMPLE_RATE)[: len(waveform)]


def default_augmenters() -> list[Condition]:
    """Return the conditions that ``augment="auto"`` applies, in order, to a copy of each clip.

    Returns
    -------
    augmenters : list of callables
        Each is called as ``augmenter(waveform, rng)``. Edit the list and pass it as ``augment``.
    """
    return [
        TrimSilence(probability=0.6),
        SecondTalker(snr_db=(0, 6), probability=0.4),
        PadSilence(probability=0.05),
        SyntheticRoom(probability=0.1),
        ColoredNoise(probability=0.35),
        Telephone(probability=0.15),
        LossyCodec(kbps=(12, 32), probability=0.4),
    ]


def mix(waveform: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Add noise of the same length, scaled to lie ``snr_db`` decibels below the waveform."""
    gain = _norm(waveform) / (_norm(noise) or 1) / 10 ** (snr_db / 20)
    return waveform + gain * noise


def _find_sound(waveform: np.ndarray, top_db: float) -> slice:
    """Return the stretch from the first to the last frame within ``top_db`` of the loudest."""
    starts = np.arange(0, len(waveform), _FRAME_SAMPLES)
    energies = np.add.reduceat(np.square(waveform, dtype=np.float64), starts)
    sounding = starts[energies >= energies.max() * 10 ** (-top_db / 10)]
    return slice(sounding[0], sounding[-1] + _FRAME_SAMPLES)


def _norm(samples: np.ndarray) -> float:
    return math.sqrt(np.square(samples, dtype=np.float64).sum())


def _check_setting(name: str, setting: Setting, least: float, most: float) -> None:
    ends: Any = setting if isinstance(setting, tuple | list) else (setting, setting)
    is_pair = len(ends) == 2 and all(isinstance(end, Real) for end in ends)
    if is_pair and least <= ends[0] <= ends[1] <= most:
        return
    raise ValueError(
        f"{name} must be a number or a range (low, high) from {least} to {most}, got {setting!r}."
    )


def _draw(setting: Setting, rng: np.random.Generator) -> float:
    low, high = np.broadcast_to(setting, 2)
    return rng.uniform(low, high)


def _fft_size(n_samples: int) -> int:
    return 1 << n_samples.bit_length()


def _resample(waveform: np.ndarray, old_rate: float, new_rate: float) -> np.ndarray:
    # The padding keeps the result from being rounded down, to nothing if the clip is tiny.
    return soxr.resample(np.pad(waveform.astype(np.float32), (0, 2)), old_rate, new_rate)


def _encode(waveform: np.ndarray, codec: str, kbps: float) -> io.BytesIO:
    encoder, options, container = _CODECS[codec]
    frame = av.AudioFrame.from_ndarray(waveform.astype(np.float32)[None], "flt", "mono")
    frame.sample_rate, frame.pts = SAMPLE_RATE, 0
    file = io.BytesIO()
    muxing = {"write_xing": "0"} if codec == "mp3" else {}
    with av.open(file, "w", format=container, container_options=muxing) as media:
        stream = media.add_stream(encoder, SAMPLE_RATE, dict(options), layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.codec_context.bit_rate = round(1000 * kbps)
        media.mux([*stream.encode(frame), *stream.encode(None)])
    file.seek(0)
    return file
