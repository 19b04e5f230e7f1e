"""
Export to ONNX
==============

Write a fitted model as one file, and check that ONNX Runtime gives the same scores. This needs the
``onnx`` extra.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from sklearn.pipeline import make_pipeline

import iwax
from iwax.datasets import make_spoofing_corpus

corpus = make_spoofing_corpus(28, span=(0.1, 3.9), strength=2)
train, test = corpus[:24], corpus[24:]
model = make_pipeline(
    iwax.SincBandFilter(128, 8000),
    iwax.W2V2Extractor("facebook/wav2vec2-base-960h", n_layers=1, precision="float32"),
    iwax.IWAXClassifier(booster="linear", augment=None, temporal=False, bands=None),
).fit(train.paths, train.labels)

# %%
# The file holds the filter, the front-end and the head. It takes windows of 64,600 samples at
# 16 kHz, and gives the log-odds of spoof.
with tempfile.TemporaryDirectory() as folder:
    iwax.export_onnx(model, file := Path(folder, "detector.onnx"))
    session = onnxruntime.InferenceSession(file)

windows = np.asarray(iwax.Audio(test.paths))
(exported,) = session.run(["spoof_log_odds"], {"windows": windows})
for label, own, other in zip(test.labels, model.decision_function(windows), exported, strict=True):
    print(f"{label:8}  iwax {own:+.4f}  ONNX Runtime {other:+.4f}")
