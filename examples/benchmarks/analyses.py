"""Measure how sharply the analyses find cues planted in speech, and how seldom they invent one.

It needs ASVspoof 2019 LA, of which it reads the genuine dev clips.
"""

import argparse
import tempfile

import numpy as np

from iwax import IWAXClassifier, W2V2Extractor, load_audio
from iwax.audio import SAMPLE_RATE, WINDOW_SAMPLES
from iwax.datasets import load_corpus

PLANTINGS = [
    ("tones", (5000, 6500), (3.3, 3.8)),
    ("noise", (200, 600), (0.5, 1.0)),
    ("tones", (600, 1200), (2.0, 2.5)),
    ("noise", (1200, 2400), (2.8, 3.2)),
    ("tones", (2200, 3800), (1.2, 1.8)),
    ("noise", (3500, 5000), (0.1, 0.5)),
    ("tones", (1500, 2500), (3.6, 3.9)),
    ("noise", (6500, 7800), (1.6, 2.1)),
]
N_SEEDS = 20

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
parser.add_argument("--checkpoint", default="facebook/wav2vec2-base-960h")
parser.add_argument("--clips", type=int, default=160)
parser.add_argument("--rounds", type=int, default=700, help="of boosting")
parser.add_argument("--only", choices=["planted", "random"])
args = parser.parse_args()

rng = np.random.default_rng(0)
dev = load_corpus(args.corpus, "dev")
paths = rng.permutation(dev.paths[dev.labels == "bonafide"])[: args.clips]
clips = [np.resize(load_audio(path), WINDOW_SAMPLES) for path in paths]
half = len(clips) // 2
labels = np.where(np.arange(len(clips)) < half, "bonafide", "spoof")
model = IWAXClassifier(augment=None, n_estimators=args.rounds)


def plant(clip: np.ndarray, kind: str, band: tuple, span: tuple) -> np.ndarray:
    """Add a cue during the span, as loud as the clip is in its band."""
    times = np.arange(len(clip)) / SAMPLE_RATE
    hertz = np.fft.rfftfreq(len(clip), 1 / SAMPLE_RATE)

    def in_band(samples: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.fft.rfft(samples) * (band[0] <= hertz) * (hertz <= band[1]))

    if kind == "noise":
        cue = in_band(rng.normal(size=len(clip)))
    else:
        cycles = np.outer(times, np.linspace(*band, 8)) + rng.uniform(size=8)
        cue = np.sin(2 * np.pi * cycles).sum(axis=1)
    cue *= in_band(clip).std() / cue.std() * (span[0] < times) * (times < span[1])
    return (clip + cue).astype(np.float32)


if args.only != "random":
    extractor = W2V2Extractor(args.checkpoint, n_layers=2)
    untouched = np.asarray(extractor.transform(clips[:half]))
    for kind, band, span in PLANTINGS:
        planted = extractor.transform([plant(clip, kind, band, span) for clip in clips[half:]])
        frames, shares = np.concatenate([untouched, np.asarray(planted)]), []
        for importance_type in ("total_gain", "weight"):
            model.set_params(importance_type=importance_type).fit(frames, labels)
            is_near = (span[0] - 0.1 <= model.frame_times_) & (model.frame_times_ <= span[1] + 0.1)
            importance = getattr(model, "temporal_importance_", None)
            share = "no cue" if importance is None else f"{importance[is_near].sum():.0%}"
            shares.append(f"{importance_type} {share}")
        print(f"{kind} at {band} Hz and {span} s: {', '.join(shares)}", flush=True)

if args.only != "planted":
    with tempfile.TemporaryDirectory() as cache:
        view = W2V2Extractor(args.checkpoint, n_layers=2, cache_dir=cache).transform(clips)
        n_silent = 0
        for seed in range(N_SEEDS):
            model.set_params(importance_type="total_gain", random_state=seed)
            model.fit(view, np.random.default_rng(seed).permutation(labels))
            n_silent += not (hasattr(model, "temporal_importance_") or model.band_importance_.any())
    print(f"Random labels: {n_silent} of {N_SEEDS} seeds report no cue and no band")
