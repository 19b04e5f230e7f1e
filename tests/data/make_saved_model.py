"""Write a tiny model of the current format, with its scores, for later releases to open.

Run it once when the format's number rises. Never run it again for a released format.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from sklearn.pipeline import make_pipeline

import iwax
from iwax.persistence import FORMAT

folder = Path(__file__).parent.absolute() / f"format_{FORMAT}"
folder.mkdir()
torch.manual_seed(0)
config = transformers.Wav2Vec2Config(
    hidden_size=8,
    num_hidden_layers=1,
    num_attention_heads=2,
    intermediate_size=8,
    conv_dim=[8] * 7,
    num_conv_pos_embeddings=4,
    num_conv_pos_embedding_groups=2,
)
os.chdir(tempfile.mkdtemp())
transformers.Wav2Vec2Model(config).save_pretrained("tiny")

corpus = iwax.datasets.make_spoofing_corpus(40, strength=4, span=(0.2, 3.8))
model = make_pipeline(
    iwax.SincBandFilter(128, 8000),
    iwax.W2V2Extractor("tiny", n_layers=1, precision="float32"),
    iwax.IWAXClassifier(n_estimators=10, bands=[(0, 128), (2048, 4096)]),
).fit(corpus.paths, corpus.labels)
iwax.save(model, folder)

pitches = [150, 700, 2500, 3300, 6000]
tones = np.sin(2 * np.pi * np.outer(pitches, np.arange(80_000)) / 16_000)
expected = {
    "pitches_hz": pitches,
    "scores": model.decision_function(tones).tolist(),
    "channel_0_means": model[:-1].transform(tones).read_out()[:, 0].tolist(),
    "band_importance": model[-1].band_importance_.tolist(),
}

small = {"n_mels": 8, "hop_length": 512, "n_filters": 1, "lstm_units": 2, "dense_units": 4}
detector = iwax.detectors.SpectrogramDetector(epochs=1, **small).fit(corpus.paths, corpus.labels)
iwax.save(detector, folder / "spectrogram")
embedder = iwax.sasv.PrecomputedEmbedder([*"abcd"], np.random.default_rng(0).normal(size=(4, 3)))
verifier = iwax.sasv.SpeakerVerifier(embedder).enrol({"ann": ["a", "b"]})
iwax.save(
    verifier.fit([*"bcd"], ["target", "nontarget", "spoof"], speakers="ann"), folder / "verifier"
)
expected["spectrogram_scores"] = detector.decision_function(tones).tolist()
expected["verifier_scores"] = verifier.decision_function([*"abcd"], "ann").tolist()
(folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
