"""
Temporal and band importance: the paper's study
===============================================

``run_study`` repeats the iWAX paper's experiment on a corpus. Here the spoofs buzz at 2.2 to 3.8
kHz from 1.5 to 2.5 s, so the frame at T/2 should find them, in any band that reaches 4 kHz.
"""

import matplotlib.pyplot as plt
import numpy as np

from iwax import W2V2Extractor
from iwax.datasets import make_spoofing_corpus
from iwax.study import run_study

corpus = make_spoofing_corpus(80, band=(2200, 3800), span=(1.5, 2.5), strength=1.5)
is_dev = np.isin(corpus.speakers, ["S00", "S01", "S02"])

# %%
# Three bands, three repeats and short boosting keep this quick. The defaults are the paper's.
study = run_study(
    corpus[~is_dev],
    corpus[is_dev],
    extractor=W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1),
    bands=[(128, 2048), (128, 4096)],
    n_repeats=3,
    boosting={"n_estimators": 50},
)
study.plot()
plt.show()

# %%
# The tables
# ----------
# Each is a DataFrame, such as ``study.bands``. The notes say what these few repeats cannot show.
print(study)
