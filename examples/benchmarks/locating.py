"""Measure how well a frame head finds spoofed passages in the speech of other speakers.

Each test recording is 8 s of one dev speaker's genuine speech, with silences trimmed. A passage of
that speaker's spoofs replaces part of it. In as many controls, the passage is genuine.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import iwax
from iwax.audio import SAMPLE_RATE, TrimSilence
from iwax.datasets import load_corpus
from iwax.explain import scan
from iwax.metrics import frame_eer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
parser.add_argument("model", type=Path, help="a folder to keep the model in, or to take it from")
parser.add_argument("--recordings", type=int, default=20, help="for each length of passage")
args = parser.parse_args()

train, dev = (load_corpus(args.corpus, split) for split in ("train", "dev"))
if not args.model.exists():
    model = make_pipeline(
        iwax.W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=4),
        iwax.IWAXClassifier(frame_head=True, temporal=False, bands=None),
    ).fit(train.paths, train.labels, iwaxclassifier__groups=train.speakers)
    iwax.save(model, args.model)
model = iwax.load(args.model)

rng, trim = np.random.default_rng(0), TrimSilence(30)
speakers = np.unique(dev.speakers[dev.labels == "spoof"])


def speak(speaker: str, label: str, seconds: float) -> np.ndarray:
    paths = rng.permutation(dev.paths[(dev.speakers == speaker) & (dev.labels == label)])
    speech = np.concatenate([trim(iwax.load_audio(path), rng) for path in paths[:8]])
    start = rng.integers(SAMPLE_RATE)
    return np.resize(speech[start:], round(seconds * SAMPLE_RATE))


spans, timelines, rows = [], [], []
for seconds in np.repeat([0.25, 0.5, 1, 2], args.recordings):
    for label in ("spoof", "bonafide"):
        speaker, start = rng.choice(speakers), rng.uniform(0.5, 7.5 - seconds)
        recording, passage = speak(speaker, "bonafide", 8), speak(speaker, label, seconds)
        gain = recording.std() / speak(speaker, label, 8).std()
        recording[round(start * SAMPLE_RATE) :][: len(passage)] = gain * passage
        timeline, truth = scan(model, recording), (start, start + seconds)
        timelines.append(timeline)
        spans.append([truth] if label == "spoof" else [])
        found = timeline.spans
        hits = found[(found[:, 0] < truth[1]) & (found[:, 1] > truth[0])]
        peak = timeline.times[np.where(timeline.has_speech, timeline.spoof_scores, -99).argmax()]
        error = np.abs([hits.min(), hits.max()] - np.array(truth)).max() if len(hits) else np.inf
        rows.append((label, seconds, truth[0] <= peak <= truth[1], len(hits) > 0, error))

table = pd.DataFrame(rows, columns=["passage", "seconds", "peak inside", "found", "worse end"])
summary = {"peak inside": "mean", "found": "mean", "worse end": "median"}
print(table.groupby(["passage", "seconds"]).agg(summary).round(2))
for resolution in (0.02, 0.16):
    print(f"Frame EER at {resolution} s: {frame_eer(spans, timelines, resolution=resolution):.1%}")

whole = [scan(model, speak(speaker, "spoof", 8)).table for speaker in speakers]
covered = np.mean([table["in_span"][table["has_speech"]].mean() for table in whole])
print(f"Share of wholly spoofed speech that is in a span: {covered:.0%}")

genuine = np.concatenate([*map(iwax.load_audio, dev.paths[dev.labels == "bonafide"])])
genuine, durations = genuine[: 600 * SAMPLE_RATE], []
print(f"False spans in {len(genuine) / SAMPLE_RATE:.0f} s:", len(scan(model, genuine).spans))
for frames in (False, True):
    start = time.perf_counter()
    scan(model, genuine[: 60 * SAMPLE_RATE], frames=frames)
    durations.append(time.perf_counter() - start)
print(f"A minute: {durations[1]:.1f} s. Windows take {durations[0] / durations[1]:.1f} times that.")
