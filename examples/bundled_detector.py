"""
The bundled detector
====================

Load the detector that comes with iwax, see how it decides, and give it sounds that are not speech.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import iwax

detector = iwax.load_pretrained()

# %%
# Its thresholds, and how they did on sources that it was not fitted on.
print(pd.Series(detector.thresholds_))

# %%
# What it listens to
# ------------------
# Each column's importance is the variance that it adds to the score.
classifier = detector.estimator[-1]
columns = classifier.columns_.assign(importance=classifier.feature_importances_)
totals = columns.groupby(["statistic", "layer"], sort=False)["importance"].sum()
(totals / totals.sum()).plot.barh(figsize=(6, 4.5), xlabel="Share of importance")
plt.tight_layout()
plt.show()

# %%
# Only speech gets a score
# ------------------------
# Silence, a tone and noise all get even odds, with a warning that they are unfamiliar.
times = np.arange(64_000) / 16_000
sounds = [0 * times, np.sin(2 * np.pi * 440 * times), np.random.default_rng(0).normal(size=64_000)]
print(detector.decision_function(sounds))
