"""
Why a detector learns from altered copies
=========================================

The genuine clips here have a pause at each end, as many in ASVspoof 2019 do, and the spoofs have a
faint buzz. The pause is the easier cue. A detector that learns it accuses a real voice as soon as
someone trims the recording.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from iwax import Audio, IWAXClassifier, ShiftWarning, W2V2Extractor, load_audio
from iwax.audio import PadSilence, TrimSilence
from iwax.datasets import make_spoofing_corpus

warnings.simplefilter("ignore", ShiftWarning)  # trimmed clips are new to the first detector
corpus = make_spoofing_corpus(84, duration=2, span=(0.1, 1.9), strength=1)
is_genuine, rng = corpus.labels == "bonafide", np.random.default_rng(0)
clips = [load_audio(path) for path in corpus.paths]
for row in np.flatnonzero(is_genuine):
    clips[row] = PadSilence((0.5, 1))(clips[row], rng)

train, test = Audio(clips[:60]), Audio(clips[60:])
genuine = test[is_genuine[60:]]
test_sets = {
    "Genuine": genuine,
    "Genuine, trimmed": genuine.altered([TrimSilence(40)]),
    "Spoofed": test[~is_genuine[60:]],
}

# %%
# Without copies and with them
# ----------------------------
# The default, ``augment="auto"``, adds a copy of each clip that may be trimmed, padded, noisy or
# compressed. Both classes are altered alike, so only the buzz still tells them apart.
extractor, shares = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1), {}
for augment in (None, "auto"):
    model = IWAXClassifier(extractor, augment=augment, booster="linear", bands=None)
    model.fit(train, corpus.labels[:60])
    shares[f"augment={augment!r}"] = {
        name: 100 * np.mean(model.predict(audio) == "spoof") for name, audio in test_sets.items()
    }

table = pd.DataFrame(shares)
print(table.round())
ax = table.plot.bar(ylabel="Called spoof (%)", rot=0)
for bars in ax.containers:
    ax.bar_label(bars, fmt="%.0f")
plt.show()
