"""Measure the per-clip explanations, the scan, the audit and the shift check of an iWAX model.

It needs ASVspoof 2019 LA, and a folder of speech from elsewhere for the shift check.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import soxr
from sklearn.pipeline import Pipeline, make_pipeline

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.datasets import Corpus, load_corpus, make_spoofing_corpus
from iwax.explain import attribute, audit, faithfulness, scan

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
parser.add_argument("other", type=Path, help="a folder of FLAC files, such as LibriSpeech")
parser.add_argument("--cache-dir")
args = parser.parse_args()
train, dev = (load_corpus(args.corpus, split) for split in ("train", "dev"))
rng = np.random.default_rng(0)


def fit(corpus: Corpus) -> Pipeline:
    extractor = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=2, cache_dir=args.cache_dir)
    classifier = IWAXClassifier(bands=None, augment=None, windows="disjoint")
    return make_pipeline(extractor, classifier).fit(corpus.paths, corpus.labels)


def speech(clips: Corpus, label: str, seconds: int) -> np.ndarray:
    joined = np.concatenate([load_audio(path) for path in clips.paths[clips.labels == label]])
    return np.resize(joined, seconds * 16_000)


model = fit(train)
start = time.perf_counter()
maps = attribute(model, rng.permutation(dev.paths[dev.labels == "spoof"])[:50])
print(f"A map takes {(time.perf_counter() - start) / len(maps):.1f} s")
gaps = [abs(one.gap / one.total) for one in maps]
print(f"Gap before it is spread: median {np.median(gaps):.1%}, largest {max(gaps):.1%}")
print(faithfulness(model, maps), flush=True)

for speaker in np.unique(dev.speakers[dev.labels == "spoof"]):
    own, start = dev[dev.speakers == speaker], rng.integers(5, 50)
    recording = speech(own, "bonafide", 60)
    recording[start * 16_000 : (start + 4) * 16_000] = speech(own, "spoof", 4)
    timeline = scan(model, recording)
    peak = timeline.times[timeline.spoof_scores.argmax()]
    print(f"{speaker}: planted at {start}-{start + 4} s, highest at {peak:.1f} s. {timeline}")

print(audit(dev.paths, dev.labels, model), flush=True)
telephone = [
    soxr.resample(soxr.resample(load_audio(path), 16_000, 8_000), 8_000, 16_000)
    for path in dev.paths[::2]
]
groups = {"dev": dev.paths, "telephone": telephone, "other": sorted(args.other.rglob("*.flac"))}
for name, clips in groups.items():
    flagged = model[-1].shift_scores(model[:-1].transform(clips)) > 1
    print(f"Unlike the training clips, {name}: {flagged.mean():.1%} of {len(clips)}", flush=True)

for band, strength in [((2200, 3800), 1), ((1000, 2000), 1), ((500, 1200), 1.5)]:
    planted = make_spoofing_corpus(200, band=band, span=0.6, strength=strength, random_state=2)
    spoofs = planted[161::2].table
    peaks = (one.peak for one in attribute(fit(planted[:160]), spoofs["path"]))
    hits = [
        clip.start < time < clip.end and band[0] < hertz < band[1]
        for clip, (time, hertz) in zip(spoofs.itertuples(), peaks, strict=True)
    ]
    print(f"The peak is inside a buzz at {band} Hz in {sum(hits)} of {len(hits)} clips")
