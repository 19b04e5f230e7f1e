"""Measure the frozen front-end on ASVspoof 2019 LA: our defaults beside the paper's settings.

No altered copies are made. Boosting settings are compared by cross-validation over the training
speakers. Dev only measures.
"""

import argparse

import numpy as np
import torch
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_predict

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.calibration import LLRCalibrator
from iwax.datasets import load_corpus
from iwax.detectors import AASISTDetector
from iwax.metrics import bootstrap_interval, countermeasure_metrics, eer_scorer, equal_error_rate
from iwax.model_selection import SpeakerKFold

PAPER_BOOSTING = {
    "max_depth": 7,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "booster_params": {"min_child_weight": 1, "max_bin": 256},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
parser.add_argument("--checkpoint", default="facebook/wav2vec2-base-960h")
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--cache-dir")
parser.add_argument("--aasist", nargs="*", default=[], help="published weights to score too")
args = parser.parse_args()

train, dev = load_corpus(args.corpus, "train"), load_corpus(args.corpus, "dev")
extractor = W2V2Extractor(args.checkpoint, n_layers=args.layers, cache_dir=args.cache_dir)
train_tables, dev_tables = (
    extractor.transform(split.paths)
    .read(lambda frames: torch.stack([frames.mean(1), frames[:, frames.shape[1] // 2]], 1))
    .swapaxes(0, 1)
    for split in (train, dev)
)

print(f"{'read-out':10}{'boosting':10}{'CV EER':>8}{'dev EER, first window':>24}")
for readout, table, dev_table in zip(["mean", "T/2"], train_tables, dev_tables, strict=True):
    for boosting, settings in [("default", {}), ("paper", PAPER_BOOSTING)]:
        model = IWAXClassifier(**settings)
        folds = GroupKFold(5).split(table, groups=train.speakers)
        scores = cross_val_predict(model, table, train.labels, cv=folds, method="decision_function")
        cv_eer = equal_error_rate(train.labels, scores, pos_label="spoof")
        dev_eer = -eer_scorer(model.fit(table, train.labels), dev_table, dev.labels)
        print(f"{readout:10}{boosting:10}{cv_eer:8.2%}{dev_eer:24.2%}")

model = IWAXClassifier(windows="disjoint").fit(train_tables[0], train.labels)
scores = model.decision_function(extractor.transform(dev.paths))
eer = bootstrap_interval(dev.labels, scores, groups=dev.speakers, pos_label="spoof")
print(f"The mean, disjoint windows: dev EER {eer.value:.2%} ({eer.low:.2%} to {eer.high:.2%})")
for precision in ("float32", "bfloat16"):
    front_end = clone(extractor).set_params(precision=precision)
    table, dev_table = (front_end.transform(split.paths).read_out() for split in (train, dev))
    fits = (IWAXClassifier(random_state=seed).fit(table, train.labels) for seed in range(10))
    eers = [-eer_scorer(fit, dev_table, dev.labels) for fit in fits]
    print(
        f"{precision}, 10 seeds: dev EER {np.mean(eers):.2%} ({min(eers):.2%} to {max(eers):.2%})"
    )

for known, new in SpeakerKFold(2).split(scores, dev.labels, dev.speakers):
    calibrator = LLRCalibrator(pos_label="spoof").fit(scores[known], dev.labels[known])
    raw, calibrated = (
        countermeasure_metrics(dev.labels[new], values, pos_label="spoof")
        for values in (scores[new], calibrator.decision_function(scores[new]))
    )
    print(
        f"Calibrated on the other half of the dev speakers: minDCF {raw['min_dcf']:.3f}, "
        f"actDCF {calibrated['act_dcf']:.3f} (raw {raw['act_dcf']:.3f})"
    )

for file in args.aasist:
    detector = AASISTDetector.from_checkpoint(file, windows="first")
    print(f"{file}, first window: dev EER {-eer_scorer(detector, dev.paths, dev.labels):.2%}")


def speech(speaker: str, label: str, seconds: int) -> np.ndarray:
    paths = dev.paths[(dev.speakers == speaker) & (dev.labels == label)][:20]
    return np.resize(np.concatenate([load_audio(path) for path in paths]), seconds * 16_000)


speakers = np.unique(dev.speakers[dev.labels == "spoof"])
for label in ["spoof", "bonafide"]:
    recordings = [
        np.append(speech(speaker, "bonafide", 12), speech(speaker, label, 4))
        for speaker in speakers
    ]
    flagged = model.predict(extractor.transform(recordings)) == "spoof"
    print(f"12 s of bona fide, then 4 s of {label}: {flagged.sum()} of {len(flagged)} flagged")
