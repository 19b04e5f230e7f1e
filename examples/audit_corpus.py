"""
Audit a corpus
==============

A detector learns whatever tells the classes apart. Here the genuine clips begin with a pause, as
many in ASVspoof 2019 do, and the spoofs carry no artefact at all.
"""

import matplotlib.pyplot as plt
import numpy as np

from iwax import Training, load_audio
from iwax.datasets import make_spoofing_corpus
from iwax.detectors import SpectrogramDetector
from iwax.explain import audit

corpus = make_spoofing_corpus(200, strength=0)
rng, clips = np.random.default_rng(0), [load_audio(path) for path in corpus.paths]
for clip, label in zip(clips, corpus.labels, strict=True):
    pause = rng.uniform(0.3, 0.9) if label == "bonafide" else rng.uniform(0, 0.2)
    clip[: round(pause * 16_000)] /= 1000

# By default, training alters the clips so that silence is no cue. Published recipes do not.
training = Training(batch_size=10, augment=None)
detector = SpectrogramDetector("cnn", epochs=3, training=training, n_mels=16)
detector.fit(clips[:100], corpus.labels[:100])

# %%
# The detector looks good until the silence is trimmed.
report = audit(clips[100:], corpus.labels[100:], detector)
print(report)

# %%
_, ax = plt.subplots(figsize=(6, 3), layout="constrained")
for label, rows in report.clips.groupby(corpus.labels[100:]):
    ax.hist(rows["leading_silence_s"], np.arange(0, 1, 0.04), label=label)
ax.set(xlabel="Leading silence (s)", ylabel="Clips")
ax.legend()
plt.show()
