"""Measure how often a detector accuses genuine speech that is altered, long, or beside other sound.

Without ``--model``, it fits the default classifier on 2 layers of wav2vec2-base.
"""

import argparse
import warnings

import numpy as np
from sklearn.pipeline import make_pipeline

import iwax
from iwax.audio import SAMPLE_RATE, TrimSilence
from iwax.datasets import load_corpus
from iwax.metrics import eer_scorer
from iwax.study.generalization import CONDITIONS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
parser.add_argument("--model", help="a saved model, or iwax-base")
parser.add_argument("--no-conditions", action="store_true", help="skip the slowest part")
args = parser.parse_args()
warnings.simplefilter("ignore", iwax.ShiftWarning)

train, dev = (load_corpus(args.corpus, split) for split in ("train", "dev"))
if args.model:
    model = iwax.load_pretrained(args.model)
else:
    extractor = iwax.W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=2)
    model = make_pipeline(extractor, iwax.IWAXClassifier(temporal=False, bands=None))
    model.fit(train.paths, train.labels)
rng = np.random.default_rng(0)
genuine, spoofs = dev[dev.labels == "bonafide"], dev[dev.labels == "spoof"]


def share_called_spoof(clips: object) -> str:
    return f"{np.mean(model.predict(clips) == 'spoof'):.1%}"


def add_a_speaker(path: str, speaker: str) -> np.ndarray:
    first = iwax.load_audio(path)
    second = iwax.load_audio(rng.choice(genuine.paths[genuine.speakers != speaker]))
    second = np.resize(second, len(first))
    return (first + second * first.std() / second.std()) / 2


if not args.no_conditions:
    print(f"Clean EER: {-eer_scorer(model, dev.paths, dev.labels):.1%}. Genuine clips accused:")
    for name, steps in CONDITIONS.items():
        print(f"  {name}:", share_called_spoof(iwax.Audio(genuine.paths).altered(steps, seed=5)))
    pairs = [*map(add_a_speaker, genuine.paths, genuine.speakers)]
    print("  two speakers:", share_called_spoof(pairs))

speech = np.concatenate([*map(iwax.load_audio, genuine.paths)])
print("Log-odds of spoof for ten genuine minutes:", end=" ")
print(model.decision_function([speech[: 600 * SAMPLE_RATE]]).round(1))

times, minute = np.arange(4 * SAMPLE_RATE) / SAMPLE_RATE, speech[: 60 * SAMPLE_RATE]
sounds = {
    "nothing": times[:0],
    "silence": 0 * times,
    "ringback": 0.1 * (np.sin(2 * np.pi * 440 * times) + np.sin(2 * np.pi * 480 * times)),
    "hum": 0.1 * sum(np.sin(2 * np.pi * 50 * k * times) / k for k in range(1, 8)),
    "noise": rng.normal(0, 0.05, len(times)),
}
print("Log-odds of a genuine minute with 4 s of a sound in it, and of the sound alone:")
for name, sound in sounds.items():
    clips = [np.insert(minute, 21 * SAMPLE_RATE, sound), *[sound] * bool(len(sound))]
    print(f"  {name}:", model.decision_function(clips).round(1))

print("Share of 8 s recordings that are flagged, with 2 s of a spoof at:")
trim, hosts = TrimSilence(30), speech[: 20 * 8 * SAMPLE_RATE].reshape(20, -1)
passages = [np.resize(trim(iwax.load_audio(p), rng), 2 * SAMPLE_RATE) for p in spoofs.paths[::10]]
for seconds in (0, 1, 2, 3, 4.5, 6):
    recordings = hosts.copy()
    recordings[:, round(seconds * SAMPLE_RATE) :][:, : 2 * SAMPLE_RATE] = passages[:20]
    print(f"  {seconds} s:", share_called_spoof(recordings))
