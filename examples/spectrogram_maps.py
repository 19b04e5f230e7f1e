"""
Three attribution methods, side by side
=======================================

Train a CNN-LSTM on mel spectrograms, and compare what integrated gradients, LRP and Deep Taylor
make of a genuine clip and of one that buzzes at 2.2 to 3.8 kHz from 1 to 3 s.
"""

import matplotlib.pyplot as plt

from iwax import Training
from iwax.datasets import make_spoofing_corpus
from iwax.detectors import SpectrogramDetector
from iwax.explain import attribute, describe_prosody, faithfulness

corpus = make_spoofing_corpus(122, band=(2200, 3800), span=(1, 3), strength=2)
training = Training(batch_size=24, augment=None)  # as in the paper, clips are not altered
detector = SpectrogramDetector("cnn_lstm_perm", epochs=5, training=training)
detector.fit(corpus.paths[:120], corpus.labels[:120])

# %%
# See
# ---
# The first two compare a clip with silence. So the genuine clip's own energy in that band is red
# too, though too faint to outweigh the network's biases.
METHODS = {
    "integrated_gradients": "Integrated gradients",
    "lrp": "LRP",
    "deep_taylor": "Deep Taylor",
}
maps = {method: attribute(detector, corpus.paths[120:], method=method) for method in METHODS}

_, axes = plt.subplots(3, 2, figsize=(11, 8), layout="constrained")
for row, (method, title) in zip(axes, METHODS.items(), strict=True):
    for ax, why, label in zip(row, maps[method], ["genuine", "spoofed"], strict=True):
        why.plot(ax)
        ax.set_title(f"{title}, {label} clip")
plt.show()

for method, (_, spoofed) in maps.items():
    falls = faithfulness(detector, spoofed)
    print(f"{method}: the score falls by {falls.top:.1f}, and by {falls.random:.1f} at random")

# %%
# Hear
# ----
# The paper turns Deep Taylor's map into audio, and plots its loudest tenth.
sound = maps["deep_taylor"][1].listen()
sound.plot_loudest()
print(describe_prosody(sound))
sound  # noqa: B018 - the page shows a player
