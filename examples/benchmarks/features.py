"""Time every public feature on one clip, a hundred and thousands, and show how each grows.

The networks are tiny and random, so that their arithmetic hides none of the library's own work.
``extraction.py`` times a full-size one. The last column is the time for ten times the clips.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from transformers import Wav2Vec2Config, Wav2Vec2Model

import iwax
from iwax import explain, metrics
from iwax.datasets import Corpus, load_corpus, make_spoofing_corpus, write_scores
from iwax.detectors import SpectrogramDetector
from iwax.sasv import SASVCascade, SpeakerVerifier
from iwax.study import run_study

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--clips", type=int, default=2000)
parser.add_argument("--only", default="", help="time only the features whose names hold this")
args = parser.parse_args()
warnings.simplefilter("ignore")
workspace = tempfile.TemporaryDirectory()
folder = Path(workspace.name)

config = Wav2Vec2Config(
    hidden_size=32, num_attention_heads=2, intermediate_size=32, conv_dim=[16] * 7
)
Wav2Vec2Model(config).save_pretrained(folder / "tiny")
extractor = iwax.W2V2Extractor(folder / "tiny", n_layers=1).fit()
cached = clone(extractor).set_params(cache_dir=folder / "cache")
corpus = make_spoofing_corpus(args.clips, strength=2, folder=folder / "clips")
few = corpus[:100]
model = make_pipeline(extractor, iwax.IWAXClassifier(bands=None, augment=None))
model.fit(few.paths, few.labels)
training = iwax.Training(epochs=1, augment=None)
spectral = SpectrogramDetector("cnn_lstm", training=training, n_mels=16, hop_length=512)
detector = clone(spectral).fit(few.paths, few.labels)
why = explain.attribute(model, few.paths[1])
recording = np.tile(why.waveform, args.clips)
cascade = SASVCascade(
    model, SpeakerVerifier(lambda waveform: waveform[:64]).enrol({"a": few.paths[0]})
)
cascade.fit(few.paths[:6], ["target", "nontarget", "spoof"] * 2, speakers="a")
rng = np.random.default_rng(0)


def fit(clips: Corpus, **params: object) -> object:
    return clone(model).set_params(**params).fit(clips.paths, clips.labels)


def read_list(clips: Corpus) -> object:
    clips.table[["path", "label"]].to_csv(folder / "list.csv", index=False)
    return load_corpus(folder / "list.csv")


def evaluate(clips: Corpus) -> object:
    write_scores(folder / "scores.tsv", clips, rng.random(len(clips)), pos_label="spoof")
    return metrics.evaluate(folder / "scores.tsv", clips)


def interval(clips: Corpus) -> object:
    scores = rng.random(len(clips))
    return metrics.bootstrap_interval(
        clips.labels, scores, groups=clips.speakers, pos_label="spoof"
    )


def study(clips: Corpus) -> object:
    quick = {"bands": [(0, 128)], "n_repeats": 2, "boosting": {"n_estimators": 20}}
    return run_study(
        clips[: len(clips) // 2], clips[len(clips) // 2 :], extractor=extractor, **quick
    )


# Each feature, the fewest clips that it takes, and the share of the clips that it is given.
FEATURES: dict[str, tuple[Callable[[Corpus], object], int, float]] = {
    "load_corpus": (read_list, 1, 1),
    "decode": (lambda c: sum(map(len, iwax.Audio(c.paths).waveforms())), 1, 1),
    "filter": (lambda c: np.asarray(iwax.SincBandFilter(128, 8000).transform(c.paths)), 1, 1),
    "extract": (lambda c: extractor.transform(c.paths).read_out(), 1, 1),
    "extract, cached": (lambda c: cached.transform(c.paths).read_out(), 1, 1),
    "fit, temporal analysis": (fit, 20, 0.5),
    "fit, both analyses": (lambda c: fit(c, iwaxclassifier__bands="auto"), 20, 0.5),
    "fit, altered copies": (lambda c: fit(c, iwaxclassifier__augment="auto"), 20, 0.5),
    "predict": (lambda c: model.predict(c.paths), 1, 1),
    "shift_scores": (lambda c: model[-1].shift_scores(model[:-1].transform(c.paths)), 1, 1),
    "run_study": (study, 20, 0.5),
    "attribute, iWAX": (lambda c: explain.attribute(model, c.paths), 1, 0.05),
    "faithfulness": (lambda c: explain.faithfulness(model, [why] * len(c)), 1, 0.05),
    "listen": (lambda c: [why.listen() for _ in c], 1, 0.01),
    "describe_prosody": (lambda c: [*map(explain.describe_prosody, c.paths)], 1, 0.01),
    "scan": (lambda c: explain.scan(model, recording[: len(c) * len(why.waveform)], hop=4), 1, 1),
    "audit": (lambda c: explain.audit(c.paths, c.labels), 20, 1),
    "spectrogram, fit": (lambda c: clone(spectral).fit(c.paths, c.labels), 20, 1),
    "spectrogram, predict": (lambda c: detector.predict(c.paths), 1, 1),
    "spectrogram, LRP": (lambda c: explain.attribute(detector, c.paths), 1, 1),
    "cascade, decide": (lambda c: cascade.decide(c.paths, speakers="a"), 1, 1),
    "evaluate": (evaluate, 20, 1),
    "bootstrap_interval": (interval, 20, 1),
    "save": (lambda _: iwax.save(model, folder / "model"), 1, 0),
    "load": (lambda _: iwax.load(folder / "model"), 1, 0),
}


def seconds(run: Callable[..., object], *inputs: object) -> float:
    """Return the mean time of as many runs as fill a second, so that short ones are not noise."""
    start, n_runs = time.perf_counter(), 0
    while time.perf_counter() - start < 1:
        run(*inputs)
        n_runs += 1
    return (time.perf_counter() - start) / n_runs


code = "import time; start = time.perf_counter(); import iwax; print(time.perf_counter() - start)"
print(f"import iwax: {1000 * float(subprocess.check_output([sys.executable, '-c', code])):.0f} ms")
rows = {}
for name, (run, fewest, share) in FEATURES.items():
    if args.only in name:
        most = round(share * args.clips)
        run(corpus if "cached" in name else corpus[:fewest])  # warms up
        sizes = {"one": 1, "hundred": 100, "tenth": most // 10, "most": most}
        row = {k: seconds(run, corpus[:n]) for k, n in sizes.items() if fewest <= n <= max(most, 1)}
        growth = row["most"] / row.pop("tenth") if "tenth" in row else np.nan
        rows[name] = row | {"clips": most, "growth": growth}
table = pd.DataFrame.from_dict(rows, "index").reindex(
    columns=["one", "hundred", "most", "clips", "growth"]
)
print("Seconds", table.round(4).round({"growth": 1}).to_string(na_rep=""), sep="\n")
workspace.cleanup()
