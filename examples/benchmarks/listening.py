"""Measure how well real speech comes back from its mel spectrogram."""

import argparse

import librosa
import numpy as np
import pandas as pd

from iwax import load_audio
from iwax.datasets import load_corpus
from iwax.explain import resynthesize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
args = parser.parse_args()


def mel(waveform: np.ndarray) -> np.ndarray:
    return librosa.feature.melspectrogram(
        y=waveform, sr=16_000, n_fft=1024, hop_length=256, power=1
    )


rows = []
for path in load_corpus(args.corpus, "dev").paths[::20]:
    clip = load_audio(path)[:64_600]
    pair = np.stack([clip, resynthesize(mel(clip), n_samples=len(clip)).waveform])
    true, found = mel(pair)
    found *= (true * found).sum() / (found * found).sum()  # resynthesis sets its own level
    pitches = librosa.pyin(pair, fmin=60, fmax=400, sr=16_000, frame_length=1024)[0]
    rows.append(
        {
            "relative error": np.linalg.norm(found - true) / np.linalg.norm(true),
            "Hz, voiced in both": np.ptp(
                np.median(pitches[:, np.isfinite(pitches).all(0)], axis=1)
            ),
            "Hz, own voiced frames": np.ptp(np.nanmedian(pitches, axis=1)),
        }
    )
print(pd.DataFrame(rows).agg(["min", "median", "max"]).round(2))
