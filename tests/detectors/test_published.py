"""Published detectors, from made-up files in their authors' layouts."""

import json
import pickle
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

import iwax
from iwax import SincBandFilter, W2V2Extractor, load_pretrained, sasv
from iwax.calibration import LLRCalibrator
from iwax.detectors import AASISTDetector, PublishedDetector
from iwax.explain import attribute, scan
from iwax.nn import Geometry
from iwax.nn.aasist import RawAASIST
from iwax.nn.published.families import FAMILIES
from iwax.nn.published.names import rename
from iwax.nn.published.systems import read_system

WINDOW = 64_600
XLS_R_300M = {"width": 1024, "n_layers": 24, "n_inner": 4096, "n_conv": 512, "taps": 128}
CLASSIFIERS = {
    "wav2vec2": transformers.Wav2Vec2ForSequenceClassification,
    "wavlm": transformers.WavLMForSequenceClassification,
    "hubert": transformers.HubertForSequenceClassification,
}


def noise(*lengths):
    rng = np.random.default_rng(0)
    return [rng.normal(0.01, 0.05, length).astype(np.float32) for length in lengths]


def fairseq_shapes(width=64, n_layers=2, n_inner=48, n_conv=8, taps=16, kind="layer"):
    """List the tensors of a backbone that fairseq pre-trained. HuBERT is the third kind."""
    modules = {
        "layer_norm": [n_conv],
        "post_extract_proj": [width, n_conv],
        "encoder.layer_norm": [width],
        "final_proj": [8, width],
    }
    shapes = {
        "mask_emb": [width],
        "encoder.pos_conv.0.bias": [width],
        "encoder.pos_conv.0.weight_g": [1, 1, taps],
        "encoder.pos_conv.0.weight_v": [width, width // 16, taps],
    }
    if kind == "hubert":
        shapes["label_embs_concat"] = [504, 8]
    else:
        shapes["quantizer.vars"] = [1, 8, 4]
        modules |= {"quantizer.weight_proj": [8, n_conv], "project_q": [8, 8]}
    for number, kernel in enumerate([10, 3, 3, 3, 3, 2, 2]):
        layer = f"feature_extractor.conv_layers.{number}"
        shapes[f"{layer}.0.weight"] = [n_conv, n_conv if number else 1, kernel]
        if kind == "layer":
            shapes[f"{layer}.0.bias"] = [n_conv]
        if kind != "group" or number == 0:
            modules[f"{layer}.2" if kind == "group" else f"{layer}.2.1"] = [n_conv]
    for number in range(n_layers):
        parts = {f"self_attn.{part}_proj": [width, width] for part in ("q", "k", "v", "out")}
        parts |= {"self_attn_layer_norm": [width], "final_layer_norm": [width]}
        parts |= {"fc1": [n_inner, width], "fc2": [width, n_inner]}
        modules |= {f"encoder.layers.{number}.{name}": shape for name, shape in parts.items()}
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return shapes


def make_weights(name, **sizes):
    """Return random tensors as a family names them. The parity tests vouch for the back-ends."""
    torch.manual_seed(0)
    family, front = FAMILIES[name], {}
    for key, shape in fairseq_shapes(**sizes).items():
        front[key] = torch.randn(shape) / np.prod(shape[1:]) ** 0.5
    width = len(front["mask_emb"])
    if not family.has_fairseq_names:
        config = transformers.Wav2Vec2Config(
            hidden_size=width,
            num_hidden_layers=sizes.get("n_layers", 2),
            intermediate_size=sizes.get("n_inner", 48),
            conv_dim=[sizes.get("n_conv", 8)] * 7,
            num_attention_heads=16,
            feat_extract_norm="layer",
            do_stable_layer_norm=True,
            conv_bias=True,
            mask_time_prob=0,
        )
        front = transformers.Wav2Vec2Model(config).state_dict()
    backend = family.make_backend(SimpleNamespace(geometry=Geometry(0, width))).state_dict()
    weights = {family.prefixes[0] + key: tensor for key, tensor in front.items()}
    return weights | {
        rename(key, family.backend_names): t.contiguous() for key, t in backend.items()
    }


@pytest.fixture(scope="module")
def make_classifier(make_checkpoint):
    def make(kind="wav2vec2", labels=("real", "fake"), **fields):
        id2label = dict(enumerate(labels))
        folder = make_checkpoint(
            CLASSIFIERS[kind], id2label=id2label, initializer_range=0.2, **fields
        )
        return Path(folder)

    return make


@pytest.fixture(scope="module")
def folders(tmp_path_factory, make_classifier):
    """A folder for each family, as it is on the hub."""
    files = {
        "AntiDeepfake": "model.safetensors",
        "Spectra-AASIST": "model.safetensors",
        "XLSR-AASIST": "LA_model.pth",
        "Nes2Net-X": "nes2net_x_DF1.65.pth",
        "XLSR-SLS": "MMpaper_model.pth",
    }
    found = {"transformers classifier": make_classifier(use_weighted_layer_sum=True)}
    for family, name in files.items():
        folder = found[family] = tmp_path_factory.mktemp("model")
        save = torch.save if name.endswith(".pth") else safetensors.torch.save_file
        save(make_weights(family), folder / name)
        (folder / "README.md").write_text("A model card.")
    transformers.Wav2Vec2Config().save_pretrained(found["AntiDeepfake"])  # it misleads, as theirs
    return found


@pytest.fixture(scope="module", params=FAMILIES)
def detector(request, folders):
    detector = load_pretrained(folders[request.param], device="cpu")
    assert detector.family_ == request.param
    return detector


def stock_scores(folder, clips, spoof_logit=1):
    model = transformers.AutoModelForAudioClassification.from_pretrained(folder)
    preprocess = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs = [preprocess(clip, sampling_rate=16_000, return_tensors="pt") for clip in clips]
    logits = torch.cat([model(**one).logits for one in inputs]).detach().numpy()
    return logits[:, spoof_logit] - logits[:, 1 - spoof_logit]


# Reading files.


@pytest.mark.parametrize(
    ("kind", "width", "n_layers", "n_heads", "n_tensors"),
    [
        ("group", 768, 12, 12, 220),
        ("layer", 1024, 24, 16, 431),
        ("layer", 1280, 48, 16, 815),
        ("layer", 1920, 48, 16, 815),
        ("hubert", 1280, 48, 16, 804),
    ],
)
def test_antideepfake_at_full_size(kind, width, n_layers, n_heads, n_tensors):
    sizes = XLS_R_300M | {"width": width, "n_layers": n_layers, "n_inner": 4 * width}
    with torch.device("meta"):
        weights = make_weights("AntiDeepfake", kind=kind, **sizes)
    (_, config, _), kept = read_system(FAMILIES["AntiDeepfake"], weights, None, None)
    assert len(weights) == n_tensors == len(kept) + (4 if kind == "hubert" else 8)
    assert config["num_attention_heads"] == n_heads
    assert config["do_stable_layer_norm"] == (kind != "group")


def test_spectra_aasist_at_full_size():
    with torch.device("meta"):
        weights = make_weights("Spectra-AASIST", **XLS_R_300M)
    _, kept = read_system(FAMILIES["Spectra-AASIST"], weights, None, None)
    assert len(kept) == 779
    header = 1_264_151_840 - sum(tensor.nbytes for tensor in kept.values())
    assert 100 < header / 779 < 140  # bytes for a tensor's name, shape and offsets


@pytest.mark.parametrize("fault", ["missing", "unexpected", "misshapen"])
def test_a_faulty_tensor_is_refused_by_its_name_in_the_file(detector, folders, fault, tmp_path):
    folder = shutil.copytree(folders[detector.family_], tmp_path / "copy")
    (file,) = [*folder.glob("*.pth"), *folder.glob("*.safetensors")]
    weights = (
        torch.load(file) if file.suffix == ".pth" else safetensors.torch.load(file.read_bytes())
    )
    file.unlink()
    patterns = [
        r"conv_layers\.0\.(2|layer_norm).*weight",
        r"layers\.0\..*(fc1|intermediate_dense)\.weight",
        r"layers\.1\.(self_attn_)?layer_norm\.bias",
        r"(proj_fc|out_layer|\.fc|fc3|classifier)\.weight",
    ]
    for pattern in patterns:
        name, faulty = next(key for key in weights if re.search(pattern, key)), dict(weights)
        if fault == "missing":
            del faulty[name]
        else:
            name += "_extra" * (fault == "unexpected")
            faulty[name] = torch.zeros(5, 3)
        torch.save(faulty, folder / "faulty.pth")
        with pytest.raises(ValueError, match=rf"faulty.pth.*fit: 1 {fault}, such as {name}\. "):
            load_pretrained(folder / "faulty.pth")


def test_what_is_no_detector_is_refused(checkpoint, tmp_path):
    with pytest.raises(ValueError, match=rf"{checkpoint}: Its layout is unknown.*encoder\."):
        load_pretrained(checkpoint)
    with pytest.raises(FileNotFoundError, match=r"has no iwax\.json or model\.safetensors"):
        load_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent\.pth is not a file"):
        load_pretrained("absent.pth")
    torch.save({"code": SimpleNamespace()}, tmp_path / "a.pth")
    with pytest.raises(ValueError, match=r"a\.pth.*holds more than tensors"):
        load_pretrained(tmp_path)
    torch.save({}, tmp_path / "b.ckpt")
    with pytest.raises(ValueError, match="2 checkpoints"):
        load_pretrained(tmp_path)
    with pytest.raises(NotFittedError, match="load_pretrained"):
        PublishedDetector().predict(noise(800))


def test_aasist_files(tmp_path):
    torch.save(RawAASIST(light=True).state_dict(), tmp_path / "AASIST-L.pth")
    detector = load_pretrained(tmp_path, device="cpu")
    assert isinstance(detector, AASISTDetector)
    assert (detector.architecture, detector.device) == ("aasist_l", "cpu")
    with pytest.raises(ValueError, match="no labels for spoof_label"):
        load_pretrained(tmp_path, spoof_label=1)


def test_half_precision_weights_outlive_their_file(folders, tmp_path):
    weights = {name: tensor.half() for name, tensor in make_weights("AntiDeepfake").items()}
    torch.save(weights, tmp_path / "mms_300m.ckpt")
    detector = load_pretrained(tmp_path / "mms_300m.ckpt")
    (tmp_path / "mms_300m.ckpt").write_bytes(b"")
    expected = load_pretrained(folders["AntiDeepfake"]).decision_function(noise(9000))
    assert detector.decision_function(noise(9000)) == pytest.approx(expected, abs=1e-2)


# The classifiers of transformers.


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("labels", [("bona-fide", "spoof"), ("AIVoice", "HumanVoice")])
def test_classifiers_match_the_stock_class(make_classifier, kind, weighted, pre_norm, labels):
    fields = {"use_weighted_layer_sum": weighted, "pre_norm": pre_norm, "normalize": pre_norm}
    folder, clips = make_classifier(kind, labels, **fields), noise(9000, 70_001)
    expected = stock_scores(folder, clips, spoof_logit=int(labels[1] == "spoof"))
    assert abs(expected).max() > 1e-2
    assert load_pretrained(folder, device="cpu").decision_function(clips) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("fields", [{"feat_proj_layer_norm": False}, {"conv_pos_batch_norm": True}])
def test_huberts_that_the_fused_pass_would_get_wrong(make_classifier, fields, forward_passes):
    clips = noise(9000)
    for folder in (make_classifier("hubert", **fields), make_classifier("hubert")):
        found = load_pretrained(folder, device="cpu").decision_function(clips)
        assert found == pytest.approx(stock_scores(folder, clips), abs=1e-4)
    assert forward_passes == [1]


def test_an_older_weighted_sum_reads_the_final_norm(make_classifier):
    folder, clips = (
        make_classifier(use_weighted_layer_sum=True, pre_norm=True, normalize=False),
        noise(9000),
    )
    model = transformers.AutoModelForAudioClassification.from_pretrained(folder)
    outputs = model.wav2vec2(torch.tensor(clips[0])[None], output_hidden_states=True)
    states = torch.stack([*outputs.hidden_states[:-1], outputs.last_hidden_state], 3)
    logits = model.classifier(model.projector(states @ model.layer_weights.softmax(0)).mean(1))
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(
        json.dumps(config | {"transformers_version": "4.57.0.dev0"})
    )
    found = load_pretrained(folder, device="cpu").decision_function(clips)
    assert found == pytest.approx([logits.diff().item()], abs=1e-4)
    assert found != pytest.approx(stock_scores(folder, clips), abs=1e-2)


@pytest.mark.parametrize("labels", [("LABEL_0", "LABEL_1"), ("real", "not fake"), ("1", "0")])
def test_uncertain_labels_must_be_named(make_classifier, labels):
    folder, clips = make_classifier(labels=labels), noise(9000)
    with pytest.raises(ValueError, match=rf"{labels[1]}.*spoof_label"):
        load_pretrained(folder)
    with pytest.raises(ValueError, match="spoof_label='spoof' must be one of"):
        load_pretrained(folder, spoof_label="spoof")
    for spoof_label, logit in [(labels[0], 0), (labels[1], 1), (0, 0), (1, 1)]:
        detector = load_pretrained(folder, spoof_label=spoof_label, device="cpu")
        assert detector.classes_.tolist() == ["bonafide", "spoof"]
        assert detector.decision_function(clips) == pytest.approx(
            stock_scores(folder, clips, logit), abs=1e-4
        )


def test_a_classifier_of_something_else_is_refused(make_classifier):
    with pytest.raises(ValueError, match=r"3 label.*angry"):
        load_pretrained(make_classifier(labels=["angry", "happy", "sad"]))


# Lengths and preprocessing.


@pytest.mark.parametrize("taps", [7, 128, 256])
def test_the_fused_pass_at_any_length(make_checkpoint, taps):
    extractor = W2V2Extractor(
        make_checkpoint(num_conv_pos_embeddings=taps), n_layers=1, device="cpu"
    )
    fused = extractor.front_end.for_inference(torch.float32)
    for n_frames in (1, 200, 201, 202, 3 * 73, 3 * 73 + 1, 500):
        clips = torch.tensor(np.array(noise(*[80 + 320 * n_frames] * 2)))
        with torch.no_grad():
            torch.testing.assert_close(
                fused(clips, [0]), extractor.front_end(clips, [0]), atol=1e-4, rtol=0
            )


def test_a_long_recording_goes_in_even_pieces(folders):
    detector = load_pretrained(folders["AntiDeepfake"], device="cpu")
    short, longest_whole, long = noise(8000, 480_000, 990_000)
    assessment = detector.assess([short, long, longest_whole])
    rows, lengths = assessment.places["row"], assessment.places["end"] - assessment.places["start"]
    assert lengths.tolist() == [8000, 330_000, 330_000, 330_000, 480_000]
    alone = detector.decision_function(np.split(long, 3))
    assert assessment.window_scores[rows == 1] == pytest.approx(alone, abs=1e-5)
    assert assessment.scores[1] == pytest.approx(np.log(np.exp(alone).mean()), abs=1e-5)
    first = detector.set_params(windows="first").decision_function([long, short])
    as_windows = [long[:WINDOW], np.resize(short, WINDOW)]
    assert first == pytest.approx(detector.set_params(windows="all").decision_function(as_windows))


def test_spectra_aasist_filters_a_clip_before_it_repeats(folders):
    detector, (clip,) = load_pretrained(folders["Spectra-AASIST"], device="cpu"), noise(1000)
    window = np.resize(np.append(clip[0], clip[1:] - 0.97 * clip[:-1]), WINDOW)
    system = detector.network_
    logits = system.backend.out_layer(system.embed(torch.tensor(window)[None]))
    assert detector.decision_function([clip]) == pytest.approx([-logits.diff().item()], abs=1e-5)


def test_any_clip_scores_the_same_alone(detector):
    clips = [*noise(1, 399, 400, 9000, 9000), np.zeros(500)]
    together = detector.decision_function(clips)
    alone = [detector.decision_function([clip])[0] for clip in clips]
    assert together == pytest.approx(alone, abs=1e-5)


# The rest of iwax.


def test_copies(detector, tmp_path):
    expected = detector.decision_function(clips := noise(9000))
    iwax.save(detector, tmp_path)
    copies = [clone(detector), clone(FrozenEstimator(detector)), iwax.load(tmp_path)]
    for twin in [*copies, pickle.loads(pickle.dumps(detector))]:
        assert twin.decision_function(clips) == pytest.approx(expected, abs=1e-6)
    assert detector.licence_ in repr(twin)
    assert detector.trained_on_ in repr(twin)


def test_the_module_exports_with_its_preprocessing(detector):
    windows = torch.tensor(np.array(noise(WINDOW, WINDOW, WINDOW)))
    batch = {0: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(detector.as_module(), (windows[:2],), dynamic_shapes=[batch])
    found = exported.module()(windows).tolist()
    assert found == pytest.approx(detector.decision_function(windows), abs=1e-4)


def test_scan_and_attribute(detector):
    short, recording = noise(20_000, WINDOW + 32_000)
    windows = [recording[start:][:WINDOW] for start in (0, 16_000, 32_000)]
    assert scan(detector, recording).spoof_scores == pytest.approx(
        detector.decision_function(windows), abs=1e-5
    )
    why = attribute(detector, short, n_steps=1)
    assert why.margin == pytest.approx(detector.decision_function([short])[0])
    assert why.values.sum() == pytest.approx(why.total, abs=1e-6)
    traced = detector.as_module([short])(torch.tensor(np.resize(short, WINDOW))[None])
    assert traced.item() == pytest.approx(why.margin, abs=1e-4)


def test_calibration_and_the_cascade(detector, corpus, tmp_path):
    clips = corpus.paths[:6]
    scores = detector.decision_function(clips)
    labels = np.where(scores > np.median(scores), "spoof", "bonafide")
    model = LLRCalibrator(detector).fit(clips, labels)
    verifier = sasv.SpeakerVerifier(sasv.PrecomputedEmbedder(clips, np.eye(6) + 1))
    trials = labels.astype(object)
    trials[labels == "bonafide"] = ["target", "nontarget", "nontarget"]
    cascade = sasv.SASVCascade(model, verifier.enrol({"ann": clips[trials == "target"]}))
    iwax.save(cascade.fit(clips, trials, speakers="ann"), tmp_path)
    reasons = iwax.load(tmp_path).decide(clips, "ann")["reason"]
    assert (reasons[labels == "spoof"] == "spoof").all()
    assert "spoof" not in reasons[trials == "target"].tolist()


def test_pipelines_and_the_shift_check(folders, corpus):
    detector = load_pretrained(folders["AntiDeepfake"], device="cpu")
    model, clips = make_pipeline(SincBandFilter(300, 3400), detector), corpus[:4]
    found = cross_val_predict(model, clips.paths, clips.labels, cv=2, method="decision_function")
    assert found == pytest.approx(
        detector.decision_function(np.asarray(model[0].transform(clips.paths))), abs=1e-4
    )
    familiar = noise(*range(8000, 12_000, 80))
    detector.fit_shift(familiar[:40])
    tone = np.sin(np.arange(10_000) / 2)
    assert np.median(detector.shift_scores(familiar[40:])) < 1 < detector.shift_scores([tone])
    assert clone(detector).shift_model_ is None


def test_the_extractor_takes_the_front_end(detector, folders):
    folder, windows = folders[detector.family_], np.array(noise(WINDOW)) * 20
    (file,) = [*folder.glob("*.pth"), *folder.glob("*.safetensors")]
    system = detector.network_
    expected = system.front_end(system.standardize(torch.tensor(windows)))[0].detach()
    for source in (folder, file):
        extractor = W2V2Extractor(source, n_layers=system.front_end.geometry.n_layers, device="cpu")
        assert extractor.standardizes == (system.variance_floor is not None)
        np.testing.assert_allclose(extractor.transform(windows), expected, atol=1e-3)


# The hub.


def test_the_hub_gives_each_needed_file_once(hub, detector, folders):
    folder, clips = folders[detector.family_], noise(9000)
    hub.publish("maker/model", main=folder)
    needed = {file.name for file in folder.iterdir()} - {"README.md"}
    for step in ("download", "reuse", "offline"):
        if step == "offline":
            hub.go_offline()
        found = load_pretrained("maker/model", device="cpu").decision_function(clips)
        assert found == pytest.approx(detector.decision_function(clips))
    is_misleading = detector.family_ == "AntiDeepfake"
    assert sorted(hub.downloads) == sorted(needed - {"config.json"} if is_misleading else needed)


def test_revisions_and_absent_files(hub, folders, make_classifier):
    (bare := make_classifier()).joinpath("preprocessor_config.json").unlink()
    hub.publish("maker/model", main=bare, v1=folders["Spectra-AASIST"])
    for _ in ("online", "offline"):
        assert load_pretrained("maker/model").family_ == "transformers classifier"
        assert load_pretrained("maker/model", revision="v1").family_ == "Spectra-AASIST"
        assert not W2V2Extractor("maker/model", revision="v1", n_layers=1).standardizes
        hub.go_offline()
    with pytest.raises(ConnectionError, match="maker/other"):
        load_pretrained("maker/other")


def test_a_saved_model_on_the_hub(hub, pipeline, corpus, tmp_path):
    model = LLRCalibrator(FrozenEstimator(pipeline)).fit(corpus.paths[:8], corpus.labels[:8])
    iwax.save(model, folder := tmp_path / "saved")
    needed = sorted(file.name for file in folder.iterdir())
    (folder / "model.safetensors").write_text("not named in the manifest")
    hub.publish("maker/model", main=folder)
    for _ in ("online", "offline"):
        loaded = load_pretrained("maker/model", device="cpu")
        assert loaded.estimator.estimator[1].device == "cpu"
        assert loaded.decision_function(corpus.paths[:2]) == pytest.approx(
            model.decision_function(corpus.paths[:2]), abs=1e-2
        )
        hub.go_offline()
    assert sorted(hub.downloads) == [name for name in needed if not name.startswith(".")]
    with pytest.raises(ValueError, match="spoof_label='tts' is not one of the classes"):
        load_pretrained(folder, spoof_label="tts")


REAL_LOGITS = {
    "wav2vec-small": (
        "9a13264b5dcc827a8d5a4f8e01fccefa392f886b",
        [[2.70228, -2.78545], [2.17931, -2.26344]],
    ),
    "wav2vec-large": (
        "7ccfcbb27d3098dafeb67596d4bb26e51e4627fc",
        [[5.36965, -5.31378], [-0.79914, 0.68865]],
    ),
    "mms-300m": (
        "7928e119e09f616b2ce698892e00ca22dbaa40bf",
        [[3.59353, -3.75254], [-0.21374, 0.00918]],
    ),
}


def test_the_real_antideepfake_weights():
    """Against the authors' fairseq code, as the project cyberchup/squeaktest ran it."""
    t = np.arange(64_000) / 16_000
    clips = torch.tensor(0.5 * np.sin(2 * np.pi * np.array([440 * t, 100 * t + 487.5 * t**2])))
    for stem, (revision, logits) in REAL_LOGITS.items():
        name = f"nii-yamagishilab/{stem}-anti-deepfake"
        try:
            huggingface_hub.hf_hub_download(
                name, "model.safetensors", revision=revision, etag_timeout=5
            )
        except OSError:
            pytest.skip(f"{name} does not download")
        detector = load_pretrained(name, revision=revision, device="cpu")
        with torch.no_grad():
            np.testing.assert_allclose(detector.network_(clips.float()), logits, atol=1e-3)
        assert detector.decision_function(clips) == pytest.approx(np.dot(logits, [1, -1]), abs=2e-3)
