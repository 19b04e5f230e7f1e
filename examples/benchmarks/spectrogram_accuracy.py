"""Train the three spectrogram detectors, and measure them and their attribution methods.

On ASVspoof 2019 LA it prints dev accuracy and EER, overall and on the paper's four subsets, and
each method's faithfulness. With no folder it prints how much of each map lies in a planted band.
"""

import argparse
import time

import numpy as np

from iwax import Training
from iwax.datasets import load_corpus, make_spoofing_corpus
from iwax.detectors import SpectrogramDetector
from iwax.explain import attribute, faithfulness
from iwax.metrics import equal_error_rate

METHODS = ["integrated_gradients", "lrp", "deep_taylor"]
SUBSETS = {
    "all": ["A01", "A02", "A03", "A04", "A05", "A06"],
    "one TTS": ["A01"],
    "several TTS": ["A01", "A02", "A03", "A04"],
    "one VC": ["A05"],
    "several VC": ["A05", "A06"],
}
BAND, EDGES = (2200, 3800), [600, 1200, 2200, 3800]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", nargs="?", help="the LA folder")
parser.add_argument("--architectures", nargs="*", default=["cnn", "cnn_lstm", "cnn_lstm_perm"])
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--maps", type=int, default=10, help="spoofed clips to explain")
args = parser.parse_args()

if args.corpus:
    train, dev = (load_corpus(args.corpus, split) for split in ("train", "dev"))
else:
    corpus = make_spoofing_corpus(170, band=BAND, span=(0.2, 3.8), strength=2)
    train, dev = corpus[:130], corpus[130:]
spoofs = np.random.default_rng(0).permutation(dev.paths[dev.labels == "spoof"])[: args.maps]

for architecture in args.architectures:
    start = time.perf_counter()
    detector = SpectrogramDetector(
        architecture, epochs=args.epochs, training=Training(augment=None), windows="first"
    )
    detector.fit(train.paths, train.labels, groups=train.speakers)
    epoch = detector.history_.query("selected")["epoch"].item()
    print(f"{architecture}: epoch {epoch} of {args.epochs}, {time.perf_counter() - start:.0f} s")
    scores = detector.decision_function(dev.paths)
    for name, attacks in (SUBSETS if args.corpus else {"all": ["buzz"]}).items():
        rows = np.isin(dev.attacks, ["-", *attacks])
        accuracy = np.mean((scores > 0)[rows] == (dev.labels[rows] == "spoof"))
        eer = equal_error_rate(dev.labels[rows], scores[rows], pos_label="spoof")
        print(f"  {name:22}accuracy {accuracy:.1%}, EER {eer:.1%}", flush=True)
    for method in METHODS:
        maps = attribute(detector, spoofs, method=method)
        if args.corpus:
            falls = faithfulness(detector, maps)._asdict()
            print(f"  {method:22}" + ", ".join(f"{n} {fall:.1f}" for n, fall in falls.items()))
        else:
            by_row = np.mean([one.values.sum(1) for one in maps], axis=0)
            by_band = np.abs(np.bincount(np.digitize(maps[0].frequencies, EDGES), by_row))
            print(f"  {method:22}shares of bands split at {EDGES} Hz:", end=" ")
            print((by_band / by_band.sum()).round(2), flush=True)
