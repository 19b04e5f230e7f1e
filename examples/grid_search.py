"""
Pipelines and grid search
=========================

Search over the filter and the trees, holding out whole speakers. With a ``cache_dir``, the network
sees each clip once for each filter, however many folds and settings there are.
"""

import tempfile
import time
import warnings

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from iwax import IWAXClassifier, ShiftWarning, SincBandFilter, W2V2Extractor
from iwax.datasets import make_spoofing_corpus
from iwax.metrics import eer_scorer
from iwax.model_selection import SpeakerKFold

warnings.simplefilter("ignore", ShiftWarning)  # a fold has five voices, so others are unfamiliar
corpus = make_spoofing_corpus(60, band=(2200, 3800), span=(0.5, 3.5), strength=1)
cache = tempfile.TemporaryDirectory()
model = make_pipeline(
    SincBandFilter(0, 8000),
    W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1, cache_dir=cache.name),
    IWAXClassifier(bands=None, augment=None, n_estimators=100),
)

# %%
# Search
# ------
# A cutoff of 2 kHz removes the planted buzz, so it should do no better than chance.
grid = {"sincbandfilter__high_hz": [2000, 8000], "iwaxclassifier__max_depth": [1, 3]}
search = GridSearchCV(model, grid, scoring=eer_scorer, cv=SpeakerKFold(2))
search.fit(corpus.paths, corpus.labels, groups=corpus.speakers)

results = pd.DataFrame(search.cv_results_["params"])
results.columns = ["Tree depth", "Upper cutoff (Hz)"]
results["eer"] = -100 * search.cv_results_["mean_test_score"]
table = results.pivot(index="Upper cutoff (Hz)", columns="Tree depth", values="eer")
ax = table.plot.bar(ylabel="EER on unseen speakers (%)", rot=0)
for bars in ax.containers:
    ax.bar_label(bars, fmt="%.0f")
plt.show()

# %%
# A repeated pass reads the cache
# -------------------------------
start = time.perf_counter()
search.predict(corpus.paths)
print(f"{len(corpus)} clips scored in {time.perf_counter() - start:.2f} s")
cache.cleanup()
