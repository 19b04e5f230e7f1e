"""Fine-tune a small front-end on ASVspoof 2019 LA, and compare it with the frozen one.

Training speakers that are set aside choose the epoch. Dev only measures, on first windows.
"""

import argparse
import time

import numpy as np
import torch

from iwax import FineTune, IWAXClassifier, W2V2Extractor
from iwax.datasets import load_corpus
from iwax.detectors import AASISTDetector
from iwax.metrics import eer_scorer

# A few hundred updates need far higher rates than the papers' many thousands.
RUNS = {
    "top_layers": {"epochs": 8, "learning_rate": 1e-4},
    "lora": {"epochs": 3, "learning_rate": 1e-3},
    "wavelet_prompts": {"epochs": 3, "learning_rate": 1e-2},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
parser.add_argument("methods", nargs="*", default=["frozen", *RUNS], help="default: all")
parser.add_argument("--checkpoint", default="facebook/wav2vec2-base-960h")
parser.add_argument("--layers", type=int, default=4)
parser.add_argument("--precision", default="auto", help="bfloat16 is faster on some CPUs")
parser.add_argument("--checkpoint-dir", help="to resume after an interruption")
args = parser.parse_args()
train, dev = load_corpus(args.corpus, "train"), load_corpus(args.corpus, "dev")


def read_outs(extractor: W2V2Extractor, paths: np.ndarray) -> np.ndarray:
    """Return the frame at T/2 and the mean, from one pass."""
    view = extractor.transform(paths)
    middle = view.shape[1] // 2
    return view.read(lambda x: torch.stack([x[:, middle], x.mean(1)], 1)).swapaxes(0, 1)


for method in args.methods:
    extractor, eers = W2V2Extractor(args.checkpoint, n_layers=args.layers), {}
    if method != "frozen":
        extractor.finetune = FineTune(
            method,
            encoder="projected",
            augment=None,
            batch_size=16,
            backend_learning_rate=5e-4,
            precision=args.precision,
            checkpoint_dir=args.checkpoint_dir,
            **RUNS[method],
        )
        start = time.perf_counter()
        extractor.fit(train.paths, train.labels, groups=train.speakers)
        print(f"{method}: {(time.perf_counter() - start) / 60:.0f} minutes")
        print(extractor.history_.to_string(index=False))
        detector = AASISTDetector.from_extractor(extractor, windows="first")
        eers["AASIST"] = -eer_scorer(detector, dev.paths, dev.labels)
    tables = (read_outs(extractor, split.paths) for split in (train, dev))
    for readout, table, dev_table in zip(["T/2", "mean"], *tables, strict=True):
        eers[readout] = -eer_scorer(
            IWAXClassifier().fit(table, train.labels), dev_table, dev.labels
        )
    print(f"{method}, dev EER:", ", ".join(f"{name} {eer:.2%}" for name, eer in eers.items()))
