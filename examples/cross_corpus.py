"""
Test across corpora and conditions
==================================

A detector learns the cue of the corpus that it was fitted on. Two generated corpora hide their buzz
in different bands, and one table shows what carries over from one to the other, and what survives
a telephone line. A linear model on band energies keeps the example quick.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import welch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from iwax.audio import ColoredNoise, Telephone, as_audio
from iwax.datasets import Corpus, make_spoofing_corpus
from iwax.plots import CrossCorpusDisplay
from iwax.study import cross_corpus

# %%
# Two corpora, each split by speaker
# ----------------------------------
train, test = {}, {}
for seed, (name, band) in enumerate({"low buzz": (2200, 3400), "high buzz": (5000, 7000)}.items()):
    corpus = make_spoofing_corpus(
        120, band=band, span=0.8, duration=1, strength=2, n_speakers=12, random_state=seed
    )
    is_held_out = np.isin(corpus.speakers, np.unique(corpus.speakers)[:6])
    train[name], test[name] = corpus[~is_held_out], corpus[is_held_out]
train["both"] = Corpus.concat(train)


# %%
# Each training set against each test set
# ---------------------------------------
def log_spectra(clips: object) -> np.ndarray:
    return np.log([welch(clip, nperseg=256)[1] + 1e-9 for clip in as_audio(clips).waveforms()])


model = make_pipeline(FunctionTransformer(log_spectra), StandardScaler(), LogisticRegression())
conditions = {"clean": [], "telephone": [Telephone()], "noise": [ColoredNoise(20, exponent=0)]}
result = cross_corpus(model, train=train, test=test, conditions=conditions, n_resamples=100)
print(result)

# %%
# Only the model that was fitted on both corpora finds both buzzes. The telephone removes the high
# one. A condition can also move every score, so look at the errors at the threshold too.
_, axes = plt.subplots(1, 2, figsize=(7, 4), sharey=True, layout="constrained")
display = CrossCorpusDisplay(table=result.table)
display.plot(axes[0])
display.plot(axes[1], metric="false_accusations")
axes[1].label_outer()
plt.show()
