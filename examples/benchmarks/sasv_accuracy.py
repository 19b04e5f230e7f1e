"""From audio to a report on the dev trials of ASVspoof 2019 LA, with and without the cascade.

The embedder is Resemblyzer's small LSTM (Resemble AI, Apache-2.0), whose weights come with
``pip install --no-deps resemblyzer``. Their file is in an old format that torch 2.13 reads safely
and 2.16 does not. Each half of the speakers gets the other's thresholds.
"""

import argparse
from importlib.metadata import distribution

import librosa
import numpy as np
import pandas as pd
import torch
from sklearn.pipeline import make_pipeline

from iwax import IWAXClassifier, W2V2Extractor
from iwax.datasets import load_corpus, load_trials
from iwax.metrics import sasv_metrics
from iwax.sasv import SASVCascade, SpeakerVerifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", help="the LA folder")
parser.add_argument("--cache-dir")
args = parser.parse_args()

file = distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt")
weights = torch.load(file, "cpu", weights_only=True)["model_state"]
lstm, linear = torch.nn.LSTM(40, 256, 3, batch_first=True), torch.nn.Linear(256, 256)
torch.nn.ModuleDict({"lstm": lstm, "linear": linear}).load_state_dict(
    {name: tensor for name, tensor in weights.items() if not name.startswith("similarity")}
)


def resemblyzer(waveform: np.ndarray) -> torch.Tensor:
    waveform = waveform * max(1, 10 ** (-30 / 20) / waveform.std())
    mel = librosa.feature.melspectrogram(
        y=waveform, sr=16_000, n_fft=400, hop_length=160, n_mels=40
    )
    mel = librosa.util.fix_length(mel, size=max(160, mel.shape[1]))
    _, (states, _) = lstm(torch.tensor(mel).unfold(1, 160, 77).permute(1, 2, 0))
    return torch.nn.functional.normalize(linear(states[-1]).relu()).mean(0)


train, trials = load_corpus(args.corpus, "train"), load_trials(args.corpus, "dev")
extractor = W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=2, cache_dir=args.cache_dir)
classifier = IWAXClassifier(bands=None, augment=None, windows="disjoint")
detector = make_pipeline(extractor, classifier).fit(train.paths, train.labels)

first = np.isin(trials.speakers, np.unique(trials.speakers)[::2])
cascade = SASVCascade(detector, SpeakerVerifier(resemblyzer))
decisions = pd.concat([cascade.fit(trials[~half]).decide(trials[half]) for half in (first, ~first)])
labels = np.append(trials.labels[first], trials.labels[~first])
columns = {"verifier alone": "asv_score", "cascade": "sasv_score"}
report = pd.DataFrame({name: sasv_metrics(labels, decisions[c]) for name, c in columns.items()})
print(trials)
print(report.loc[["sv_eer", "spf_eer", "sasv_eer", "min_adcf"]].round(4))
