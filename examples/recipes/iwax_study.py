"""Run the iWAX paper's whole study on ASVspoof 2019 LA, or on any corpus with train and dev splits.

The defaults are the paper's: 12 layers of XLS-R 1B, fine-tuned for 15 epochs. They want a GPU.
The tuned front-end is kept in the output folder, and a second run starts from it.
"""

import argparse
from pathlib import Path

import iwax
from iwax.datasets import load_corpus
from iwax.study import run_study

# A few hundred updates need far higher rates than the paper's many thousands.
SHORT = {
    "encoder": "projected",
    "epochs": 4,
    "batch_size": 16,
    "learning_rate": 1e-4,
    "backend_learning_rate": 5e-4,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
parser.add_argument("output", type=Path, help="a folder for the tables and the figure")
parser.add_argument("--checkpoint", default="facebook/wav2vec2-xls-r-1b")
parser.add_argument("--layers", type=int, default=12)
parser.add_argument("--precision", default="auto", choices=["auto", "float32", "bfloat16"])
parser.add_argument("--short", action="store_true", help="a tuning recipe for small corpora")
parser.add_argument("--no-eval", action="store_true", help="for a corpus without an eval split")
parser.add_argument("--repeats", type=int, default=5)
args = parser.parse_args()

names = ["train", "dev"] if args.no_eval else ["train", "dev", "eval"]
train, *held_out = (load_corpus(args.corpus, name) for name in names)

tuned = args.output / "front_end"
if tuned.exists():
    print(f"Using the front-end in {tuned}. Delete it to tune with other settings.")
else:
    recipe = iwax.FineTune(
        augment=None,
        precision=args.precision,
        checkpoint_dir=args.output / "epochs",
        **SHORT if args.short else {},
    )
    extractor = iwax.W2V2Extractor(
        args.checkpoint, n_layers=args.layers, finetune=recipe, precision=args.precision
    )
    iwax.save(extractor.fit(train.paths, train.labels, groups=train.speakers), tuned)

study = run_study(train, *held_out, extractor=iwax.load(tuned), n_repeats=args.repeats)
study.save(args.output)
print(study)
