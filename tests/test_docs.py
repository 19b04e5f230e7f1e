"""Run the README, the guide, the docstrings and the recipes as they are written.

The corpus, the checkpoints and the files that they name are tiny stand-ins in a temporary folder,
every training recipe is cut to one epoch, and ``augment="auto"`` makes no altered copies. So few
clips cannot beat chance, so the temporal analysis does not ask them to.
"""

import copy
import doctest
import importlib
import pkgutil
import re
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from sklearn import linear_model, model_selection, preprocessing
from sklearn.pipeline import make_pipeline

import iwax
from iwax.audio import alteration
from iwax.classifier import temporal
from iwax.nn import aasist
from iwax.nn.ecapa import ECAPA
from iwax.nn.published import speakers
from iwax.nn.resnet import SpeakerResNet
from iwax.persistence import codec, pretrained
from iwax.study import comparison, experiment
from iwax.training import settings

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if "```python" in page.read_text()
]
MODULES = [module.name for module in pkgutil.walk_packages(iwax.__path__, "iwax.")]
SKIPPED_DOCSTRINGS = [
    test
    for name in MODULES
    for test in doctest.DocTestFinder().find(importlib.import_module(name))
    if any(example.options.get(doctest.SKIP) for example in test.examples)
]


def write_corpus(folder):
    """Lay generated clips out as ASVspoof 2019 LA."""
    corpus = iwax.datasets.make_spoofing_corpus(
        72, duration=0.5, span=0.4, strength=4, n_speakers=4
    )
    lists = folder / "ASVspoof2019_LA_cm_protocols", folder / "ASVspoof2019_LA_asv_protocols"
    for path in lists:
        path.mkdir(parents=True)
    for split, clips in [("train", corpus[:24]), ("dev", corpus[24:48]), ("eval", corpus[48:])]:
        audio = folder / f"ASVspoof2019_LA_{split}" / "flac"
        audio.mkdir(parents=True)
        table = clips.table.assign(gap="-", attack=clips.table["attack"].replace("buzz", "A01"))
        for clip in table.itertuples():
            shutil.copy(clip.path, audio / f"{clip.id}.flac")
        own = table[8:].assign(trial=table["label"].replace("bonafide", "target"))
        other = own[::2].assign(trial="nontarget", speaker=np.roll(own["speaker"][::2], 1))
        trials = pd.concat([own, other]).replace({"attack": {"-": "bonafide"}})
        files = {
            f"cm.{split}.{'trn' if split == 'train' else 'trl'}": table[
                ["speaker", "id", "gap", "attack", "label"]
            ],
            f"asv.{split}.gi.trl": trials[["speaker", "id", "attack", "trial"]],
            f"asv.{split}.female.trn": table[0:4:2][["speaker", "id"]],
            f"asv.{split}.male.trn": table[4:8:2][["speaker", "id"]],
        }
        for name, rows in files.items():
            file = lists[name.startswith("asv")] / f"ASVspoof2019.LA.{name}.txt"
            rows.to_csv(file, sep=" ", header=False, index=False)
    return corpus


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, make_checkpoint, torchaudio):
    folder = tmp_path_factory.mktemp("docs")
    corpus = write_corpus(folder / "LA")
    shutil.copy(folder / "LA/ASVspoof2019_LA_cm_protocols/ASVspoof2019.LA.cm.dev.trl.txt", folder)
    for name in ("a.flac", "b.mp3"):
        shutil.copy(corpus.paths[0], folder / name)
    iwax.explain.Sound(np.tile(iwax.load_audio(corpus.paths[1]), 12)).save(folder / "call.m4a")
    (folder / "inbox").mkdir()
    shutil.copy(folder / "call.m4a", folder / "inbox")
    spoofs = corpus.table[:24].query("label == 'spoof'")
    spoofs[["id", "start", "end"]].to_csv(folder / "spans.csv", index=False)
    front_end = make_checkpoint(num_hidden_layers=24, conv_dim=[8] * 7)
    for name in ("base-960h", "large-xlsr-53", "xls-r-1b"):
        shutil.copytree(front_end, folder / f"facebook/wav2vec2-{name}")
    (path := folder / "nii-yamagishilab/wav2vec-small-anti-deepfake").parent.mkdir()
    classifier = transformers.Wav2Vec2ForSequenceClassification
    shutil.copytree(make_checkpoint(classifier, id2label={0: "fake", 1: "real"}), path)
    for depth in (34, 293):
        (path := folder / f"Wespeaker/wespeaker-voxceleb-resnet{depth}-LM").mkdir(parents=True)
        torch.save(SpeakerResNet("resnet34", "statistics").state_dict(), path / "avg_model")
    wavlm = transformers.WavLMModel.from_pretrained(make_checkpoint(transformers.WavLMModel))
    weights = {f"feature_extract.model.{name}": t for name, t in wavlm.state_dict().items()}
    torch.save(
        weights | ECAPA(4, 32, "unispeech").state_dict(), folder / "wavlm_large_finetune.pth"
    )

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(alteration, "default_augmenters", list)
        patch.setattr(pretrained, "_BUNDLED", None)  # so that its name means a folder here
        patch.setattr(speakers, "_WAVLM_LARGE", wavlm.config.to_dict())
        patch.setattr(temporal, "LEVEL", 1)
        patch.setattr(experiment, "PAPER_BANDS", [(0, 128)])
        patch.setitem(comparison.PAPER_BOOSTING, "n_estimators", 5)
        patch.setattr(aasist, "_CHANNELS", (1, 2, 2, 2, 2, 2, 64))
        patch.setattr(aasist, "_LIGHT_CHANNELS", (1, 2, 2, 2, 2, 2, 24))
        torch.save(aasist.RawAASIST(light=True).state_dict(), folder / "AASIST.pth")
        resolved = settings.Training.resolved
        patch.setattr(
            settings.Training, "resolved", lambda *args: resolved(*args).set_params(epochs=1)
        )
        yield folder


@pytest.fixture(scope="module")
def given(stand_ins):
    """What the guide takes for granted."""
    names = {"iwax": iwax, "np": np, "torch": torch, "make_pipeline": make_pipeline}
    for module in (iwax, iwax.datasets, iwax.metrics, iwax.model_selection, iwax.calibration):
        names |= {name: getattr(module, name) for name in module.__all__}
    train, dev = (iwax.datasets.load_corpus("LA", split) for split in ("train", "dev"))
    extractor = iwax.W2V2Extractor(n_layers=1)
    model = make_pipeline(extractor, iwax.IWAXClassifier(n_estimators=20, bands=None))
    model.fit(train.paths, train.labels)
    rates = {"false_accusations": 0.1, "misses": 0.1}
    iwax.save(iwax.screening.fit_thresholds(model, dev.paths, dev.labels, **rates), "iwax-base")
    return names | {
        "GridSearchCV": model_selection.GridSearchCV,
        "LogisticRegression": linear_model.LogisticRegression,
        "StandardScaler": preprocessing.StandardScaler,
        **dict.fromkeys(["paths", "room_files", "noise_files"], dev.paths[:4]),
        **dict.fromkeys(["dev", "few"], dev),
        **dict.fromkeys(["model", "detector"], model),
        **dict.fromkeys(["eers_of_five_runs", "eers_of_five_more"], np.arange(5) / 9),
        "train": train,
        "trials": iwax.datasets.load_trials("LA", "dev"),
        "extractor": extractor,
        "embedder": lambda waveform: np.abs(np.fft.rfft(waveform, 32)),
        "waveforms": torch.randn(2, 8000),
        "other_scores": np.arange(len(dev)),
    }


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
@pytest.mark.filterwarnings("ignore:.*too few to support", "ignore:No frame head")
def test_page(page, given):
    names = given | {"model": copy.deepcopy(given["model"])}
    with mock.patch.dict(codec._CLASSES):  # a page may register classes
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(compile(block, page, "exec"), names)


def test_the_api_page_lists_every_public_name():
    listed = set(re.findall(r"iwax\.(?:\w+\.)?(\w+)", (ROOT / "docs/api.rst").read_text()))
    parts = [getattr(iwax, name) for name in iwax.__all__ if f"iwax.{name}" in MODULES]
    public = {name for module in [iwax, *parts] for name in module.__all__}
    assert {name for name in public - listed if f"iwax.{name}" not in MODULES} == set()


@pytest.mark.parametrize("test", SKIPPED_DOCSTRINGS, ids=lambda test: test.name.rpartition(".")[2])
@pytest.mark.filterwarnings("ignore:.*too few to support these error rates")  # as the stand-ins are
def test_docstrings_that_need_files(test, given):
    names = given | test.globs
    for example in test.examples:
        exec(example.source, names)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("iwax_study.py LA study --short --layers 1", "w2v2-AASIST"),
        ("sasv_system.py LA sasv --layers 1", "a-DCF"),
    ],
)
@pytest.mark.filterwarnings("ignore:Tied scores")  # the cascade rejects much after one epoch
@pytest.mark.usefixtures("stand_ins")
def test_recipe(command, expected, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(ROOT / "examples" / "recipes" / sys.argv[0])
    assert expected in capsys.readouterr().out
