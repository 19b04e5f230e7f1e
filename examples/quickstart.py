"""
Quickstart
==========

Fit the three-step Pipeline, score unseen speakers, and see when and in which band the spoofs
give themselves away.

With no argument this uses a generated corpus, so the right answer is known. Give it a folder of
ASVspoof 2019 LA to use real speech. The first run downloads a 380 MB front-end.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

from iwax import IWAXClassifier, SincBandFilter, W2V2Extractor
from iwax.datasets import load_corpus, make_spoofing_corpus
from iwax.metrics import equal_error_rate
from iwax.plots import BandImportanceDisplay, TemporalImportanceDisplay

parser = argparse.ArgumentParser(description="Fit iWAX and plot both importances.")
parser.add_argument("corpus", nargs="?", help="a corpus folder with train and dev splits")
parser.add_argument("--max-clips", type=int, default=400, help="clips to sample from each split")
parser.add_argument("--checkpoint", default="facebook/wav2vec2-base-960h", help="the front-end")
parser.add_argument("--figure", default="quickstart.png", help="where to save the figure")
args = parser.parse_args()

# %%
# The clips
# ---------
BAND, SPAN = (2200, 3800), (1.2, 1.8)

if args.corpus:
    rng = np.random.default_rng(0)
    splits = [load_corpus(args.corpus, split) for split in ("train", "dev")]
    train, test = (split[rng.permutation(len(split))[: args.max_clips]] for split in splits)
    print(f"Using {len(train)} of {len(splits[0])} train clips in {args.corpus}", end=", ")
    print(f"and {len(test)} of {len(splits[1])} dev clips.")
else:
    print(f"Using a generated corpus. Its spoofs buzz in {BAND} Hz during {SPAN} s.")
    corpus = make_spoofing_corpus(180, band=BAND, span=SPAN, strength=0.5, n_speakers=30)
    is_test = np.isin(corpus.speakers, np.unique(corpus.speakers)[:5])
    train, test = corpus[~is_test], corpus[is_test]

# %%
# Fit and score
# -------------
# Two layers of a small model and a small band sample keep this quick on a CPU. On a GPU,
# plain ``W2V2Extractor()`` and ``IWAXClassifier()`` give XLS-R and the full analysis.
model = make_pipeline(
    SincBandFilter(128, 8000),
    W2V2Extractor(args.checkpoint, n_layers=2),
    IWAXClassifier(band_clips=60),
)
model.fit(train.paths, train.labels)

scores = model.decision_function(test.paths)
print(f"Held-out EER: {equal_error_rate(test.labels, scores, pos_label='spoof'):.1%}")

# %%
# When, and in which band
# -----------------------
classifier = model[-1]
times, bands = classifier.frame_times_, [f"{low:.0f}-{high:.0f}" for low, high in classifier.bands_]

print("Temporal importance")
has_cue = hasattr(classifier, "temporal_importance_")
if has_cue:
    for frames in np.array_split(np.arange(len(times)), 10):
        share = classifier.temporal_importance_[frames].sum()
        print(f"  {times[frames[0]]:.1f}-{times[frames[-1]]:.1f} s  {share:.2f}")
else:
    print("  No cue beats chance on so few held-out clips.")
print("Band importance")
for band, importance in zip(bands, classifier.band_importance_, strict=True):
    print(f"  {band:>9} Hz  {importance:.2f}")

figure, (when, where) = plt.subplots(1, 2, figsize=(10, 3.3), layout="constrained")
if has_cue:
    TemporalImportanceDisplay.from_estimator(model, ax=when)
BandImportanceDisplay.from_estimator(model, ax=where)
when.set_title("When" if has_cue else "When: no cue beats chance")
where.set_title("In which band")
if not args.corpus:
    when.axvspan(*SPAN, color="C1", alpha=0.2, zorder=0)
    planted = np.searchsorted(classifier.bands_[:, 1], BAND[1])
    where.axhspan(planted - 0.5, planted + 0.5, color="C1", alpha=0.2, zorder=0)
    figure.suptitle("Shaded: where the buzz was planted", fontsize="medium")
figure.savefig(args.figure, dpi=110)
print(f"Saved {args.figure}")
