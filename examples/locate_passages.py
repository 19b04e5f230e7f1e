"""
Locate short passages
=====================

Fit a frame head from clip labels alone, and find two spoofed passages to a fraction of a second.
"""

import matplotlib.pyplot as plt
import numpy as np

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.datasets import make_spoofing_corpus
from iwax.explain import scan
from iwax.metrics import frame_eer

corpus = make_spoofing_corpus(44, span=(0.01, 4), strength=2)
train, rest = corpus[:40], corpus[40:]
extractor = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1)
model = IWAXClassifier(extractor, frame_head=True, augment=None, temporal=False, bands=None)
model.fit(train.paths, train.labels)

# %%
# Two passages of a spoof replace parts of 8 s of genuine speech.
truth = [(1.5, 1.9), (5.0, 6.0)]
recording = np.concatenate([load_audio(path) for path in rest.paths[[0, 2]]])
spoof = load_audio(rest.paths[1])
for start, end in np.rint(16_000 * np.array(truth)).astype(int):
    recording[start:end] = spoof[16_000:][: end - start]

timeline = scan(model, recording)
print(timeline)
print(f"Frame EER at 160 ms: {frame_eer([truth], [timeline]):.1%}")

# %%
# Windows of 4 s miss both.
_, (top, bottom) = plt.subplots(2, figsize=(7, 4.5), layout="constrained")
timeline.plot(top).ax_.set_title("Frames")
scan(model, recording, frames=False).plot(bottom).ax_.set_title("Windows")
plt.show()
