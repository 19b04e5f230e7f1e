"""
Load a published detector
=========================

Score, scan and explain with someone else's model. So that nothing downloads, a tiny
``transformers`` classifier stands in for it here. With a real one, give its name on the hub, such
as ``"nii-yamagishilab/wav2vec-small-anti-deepfake"``.
"""

import tempfile

import matplotlib.pyplot as plt
import numpy as np
import torch
import transformers

import iwax
from iwax.datasets import make_spoofing_corpus
from iwax.explain import attribute, scan

# %%
# The stand-in learns from half-second clips, and is saved as its makers would publish it.
train = make_spoofing_corpus(32, duration=0.5, span=(0.05, 0.45), strength=8)
waveforms = torch.tensor(np.array([iwax.load_audio(path) for path in train.paths]))
waveforms /= waveforms.std(1, keepdim=True)

torch.manual_seed(0)
config = transformers.Wav2Vec2Config(
    hidden_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=16,
    conv_dim=[16] * 7,
    feat_extract_norm="layer",
    id2label={0: "fake", 1: "real"},
)
classifier = transformers.Wav2Vec2ForSequenceClassification(config).eval()
optimizer = torch.optim.Adam(classifier.parameters(), 3e-3)
for _ in range(40):
    optimizer.zero_grad()
    classifier(waveforms, labels=torch.tensor(train.labels == "bonafide").long()).loss.backward()
    optimizer.step()

with tempfile.TemporaryDirectory() as folder:
    classifier.save_pretrained(folder)
    detector = iwax.load_pretrained(folder)
print(detector)

# %%
# Whatever order its makers gave the labels, a higher score means spoof.
test = make_spoofing_corpus(10, span=(0.1, 3.9), strength=8, random_state=1)
for label, score in zip(test.labels, detector.decision_function(test.paths), strict=True):
    print(f"{label:9}{score:6.1f}")

# %%
# The third of these five clips is the spoof, from 8.1 to 12.1 s.
recording = np.concatenate([iwax.load_audio(path) for path in test.paths[[0, 2, 1, 4, 6]]])
timeline = scan(detector, recording)
print(timeline)
timeline.plot()
attribute(detector, recording, start=8.1).plot()
plt.show()
