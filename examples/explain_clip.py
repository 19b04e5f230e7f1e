"""
Explain and hear one clip
=========================

Each spoof here buzzes at a different moment, so no importance over the corpus can say when. The map
of one clip can.
"""

import matplotlib.pyplot as plt
from matplotlib.patches import Rectangle
from sklearn.pipeline import make_pipeline

from iwax import IWAXClassifier, W2V2Extractor
from iwax.datasets import make_spoofing_corpus
from iwax.explain import attribute, faithfulness

BAND = (2200, 3800)
corpus = make_spoofing_corpus(122, band=BAND, span=0.6, strength=1.5)
model = make_pipeline(
    W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1),
    IWAXClassifier(bands=None, augment=None),  # both keep the fit quick
).fit(corpus.paths[:120], corpus.labels[:120])

# %%
# The map
# -------
# Red cells speak for spoof, and blue ones against it. The box is the planted truth.
clip = corpus.table.iloc[121]
why = attribute(model, clip["path"])
print(why)
print("The peak is at {:.2f} s and {:.0f} Hz".format(*why.peak))

box = (clip["start"], BAND[0]), clip["end"] - clip["start"], BAND[1] - BAND[0]
why.plot().ax_.add_patch(Rectangle(*box, fill=False, linestyle="--"))
plt.show()

# %%
# Is it faithful?
# ---------------
# Silencing the map's top tenth should lower the score more than silencing any other tenth.
print(faithfulness(model, why))

# %%
# Hear it
# -------
why.listen("spoof")
