"""Write one tiny model of each kind that release 0.2.0 could save, with what it gives.

It was run once, with that release. Never run it again for format 2.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import joblib
import numpy as np
import torch
import transformers
from probe import observe, write_clips, write_probes
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import iwax
from iwax.calibration import LLRCalibrator
from iwax.detectors import AASISTDetector
from iwax.persistence import FORMAT
from iwax.sasv import CustomEmbedder, PrecomputedEmbedder, SASVCascade, SpeakerVerifier


def make_extractor(**params):
    return iwax.W2V2Extractor("tiny", n_layers=2, precision="float32", **params)


def make_classifier(*extractor, **params):
    return iwax.IWAXClassifier(
        *extractor, n_estimators=10, bands=[(0, 128), (2048, 4096)], **params
    )


def make_compressible(weights):
    """Make AASIST's large tensors repeat themselves, so that 1.2 MB shrinks to a tenth."""
    for tensor in weights.values():
        if tensor.numel() > 500:
            start = tensor.flatten()[:251].numpy()
            tensor.copy_(torch.from_numpy(np.resize(start, tensor.shape)))


def fit_cascade(countermeasure, embedder):
    trials = ["target", "spoof", "nontarget", "target"] * 4
    verifier = SpeakerVerifier(embedder).enrol({"ann": other_clips[:1]})
    return SASVCascade(countermeasure, verifier).fit(other_clips, trials, speakers="ann")


folder = Path(__file__).parent.absolute() / f"format_{FORMAT}" / "unbalanced"
folder.mkdir()
os.chdir(tempfile.mkdtemp())
torch.manual_seed(0)
config = transformers.Wav2Vec2Config(
    hidden_size=8,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=8,
    conv_dim=[8] * 7,
    num_conv_pos_embeddings=4,
    num_conv_pos_embedding_groups=2,
    initializer_range=0.3,  # with the usual 0.02, the layers would hardly change a score
)
transformers.Wav2Vec2Model(config).save_pretrained("tiny")

clips = write_clips("train", [64_600] * 40, seed=0)
other_clips, probes = write_clips("other", [64_600] * 16, seed=2), write_probes()
labels = np.array(["bonafide", "spoof", "bonafide", "bonafide"] * 10)
words = np.where(labels == "spoof", "fake", "real")  # here the spoofs sort first
brief = {"epochs": 1, "batch_size": 2, "learning_rate": 1e-2}

models = {}
for name, method, readout in [
    ("tuned", "top_layers", 0.5),
    ("prompted", "wavelet_prompts", "mean"),
]:
    finetune = iwax.FineTune(method, n_trained_layers=1, **brief)
    extractor = make_extractor(finetune=finetune).fit(clips[:12], labels[:12])
    make_compressible(extractor.backend_weights_)
    classifier = make_classifier(readout=readout).fit(extractor.transform(clips), labels)
    models[name] = make_pipeline(extractor, classifier)
    models[f"aasist_{name}"] = AASISTDetector.from_extractor(extractor)

raw = AASISTDetector("aasist_l", training=iwax.Training(**brief))
models["aasist_raw"] = raw.fit(clips[:8], words[:8], X_val=clips[8:10], y_val=words[8:10])
make_compressible(raw.weights_)

frozen = make_pipeline(iwax.SincBandFilter(128, 8000), make_extractor(), make_classifier())
models["calibrator"] = LLRCalibrator(frozen.fit(clips, words)).fit(other_clips, words[:16])
models["lightgbm"] = make_classifier(make_extractor(), booster="lightgbm").fit(clips, labels)
models["mean_readout"] = make_pipeline(make_extractor(readout="mean"), make_classifier())
models["mean_readout"].fit(clips, labels)
embeddings = np.random.default_rng(0).normal(size=(22, 4))
models["cascade"] = fit_cascade(frozen, PrecomputedEmbedder(other_clips + probes, embeddings))

for name, model in models.items():
    iwax.save(model, folder / name)
    if any(file.stat().st_size > 200_000 for file in (folder / name).iterdir()):
        shutil.make_archive(str(folder / name), "zip", folder / name)
        shutil.rmtree(folder / name)

scaled = make_pipeline(make_extractor(readout="mean"), StandardScaler(), make_classifier())
pickled = {
    "scaler": scaled.fit(clips, labels),
    "custom_embedder": fit_cascade(frozen, CustomEmbedder(torch.nn.AdaptiveMaxPool1d(64))),
}
for name, model in pickled.items():
    joblib.dump(model, folder / f"{name}.joblib")

expected = {name: observe(model, probes) for name, model in (models | pickled).items()}
(folder / "expected.json").write_text(json.dumps(expected) + "\n")
