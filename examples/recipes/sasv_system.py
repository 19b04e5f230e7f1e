"""The WildSpoof paper's system: WPT-XLSR-AASIST in front of a fusion of speaker embedders.

It trains the countermeasure on a corpus's train split, fits the cascade on its dev trials, and
writes and evaluates an ASVspoof 5 track 2 file. It wants a GPU.
"""

import argparse
from pathlib import Path

import iwax
from iwax.datasets import load_corpus, load_trials
from iwax.detectors import AASISTDetector
from iwax.metrics import evaluate
from iwax.sasv import ResNetEmbedder, SASVCascade, SpeakerVerifier, WavLMEmbedder

RESNETS = [f"Wespeaker/wespeaker-voxceleb-resnet{depth}-LM" for depth in (34, 293)]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="SpoofCeleb, ASVspoof 5 or ASVspoof 2019 LA")
parser.add_argument("output", type=Path, help="a folder for the cascade and the scores")
parser.add_argument("--resnets", nargs="+", default=RESNETS, help="hub names or paths")
parser.add_argument("--wavlm", help="UniSpeech's WavLM-Large checkpoint, which is not on the hub")
parser.add_argument("--checkpoint", help="the countermeasure's front-end, by default XLSR-53")
parser.add_argument("--layers", type=int)
parser.add_argument("--epochs", type=int)
parser.add_argument("--split", default="eval", help="the trials to report on")
args = parser.parse_args()

train = load_corpus(args.corpus, "train")
dev, test = (load_trials(args.corpus, split) for split in ("dev", args.split))
embedders = [ResNetEmbedder.from_checkpoint(source) for source in args.resnets]
embedders += [WavLMEmbedder.from_checkpoint(args.wavlm)] if args.wavlm else []

training = iwax.Training(epochs=args.epochs, augment=None, checkpoint_dir=args.output / "epochs")
countermeasure = AASISTDetector(
    "wpt_aasist", checkpoint=args.checkpoint, n_layers=args.layers, training=training
).fit(train.paths, train.labels, groups=train.speakers)

cascade = SASVCascade(countermeasure, SpeakerVerifier(embedders)).fit(dev)
iwax.save(cascade, args.output / "cascade")
cascade.write_scores(args.output / "scores.tsv", test)
print(evaluate(args.output / "scores.tsv", test))
