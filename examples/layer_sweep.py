"""
Which layer hears the spoofs?
=============================

A speech model's upper layers learn to ignore whatever does not change the words, and a faint buzz
is such a thing. One pass of the network gives every layer's held-out error rate.
"""

import matplotlib.pyplot as plt

from iwax import IWAXClassifier, Pooling, W2V2Extractor
from iwax.datasets import make_spoofing_corpus
from iwax.plots import LayerEERDisplay
from iwax.study import sweep_layers

corpus = make_spoofing_corpus(60, span=(0.5, 3.5), strength=0.2)
frames = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=6).transform(corpus.paths)

# %%
# Sweep
# -----
# Layer 0 is the first transformer layer's input. Each fold holds out whole speakers.
table = sweep_layers(frames, corpus.labels, groups=corpus.speakers)
print(table.round(2).to_string(index=False))
LayerEERDisplay(table=table).plot()
plt.show()

# %%
# Use the result
# --------------
# This model reads the best two layers, and keeps no more of the network than they need.
best = sorted(table.nsmallest(2, "eer")["layer"])
extractor = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=max(best))
print(IWAXClassifier(extractor, readout=Pooling(best), booster="linear"))
