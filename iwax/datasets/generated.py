"""Speech-like clips whose spoofs carry an artefact at a known time and frequency."""

import atexit
import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from iwax._labels import BONAFIDE, SPOOF
from iwax._utils import check_count, progress
from iwax.audio.waveform import SAMPLE_RATE, WINDOW_SAMPLES
from iwax.datasets.corpus import Corpus
from iwax.datasets.formats import NO_VALUE

# Typical first three formants in Hz of the vowels in heed, head, had, hod and who'd.
_VOWELS = np.array(
    [[280, 2250, 2950], [530, 1850, 2500], [690, 1700, 2450], [720, 1100, 2500], [310, 900, 2250]]
)
_RAMP_SECONDS = 0.01


@dataclass(frozen=True)
class _Voice:
    pitch_hz: float
    formant_scale: float
    breathiness: float


def make_spoofing_corpus(
    n_clips: int = 200,
    *,
    band: tuple[float, float] = (2200, 3800),
    span: tuple[float, float] | float = (1.2, 1.8),
    strength: float = 0.35,
    n_speakers: int = 10,
    duration: float = WINDOW_SAMPLES / SAMPLE_RATE,
    folder: str | os.PathLike[str] | None = None,
    random_state: int | None = 0,
) -> Corpus:
    """Write a corpus of synthetic speech in which only a planted buzz marks the spoofs.

    Clips are strings of vowels and hisses over room noise. Bona fide and spoofed clips
    alternate, and each such pair shares its speaker, loudness and duration.

    Parameters
    ----------
    n_clips : int, default=200
        How many clips to write.
    band : (low_hz, high_hz), default=(2200, 3800)
        The frequencies of the buzz.
    span : (start, end) or float, default=(1.2, 1.8)
        When it sounds, in seconds. A number is how long, at another time in each clip.
    strength : float, default=0.35
        Its RMS while it sounds, relative to the clip's own RMS in that band. At 0 the classes
        do not differ. The default leaves a detector some errors.
    n_speakers : int, default=10
        How many voices take turns.
    duration : float, default=4.0375
        The length of each clip in seconds. The default is one window.
    folder : str or path-like, default=None
        Where the WAV files go. By default they last until Python exits.
    random_state : int or None, default=0
        The same seed gives the same speech, whatever the artefact. None draws a new one.

    Returns
    -------
    corpus : Corpus
        Labelled "bonafide" and "spoof". Its table has each buzz's ``start`` and ``end``.

    Examples
    --------
    >>> corpus = make_spoofing_corpus(4, band=(500, 1000), span=(0.5, 1.0))
    >>> corpus.labels.tolist()
    ['bonafide', 'spoof', 'bonafide', 'spoof']
    """
    from scipy.io import wavfile

    check_count("n_clips", n_clips, minimum=2)
    check_count("n_speakers", n_speakers)
    if not 0 <= band[0] <= band[1] - 20 <= SAMPLE_RATE / 2 - 20:
        raise ValueError(f"band must be at least 20 Hz wide, within 0 to 8000 Hz, got {band}.")
    moves = np.ndim(span) == 0
    start, end = np.append(0, span) if moves else np.array(span)
    if not 0 <= start <= end - 0.05 <= duration - 0.05:
        raise ValueError(f"span must last at least 0.05 s, within duration={duration}, got {span}.")
    if not 0 <= strength < np.inf:
        raise ValueError(f"strength must be 0 or more, got {strength}.")

    if folder is None:
        folder = tempfile.mkdtemp(prefix="iwax-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    folder = Path(folder).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    seeds = np.random.SeedSequence(random_state)
    # Another corpus in the same folder must not overwrite this one.
    recipe = repr((band, span, strength, n_speakers, duration, seeds.entropy))
    prefix = hashlib.sha256(recipe.encode()).hexdigest()[:8]

    rng = np.random.default_rng(seeds)
    voices = [_Voice(*rng.uniform([90, 0.9, 0.05], [240, 1.2, 0.2])) for _ in range(n_speakers)]
    rows = np.arange(n_clips)
    is_spoof, speakers = rows % 2 == 1, rows // 2 % n_speakers
    paths = [str(folder / f"{prefix}_{row:05d}.wav") for row in rows]
    loudness = 10 ** (rng.uniform(-34, -26, n_clips) / 20)
    delays = rng.uniform(0, duration - end if moves else 0, (n_clips, 1))
    spans = np.where(is_spoof[:, None], delays + np.array([start, end]), np.nan)
    for row, seed in enumerate(progress(seeds.spawn(n_clips), "Generating", unit="clip")):
        rng = np.random.default_rng(seed)
        clip = _speak(voices[speakers[row]], round(duration * SAMPLE_RATE), rng)
        if is_spoof[row]:
            clip += strength * _buzz(clip, band, spans[row], rng)
        clip *= loudness[row // 2] / clip.std()
        wavfile.write(paths[row], SAMPLE_RATE, (clip.clip(-1, 1) * 32767).round().astype(np.int16))
    table = {
        "id": [Path(path).stem for path in paths],
        "path": paths,
        "label": np.where(is_spoof, SPOOF, BONAFIDE),
        "speaker": [f"S{speaker:02d}" for speaker in speakers],
        "attack": np.where(is_spoof, "buzz", NO_VALUE),
        "start": spans[:, 0],
        "end": spans[:, 1],
    }
    return Corpus(pd.DataFrame(table), "generated")


def _speak(voice: _Voice, n_samples: int, rng: np.random.Generator) -> np.ndarray:
    syllables = []
    lead = int(rng.integers(SAMPLE_RATE))  # start mid-utterance, so that no moment is special
    total = 0
    while total < lead + n_samples:
        syllables.append(_syllable(voice, rng))
        total += len(syllables[-1])
    speech = np.concatenate(syllables)[lead : lead + n_samples]
    return speech + rng.uniform(0.02, 0.04) * rng.normal(size=n_samples)


def _syllable(voice: _Voice, rng: np.random.Generator) -> np.ndarray:
    """Return a hiss, a vowel and a pause: a source shaped by formants in the spectrum."""
    n_samples = 256 * int(rng.integers(8, 17))
    pitch = voice.pitch_hz * np.linspace(
        rng.uniform(0.85, 1.15), rng.uniform(0.85, 1.15), n_samples
    )
    pulses = np.diff(np.floor(np.cumsum(pitch) / SAMPLE_RATE), prepend=0)
    source = pulses / pulses.std() + voice.breathiness * rng.normal(size=n_samples)
    formants = voice.formant_scale * rng.choice(_VOWELS) * rng.uniform(0.93, 1.07, 3)
    frequencies = np.fft.rfftfreq(n_samples, 1 / SAMPLE_RATE)
    peaks = 1 / (1 + 1j * (frequencies[:, None] - formants) / [60, 90, 130])
    vowel = np.fft.irfft(np.fft.rfft(source - source.mean()) * (peaks @ [1, -0.5, 0.25]))
    vowel *= rng.uniform(0.6, 1.4) / vowel.std() * np.sqrt(np.hanning(n_samples))
    hiss = np.diff(rng.normal(size=rng.integers(400, 1400)), n=2)
    hiss *= rng.uniform(0, 0.1) * np.hanning(len(hiss))
    return np.concatenate([hiss, vowel, np.zeros(rng.integers(1200))])


def _buzz(
    clip: np.ndarray, band: tuple[float, float], span: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """Return steady tones that fill ``band`` during ``span``, at the clip's level in that band."""
    frequencies = np.fft.rfftfreq(len(clip), 1 / SAMPLE_RATE)
    in_band = (band[0] <= frequencies) & (frequencies <= band[1])
    level = np.fft.irfft(np.fft.rfft(clip) * in_band, len(clip)).std()
    times = np.arange(len(clip)) / SAMPLE_RATE
    inside = (span[0] < times) & (times < span[1])
    times = times[inside]
    pitches = np.linspace(*band, 10)[1:-1]
    tones = np.sin(2 * np.pi * (np.outer(times, pitches) + rng.uniform(size=len(pitches)))).sum(1)
    ramp = np.minimum(1, np.minimum(times - span[0], span[1] - times) / _RAMP_SECONDS)
    buzz = np.zeros(len(clip))
    buzz[inside] = level / tones.std() * np.sin(np.pi / 2 * ramp) ** 2 * tones
    return buzz
