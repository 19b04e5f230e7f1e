import pickle

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import iwax
from iwax import FineTune, Training, W2V2Extractor
from iwax.detectors import AASISTDetector
from iwax.nn.aasist import IWAXAASIST, RawAASIST

CLIPS = np.random.default_rng(0).normal(0, [[0.01], [0.1], [1]], (3, 64_600)).astype(np.float32)


class RunsCode:
    def __reduce__(self):
        return pytest.fail, ("code from a checkpoint ran",)


@pytest.mark.parametrize("architecture", ["aasist_l", "w2v2_aasist", "wpt_aasist"])
def test_fit_score_and_reopen(checkpoint, tmp_path, architecture):
    front_end = {} if architecture == "aasist_l" else {"checkpoint": checkpoint, "n_layers": 1}
    model = AASISTDetector(architecture, training=Training(epochs=1), spoof_label=0, **front_end)
    model.fit(CLIPS[:2], [0, 1], X_val=CLIPS[1:], y_val=[0, 1])
    model.set_params(windows="disjoint")
    scores = model.decision_function([*CLIPS[:2], CLIPS[:2].ravel()])
    assert scores[2] == pytest.approx(-logsumexp(-scores[:2], b=0.5), abs=1e-4)
    assert model.history_["selected"].tolist() == [True]
    assert architecture == "aasist_l" or model.extractor_.standardize == ("wpt" in architecture)
    iwax.save(model, tmp_path)
    for copy in (iwax.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert copy.decision_function(CLIPS[:1])[0] == pytest.approx(scores[0], abs=1e-6)
    with pytest.raises(NotFittedError):
        clone(model).predict(CLIPS)


@pytest.mark.parametrize("names", [("bonafide", "spoof"), (1, 0)])
def test_from_extractor_is_the_trained_system(checkpoint, corpus, names):
    labels = np.where(corpus.labels == "spoof", names[1], names[0])
    finetune = FineTune(encoder="projected", epochs=3, batch_size=4, learning_rate=2e-3)
    tuned = W2V2Extractor(checkpoint, n_layers=1, finetune=finetune, device="cpu")
    tuned.fit(corpus.paths[:24], labels[:24], X_val=corpus.paths[24:36], y_val=labels[24:36])
    probabilities = AASISTDetector.from_extractor(tuned).predict_proba(corpus.paths[24:36])
    of_truth = probabilities[labels[24:36, None] == np.unique(labels)]
    selected = tuned.history_[tuned.history_["selected"]].iloc[0]
    assert -np.log(of_truth).mean() == pytest.approx(selected["val_loss"], rel=1e-3)
    assert selected["val_eer"] < 0.2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("master2"), "1 missing, such as master2"),
        (lambda weights: weights.update(extra=torch.ones(1)), "1 unexpected, such as extra"),
        (lambda weights: weights.update(master1=torch.ones(1)), "1 misshapen, such as master1"),
        (lambda weights: weights.update(master1=RunsCode()), "more than tensors"),
        (lambda weights: weights.clear(), "not the state dict"),
    ],
)
def test_checkpoints_load_strictly(tmp_path, change, message):
    weights = RawAASIST().state_dict()
    change(weights)
    torch.save(weights, tmp_path / "model.pth")
    with pytest.raises(ValueError, match=f"model.pth.*{message}"):
        AASISTDetector.from_checkpoint(tmp_path / "model.pth")


def test_the_iwax_authors_layout_with_old_names(make_checkpoint, tmp_path):
    checkpoint = make_checkpoint(pre_norm=True)
    extractor = W2V2Extractor(checkpoint, n_layers=2, standardize=False, device="cpu")
    backend = IWAXAASIST(32).eval()
    weights = backend.state_dict()
    for name, tensor in extractor.network.state_dict().items():
        weights[
            "w2v2.wav2vec2." + name.replace("parametrizations.weight.original0", "weight_g")
        ] = tensor
    torch.save({f"module.{name}": tensor for name, tensor in weights.items()}, tmp_path / "a.pth")
    with pytest.raises(ValueError, match="Pass checkpoint="):
        AASISTDetector.from_checkpoint(tmp_path / "a.pth")
    detector = AASISTDetector.from_checkpoint(
        tmp_path / "a.pth", checkpoint=checkpoint, device="cpu"
    )
    expected = -backend(extractor(CLIPS)).diff()[:, 0].detach()
    np.testing.assert_allclose(detector.decision_function(CLIPS), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"architecture": "rawnet"}, "architecture must be"),
        ({"checkpoint": "AASIST.pth"}, "from_checkpoint"),
        ({"architecture": "wpt_aasist", "training": FineTune()}, "does not go with"),
        ({"training": {"epochs": 1}}, "training must be"),
    ],
)
def test_bad_settings_are_named(params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        AASISTDetector(**params).fit(CLIPS[:2], [0, 1])
