"""A front-end, a read-out, a head and a detector from outside: one class and one line each."""

import io
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from torch import nn

import iwax
from iwax import IWAXClassifier, W2V2Extractor, load_audio, sasv
from iwax.calibration import LLRCalibrator
from iwax.classifier import BOOSTERS, Booster
from iwax.datasets import make_spoofing_corpus
from iwax.detection import Detector, Scorer
from iwax.explain import attribute, scan
from iwax.nn import FRONT_ENDS, FrontEnd, Geometry
from iwax.persistence import register

BAND = (2200, 3800)


def log_spectrum(windows):
    """Return 25 bands of 320 Hz, in frames of shape (batch, n_frames, 25)."""
    frames = windows.unfold(1, 400, 320) * torch.hann_window(400, device=windows.device)
    power = torch.view_as_real(torch.fft.rfft(frames)[..., :200]).square().sum(3)
    return (power.unflatten(2, (25, 8)).sum(3) + 1e-4).log()


class Spectral(FrontEnd):
    @classmethod
    def build(cls, config):
        return nn.Linear(25, config["width"])

    @property
    def geometry(self):
        return Geometry(n_layers=0, n_channels=self.settings["width"])

    def forward(self, windows, layers=(-1,)):
        return [self.network((log_spectrum(windows) / 2).exp())] * len(layers)


@register
@dataclass(frozen=True)
class SoftPeak:
    layers: tuple = (-1,)

    def __call__(self, states):
        return states[0].logsumexp(1)

    def columns(self, geometry):
        channels = range(geometry.n_channels)
        return pd.DataFrame({"layer": -1, "statistic": "peak", "channel": channels})


class NearestMean(Booster):
    def __init__(self, line):
        self.line = line

    @classmethod
    def train(cls, X, y, weights, **params):
        true, false = X[y].mean(0), X[~y].mean(0)
        return cls(np.stack([(true - false) / X.var(0), (true + false) / 2]))

    def contributions(self, X):
        return np.column_stack([self.line[0] * (X - self.line[1]), np.zeros(len(X))])

    def importance(self, kind):
        return self.line[0] ** 2

    def to_bytes(self):
        np.save(stream := io.BytesIO(), self.line)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data):
        return cls(np.load(io.BytesIO(data)))


@register
class Loudest(Detector):
    def __init__(self, band=9):
        self.band = band

    def fit(self, X, y):
        self.classes_, self.level_ = np.unique(y), 0.0
        self.level_ = float(self.decision_function(X).mean())
        return self.fit_shift(X)

    def as_module(self, at=None):
        embed = lambda windows: log_spectrum(windows).logsumexp(1)  # noqa: E731
        return Scorer(nn.Identity(), embed, lambda peaks: 3 * peaks[:, self.band] - self.level_)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(FRONT_ENDS, "spectral", Spectral)
    monkeypatch.setitem(BOOSTERS, "nearest_mean", NearestMean)


@pytest.fixture(scope="module")
def planted():
    return make_spoofing_corpus(120, band=BAND, span=0.6, strength=12)


def make_model(kind, checkpoint, folder):
    extractor, quick = W2V2Extractor(checkpoint, n_layers=1), {"bands": [BAND], "n_estimators": 50}
    match kind:
        case "front-end":
            (folder / "config.json").write_text(json.dumps({"model_type": "spectral", "width": 25}))
            weights = {"weight": torch.eye(25), "bias": torch.zeros(25)}
            safetensors.torch.save_file(weights, folder / "model.safetensors")
            return IWAXClassifier(W2V2Extractor(folder), **quick)
        case "read-out":
            return IWAXClassifier(extractor, readout=SoftPeak(), **quick)
        case "head":
            return IWAXClassifier(extractor, booster="nearest_mean", **quick)
    return Loudest()


@pytest.mark.parametrize("kind", ["front-end", "read-out", "head", "detector"])
def test_every_tool_works_on_it(kind, checkpoint, planted, tmp_path):
    model = make_model(kind, checkpoint, tmp_path).fit(planted.paths[:90], planted.labels[:90])
    model = LLRCalibrator(model).fit(planted.paths[90:110], planted.labels[90:110])
    clips, labels = planted.paths[110:], planted.labels[110:]
    assert model.score(clips, labels) >= 0.8

    start, end = planted.table.loc[111, ["start", "end"]]
    why = attribute(model, clips[1])
    assert start < why.peak[0] < end
    assert BAND[0] < why.peak[1] < BAND[1]
    assert why.shift_score > 0

    timeline = scan(model, np.concatenate([load_audio(clips[row]) for row in (0, 2, 1, 4, 6)]))
    assert abs(timeline.times[timeline.spoof_scores.argmax()] - (8.075 + start + 0.3)) < 2.3

    embedder = sasv.PrecomputedEmbedder(clips, np.random.default_rng(0).normal(size=(10, 3)))
    trials = np.where(labels == "spoof", "spoof", np.resize(["target"] * 2 + ["nontarget"] * 2, 10))
    verifier = sasv.SpeakerVerifier(embedder).enrol({"ann": clips[:1]})
    cascade = sasv.SASVCascade(model, verifier).fit(clips, trials, speakers="ann")
    decisions = cascade.decide(clips, "ann")
    assert np.mean((decisions["reason"] == "spoof") == (labels == "spoof")) >= 0.8

    iwax.save(cascade, tmp_path / "saved")
    pd.testing.assert_frame_equal(iwax.load(tmp_path / "saved").decide(clips, "ann"), decisions)


def test_a_name_of_ours_cannot_be_taken():
    with pytest.raises(ValueError, match="Rename yours"):
        register(type("Pooling", (), {}))
