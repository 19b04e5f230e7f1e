"""Build the detector that comes with iwax, or one like it, and print its held-out errors.

Five models each leave out a fifth of the sources. Their scores on those sources calibrate the final
model and set its thresholds. Features are cached, so the network reads each clip only once.

    python build_detector.py iwax-base clips.csv --auxiliary LA train --test LA dev
"""

import argparse
import tempfile

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import Pipeline

import iwax
from iwax.audio import speech_seconds
from iwax.calibration import LLRCalibrator
from iwax.datasets import Corpus, load_corpus
from iwax.detection import unwrap
from iwax.metrics import cllr, equal_error_rate
from iwax.screening import choose_thresholds, decide
from iwax.screening.fitting import make_linear_model
from iwax.study.generalization import CONDITIONS

CHECKPOINT, REVISION = "facebook/wav2vec2-base-960h", "22aad52d435eb6dbaf354bdad9b0da84ce7d6156"
AUXILIARY_WEIGHT = 0.1  # one large, uniform corpus would otherwise outweigh many small ones
COPY_WEIGHTS = (0.2, 0.05)  # recordings from many sources are varied enough to need few copies
RATES = {"false_accusations": 0.02, "misses": 0.05}


def load(name: str, split: str | None = None) -> Corpus:
    """Return a corpus whose every clip has a source: its own, or else its speaker."""
    corpus = load_corpus(name, split)
    sources = corpus.table.get("source", corpus.speakers)
    return Corpus(corpus.table.assign(source=sources), corpus.name)


def fit(template: Pipeline, main: Corpus, auxiliary: list[Corpus]) -> Pipeline:
    parts = [main, *auxiliary]
    corpus = Corpus.concat({str(number): part for number, part in enumerate(parts)})
    weights = np.where(np.arange(len(corpus)) < len(main), 1, AUXILIARY_WEIGHT)
    return clone(template).fit(
        corpus.paths,
        corpus.labels,
        iwaxclassifier__sample_weight=weights,
        iwaxclassifier__groups=corpus.table["source"],
    )


def score(model: Pipeline, corpus: Corpus, condition: str) -> pd.DataFrame:
    audio, steps = iwax.Audio(corpus.paths), CONDITIONS[condition]
    audio = audio.altered(steps) if steps else audio
    found = unwrap(model).assess(audio)
    seconds = [speech_seconds(waveform[None])[0] for waveform in audio.waveforms()]
    return corpus.table.assign(
        condition=condition, score=found.scores, shift=found.shift_scores, seconds=seconds
    )


def calibrate(clips: pd.DataFrame) -> LLRCalibrator:
    calibrator = LLRCalibrator(pos_label="spoof").fit(clips["score"], clips["label"])
    ratios = calibrator.decision_function(clips["score"])
    calibrator.thresholds_ = choose_thresholds(clips["label"], ratios, clips["shift"], **RATES)
    return calibrator


def judge(calibrator: LLRCalibrator, clips: pd.DataFrame) -> pd.DataFrame:
    ratios = calibrator.decision_function(clips["score"])
    verdicts = decide(ratios, clips["shift"], clips["seconds"], calibrator.thresholds_)
    return clips.assign(ratio=ratios, verdict=verdicts)


def summarize(clips: pd.DataFrame) -> dict[str, float]:
    labels, verdicts = clips["label"], clips["verdict"]
    return {
        "spoofs": (labels == "spoof").sum(),
        "EER %": 100 * equal_error_rate(labels, clips["score"], pos_label="spoof"),
        "Cllr": cllr(labels, clips["ratio"], pos_label="spoof"),
        "accused %": 100 * (verdicts[labels == "bonafide"] == "spoof").mean(),
        "cleared %": 100 * (verdicts[labels == "spoof"] == "bonafide").mean(),
        "decided %": 100 * verdicts.isin(["bonafide", "spoof"]).mean(),
    }


def shrink(classifier: iwax.IWAXClassifier) -> None:
    """Store the arrays no more finely than they matter, to keep the wheel small."""
    for name in ("coefficients", "mean", "deviation"):
        setattr(classifier.booster_, name, getattr(classifier.booster_, name).astype(np.float32))
    classifier.feature_importances_ = classifier.feature_importances_.astype(np.float32)
    classifier.readout_moments_ = classifier.readout_moments_.astype(np.float16)
    classifier.shift_model_ = classifier.shift_model_.astype(np.float16)


parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("output", help="the folder to save the model in")
parser.add_argument("corpus", nargs="+", help="lists or folders of clips from many sources")
pair = {"nargs": 2, "metavar": ("CORPUS", "SPLIT"), "action": "append", "default": []}
parser.add_argument("--auxiliary", **pair, help="a corpus to learn from with a low weight")
parser.add_argument("--test", **pair, help="a corpus to test the final model on")
parser.add_argument("--altered-clips", type=int, default=300, help="for each test condition")
parser.add_argument("--cache", help="a folder in which to keep the features")
args = parser.parse_args()

main = Corpus.concat([load(name) for name in args.corpus])
auxiliary = [load(*name) for name in args.auxiliary]
scratch = tempfile.TemporaryDirectory()
template = make_linear_model(CHECKPOINT, n_layers=4).set_params(
    w2v2extractor__revision=REVISION,
    w2v2extractor__cache_dir=args.cache or scratch.name,
    iwaxclassifier__copy_weights=COPY_WEIGHTS,
)

is_sampled = np.random.default_rng(0).permutation(len(main)) < args.altered_clips
folds = []
for kept, left_out in GroupKFold(5).split(main.paths, groups=main.table["source"]):
    model, sample = fit(template, main[kept], auxiliary), left_out[is_sampled[left_out]]
    tables = [score(model, main[left_out], "clean").assign(condition="all clips")]
    tables += [score(model, main[sample], name) for name in CONDITIONS if len(sample)]
    folds.append(pd.concat(tables, ignore_index=True).assign(fold=len(folds)))
scored = pd.concat(folds, ignore_index=True)
plain = scored[scored["condition"] == "all clips"]

model = fit(template, main, auxiliary)
shrink(model[-1])
calibrator = calibrate(plain)
detector = calibrate(plain).set_params(estimator=model, pos_label=None)
iwax.save(detector, args.output, front_end=False)

# Each fold is judged by a calibration and thresholds from the other four.
judged = pd.concat(judge(calibrate(plain[plain["fold"] != k]), own) for k, own in enumerate(folds))
rows = {name: summarize(clips) for name, clips in judged.groupby("condition", sort=False)}
judged = judged[judged["condition"] == "all clips"]
genuine, spoofs = (judged[judged["label"] == label] for label in ("bonafide", "spoof"))
for kind, own in spoofs.groupby("kind") if "kind" in spoofs else []:
    rows[f"genuine and {kind}"] = summarize(pd.concat([genuine, own]))
for corpus in (load(*name) for name in args.test):
    rows[corpus.name] = summarize(judge(calibrator, score(model, corpus, "clean")))
print(pd.DataFrame.from_dict(rows, "index").round(2).to_string())
