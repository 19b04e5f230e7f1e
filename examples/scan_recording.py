"""
Scan a recording
================

Find the one spoofed passage in half a minute of genuine speech.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.datasets import make_spoofing_corpus
from iwax.explain import scan

corpus = make_spoofing_corpus(100, span=(0.1, 3.9), strength=1)
train, rest = corpus[:80], corpus[80:]
model = make_pipeline(
    W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1),
    IWAXClassifier(bands=None, augment=None),  # both keep the fit quick
).fit(train.paths, train.labels)

# %%
# The fifth of these eight clips is the spoof, from 16.2 to 20.2 s.
recording = np.concatenate([load_audio(path) for path in rest.paths[[0, 2, 4, 6, 9, 10, 12, 14]]])
timeline = scan(model, recording)
print(timeline)
timeline.plot()
plt.show()

# %%
# Is the audio like the training clips?
# -------------------------------------
# Above 1 it is not, and its score should not be trusted. ``predict`` and ``scan`` then warn.
noise = np.random.default_rng(0).normal(size=64_000)
print(model[-1].shift_scores(model[:-1].transform([recording, noise])).round(1))
