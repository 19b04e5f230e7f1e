"""
Evaluate, compare and calibrate
===============================

Two simulated systems score the same clips. We write and evaluate a score file, ask whether the
systems really differ, and turn scores into decisions.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from iwax.calibration import LLRCalibrator
from iwax.datasets import Corpus, write_scores
from iwax.metrics import act_dcf, bootstrap_interval, evaluate, min_dcf, paired_test
from iwax.plots import DETDisplay

# %%
# Scores with a speaker effect
# ----------------------------
# As from ``decision_function``, higher means spoof. Attack A02 is the harder one.
rng = np.random.default_rng(0)
attacks = np.tile(["-", "-", "A01", "A02"], 1500)
speakers = np.arange(len(attacks)) // 200
labels = np.where(attacks == "-", "bonafide", "spoof")
keys = Corpus(
    pd.DataFrame({"label": labels, "speaker": speakers, "attack": attacks}).assign(
        id=lambda table: "clip_" + table.index.astype(str)
    ),
    name="simulated",
)
evidence = (
    np.select([attacks == "A01", attacks == "A02"], [5, 3]) + rng.normal(size=30)[speakers] / 2
)
ours, baseline = (evidence + rng.normal(0, noise, len(keys)) for noise in (1.0, 1.3))

# %%
# From a score file to a report
# -----------------------------
# ``pos_label`` says which way the scores point. The file is always higher for bona fide.
with tempfile.TemporaryDirectory() as folder:
    file = Path(folder, "scores.tsv")
    write_scores(file, keys, ours, pos_label="spoof")
    print(evaluate(file, keys))

# %%
# Is the difference real?
# -----------------------
eer = bootstrap_interval(labels, ours, groups=speakers, pos_label="spoof")
print(f"EER {eer.value:.1%}, 95% interval {eer.low:.1%} to {eer.high:.1%}")
gain = paired_test(labels, ours, baseline, groups=speakers, pos_label="spoof")
print(f"Against the baseline: {gain.value:+.1%}, p = {gain.p_value:.3f}")

_, ax = plt.subplots(layout="constrained")
for name, scores in [("ours", ours), ("baseline", baseline)]:
    DETDisplay.from_predictions(labels, scores, pos_label="spoof", name=name, ax=ax)
plt.show()

# %%
# Calibrate on some speakers, decide on the others
# ------------------------------------------------
known, new = speakers < 10, speakers >= 10
calibrator = LLRCalibrator(pos_label="spoof").fit(ours[known], labels[known])
for name, scores in [("raw", ours[new]), ("calibrated", calibrator.decision_function(ours[new]))]:
    actual, least = (cost(labels[new], scores, pos_label="spoof") for cost in (act_dcf, min_dcf))
    print(f"{name:>10}: actDCF {actual:.3f}, minDCF {least:.3f}")
