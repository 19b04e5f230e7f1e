"""
Fine-tune the front-end
=======================

Train one layer of a small front-end together with an AASIST back-end. One run gives two
detectors: iWAX's boosted trees on the tuned frames, and the end-to-end network itself.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from iwax import FineTune, IWAXClassifier, W2V2Extractor
from iwax.datasets import make_spoofing_corpus
from iwax.detectors import AASISTDetector
from iwax.metrics import eer_scorer

corpus = make_spoofing_corpus(60, strength=2, span=(0.5, 3.5))
is_test = np.isin(corpus.speakers, ["S00", "S01"])
train, test = corpus[~is_test], corpus[is_test]

# %%
# Fit
# ---
# ``FineTune(augment=None)`` is the paper's recipe, which needs a GPU. These settings suit a CPU
# and a few dozen updates. Given ``groups``, whole speakers are set aside to choose the epoch.
finetune = FineTune(
    encoder="projected", epochs=3, batch_size=4, learning_rate=1e-4, backend_learning_rate=1e-3
)
extractor = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1, finetune=finetune)
model = make_pipeline(extractor, IWAXClassifier(bands=None, augment=None))
model.fit(train.paths, train.labels, w2v2extractor__groups=train.speakers)

history = extractor.history_
print(history.to_string(index=False))
history.plot(
    x="epoch",
    y=["train_loss", "val_loss"],
    marker="o",
    xticks=history["epoch"],
    xlabel="Epoch",
    ylabel="Loss",
)
plt.show()

# %%
# Two detectors from one run
# --------------------------
for name, detector in [("iWAX", model), ("w2v2-AASIST", AASISTDetector.from_extractor(extractor))]:
    print(f"{name}: EER {-eer_scorer(detector, test.paths, test.labels):.1%} on unseen speakers")

# %%
# The extractor remembers the clips that it learnt from, so the analyses scored only the others.
print(f"Tuned on {extractor.transform(train.paths).tuned_on.sum()} of {len(train)} training clips")
