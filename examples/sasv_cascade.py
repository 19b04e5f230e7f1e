"""
Spoofing-aware speaker verification
===================================

A verifier asks whose voice it is, so it accepts a good imitation. A countermeasure in front of it
does not. The embedder here is a toy that needs no download: the average spectrum below 2 kHz.
"""

import librosa
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from iwax import Training
from iwax.datasets import Trials, make_spoofing_corpus
from iwax.detectors import SpectrogramDetector
from iwax.metrics import sasv_metrics
from iwax.sasv import SASVCascade, SpeakerVerifier


def low_spectrum(waveform: np.ndarray) -> np.ndarray:
    return np.abs(librosa.stft(waveform, n_fft=1024))[:128].mean(1)


corpus = make_spoofing_corpus(264, span=(0.2, 3.8), strength=1.5, n_speakers=6)
countermeasure = SpectrogramDetector("cnn", epochs=5, training=Training(batch_size=8), n_mels=32)
countermeasure.fit(corpus.paths[:96], corpus.labels[:96])

# %%
# Trials
# ------
# Each clip claims its own speaker, and each genuine one also claims another.
enrolled = corpus[96:120:2].table
enrolment = enrolled.groupby("speaker")["path"].agg(list).to_dict()


def make_trials(clips: pd.DataFrame) -> Trials:
    own = clips.assign(trial=clips["label"].replace("bonafide", "target"))
    other = own[own["trial"] == "target"].assign(trial="nontarget")
    other["speaker"] = np.roll(other["speaker"], 1)
    return Trials(pd.concat([own, other], ignore_index=True), enrolment=enrolment)


dev, test = make_trials(corpus.table[120:192]), make_trials(corpus.table[192:])

# %%
# Fit, decide, report
# -------------------
cascade = SASVCascade(countermeasure, SpeakerVerifier(low_spectrum)).fit(dev)
decisions = cascade.decide(test)
print(decisions.head(4).round(2))

columns = {"Verifier alone": "asv_score", "Cascade": "sasv_score"}
report = pd.DataFrame(
    {name: sasv_metrics(test.labels, decisions[c]) for name, c in columns.items()}
)
print(report.loc[["sv_eer", "spf_eer", "sasv_eer", "min_adcf"]].round(3))

# %%
# Only the upper right corner is accepted.
_, ax = plt.subplots(layout="constrained")
for label, rows in decisions.groupby(test.labels):
    ax.scatter(rows["asv_score"], rows["cm_score"], label=label, s=15)
ax.axhline(cascade.gate_.cm_threshold_, color="black", linestyle=":")
ax.axvline(cascade.gate_.asv_threshold_, color="black", linestyle=":")
ax.set(xlabel="Verifier (z-score)", ylabel="Countermeasure (log-odds of bona fide)")
ax.legend(loc="lower left")
plt.show()
