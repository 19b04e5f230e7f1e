import pickle
import re

import numpy as np
import pytest
import torch
import transformers
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import iwax
from iwax import FineTune, IWAXClassifier, Pooling, W2V2Extractor
from iwax.audio import RawBoost
from iwax.detectors import AASISTDetector
from iwax.nn.frontend import standardize

CHANGES = {
    "top_layers": r"encoder\.layers\.1\.",
    "lora": r"encoder\.layers\.\d\.attention\.[qv]_proj\.weight",
    "wavelet_prompts": r"prompts\.",
}
WINDOWS = torch.randn(2, 64_600, generator=torch.Generator().manual_seed(0))


def untuned(checkpoint, method="top_layers", **settings):
    quick = {"encoder": "projected", "epochs": 1, "batch_size": 4, "learning_rate": 2e-3}
    finetune = FineTune(method, n_trained_layers=1, **quick | settings)
    return W2V2Extractor(checkpoint, n_layers=2, finetune=finetune, device="cpu")


@pytest.fixture(scope="module", params=CHANGES)
def tuned(request, checkpoint, corpus):
    extractor = untuned(checkpoint, request.param, epochs=6, batch_size=8)
    return extractor.fit(corpus.paths[:20], corpus.labels[:20])


def test_exactly_the_intended_weights_change(tuned, checkpoint):
    before, after = W2V2Extractor(checkpoint, n_layers=2).cpu().state_dict(), tuned.state_dict()
    changed = {name for name in after if name not in before or not after[name].equal(before[name])}
    assert changed == {name for name in after if re.search(CHANGES[tuned.finetune.method], name)}
    assert changed


def test_the_loss_falls(tuned):
    losses = tuned.history_["train_loss"]
    assert losses[-2:].mean() < 0.7 * losses[:2].mean()


def test_the_fast_path_and_the_time_axis_survive(tuned, forward_passes):
    frames = np.asarray(tuned.transform(WINDOWS))
    assert sum(forward_passes) == 2
    np.testing.assert_allclose(frames, tuned(WINDOWS).detach(), atol=1e-4)
    clicked = WINDOWS[:1].clone()
    clicked[0, 32_100:32_300] += 3
    assert np.abs(tuned.transform(clicked)[0] - frames[0]).sum(1).argmax() == 100


def test_inner_layers_agree_on_both_passes(tuned):
    readout = Pooling([0, 1, "ff2", -1], ["mean", "log_delta"])
    expected = readout(tuned.front_end(standardize(WINDOWS), readout.layers)).detach()
    np.testing.assert_allclose(tuned.transform(WINDOWS).read_out(readout), expected, atol=1e-3)


def test_saved_and_pickled_models_score_the_same(tuned, corpus, tmp_path):
    paths = corpus.paths[20:24]
    expected = AASISTDetector.from_extractor(tuned).decision_function(paths)
    iwax.save(tuned, tmp_path)
    for copy in (iwax.load(tmp_path), pickle.loads(pickle.dumps(tuned))):
        np.testing.assert_array_equal(copy.transform(paths), tuned.transform(paths))
        np.testing.assert_array_equal(
            AASISTDetector.from_extractor(copy).decision_function(paths), expected
        )
        assert copy.transform(corpus.paths).tuned_on.sum() == 16
        assert copy.history_.equals(tuned.history_)


@pytest.mark.parametrize("method", CHANGES)
@pytest.mark.parametrize(
    "settings", [{}, {"pre_norm": True}, {"pre_norm": True, "hidden_act": "relu"}]
)
def test_training_computes_what_the_stock_network_does(make_checkpoint, method, settings):
    checkpoint, gradients = make_checkpoint(**settings), []
    for recomputes in (True, False):
        extractor = untuned(checkpoint, method, gradient_checkpointing=recomputes)
        torch.manual_seed(0)
        tunable = extractor.front_end.for_tuning(extractor.finetune).eval()
        front_end = tunable.front_end
        frames = front_end(WINDOWS, [front_end.backend_layer])[0]
        torch.testing.assert_close(tunable(WINDOWS), frames, atol=1e-4, rtol=0)

        noisy = [
            name
            for name, part in tunable.train().front_end.network.named_modules()
            if part.training
        ]
        assert all(re.match(r"encoder\.layers\.1|prompts", name) for name in noisy)
        assert bool(noisy) == (method != "lora")
        runs = []
        front_end.network.encoder.layers[1].attention.register_forward_pre_hook(
            lambda *_, runs=runs: runs.append(1)
        )
        learning = [p for p in tunable.parameters() if p.requires_grad]
        gradients.append(torch.autograd.grad(tunable(WINDOWS)[..., 0].sum(), learning))
        assert len(runs) == 1 + recomputes
    torch.testing.assert_close(*gradients)


def test_wavlm_is_tuned_or_refused_before_any_audio_is_read(make_checkpoint, corpus, tmp_path):
    checkpoint = make_checkpoint(transformers.WavLMModel, pre_norm=True)
    tuned = untuned(checkpoint, gradient_checkpointing=True)
    after = tuned.fit(corpus.paths[:10], corpus.labels[:10]).state_dict()
    before = W2V2Extractor(checkpoint, n_layers=2).cpu().state_dict()
    changed = {name for name in after if not after[name].equal(before[name])}
    assert changed == {name for name in after if "layers.1." in name and "encoder" in name}
    iwax.save(tuned, tmp_path)
    for method in ("lora", "wavelet_prompts"):
        with pytest.raises(ValueError, match=r"Use .*method"):
            untuned(checkpoint, method).fit(["gone.wav"] * 10, corpus.labels[:10])


def test_fit_and_clone_start_again(checkpoint, corpus):
    clips = corpus.paths[:10], corpus.labels[:10]
    extractor = untuned(checkpoint)
    first = np.asarray(extractor.fit_transform(*clips))
    np.testing.assert_array_equal(extractor.fit_transform(*clips), first)
    with pytest.raises(NotFittedError):
        clone(extractor).transform(clips[0])
    with pytest.raises(FileNotFoundError):
        extractor.fit([*clips[0][:9], "gone.wav"], clips[1])
    np.testing.assert_array_equal(extractor.transform(clips[0]), first)


def test_settings_can_be_searched(checkpoint):
    model = IWAXClassifier(W2V2Extractor(checkpoint, finetune=FineTune()))
    twin = clone(model).set_params(extractor__finetune__learning_rate=0.5)
    assert twin.extractor.finetune.resolved().learning_rate == 0.5
    assert model.extractor.finetune.resolved().learning_rate == 5e-6


def test_mixed_precision_and_another_family(make_checkpoint, corpus):
    checkpoint, clips = make_checkpoint(transformers.HubertModel), corpus[:10]
    losses = [
        untuned(checkpoint, precision=precision)
        .fit(clips.paths, clips.labels)
        .history_["val_loss"][0]
        for precision in ("float32", "bfloat16")
    ]
    assert 0 < abs(losses[0] - losses[1]) < 0.1


def test_a_users_own_augmentation_does_not_stop_a_save(checkpoint, corpus, tmp_path):
    clips, augment = (corpus.paths[:10], corpus.labels[:10]), [RawBoost(3), lambda x, rng: -x]
    weights = {"bonafide": 9, "spoof": 1}
    iwax.save(untuned(checkpoint, augment=augment, class_weight=weights).fit(*clips), tmp_path)
    loaded = iwax.load(tmp_path)
    assert (loaded.finetune.augment[0].algorithm, loaded.finetune.class_weight) == (3, weights)
    with pytest.raises(ValueError, match="<lambda> was not saved"):
        loaded.fit(*clips)
