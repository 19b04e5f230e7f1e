"""Run the README, the guide, the docstrings and the recipes as they are written.

The corpus, the checkpoints and the files that they name are tiny stand-ins in a temporary folder,
every training recipe is cut to one epoch, and ``augment="auto"`` makes no altered copies. So few
clips cannot beat chance, so the temporal analysis does not ask them to.
"""

import doctest
import importlib
import os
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
# A block of code, and the block of output that may follow it.
SNIPPET = re.compile(r"```python\n(.*?)```\n(?:\n```output\n(.*?)```)?", re.DOTALL)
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


def save_models():
    """Save the model of "Getting started", and a stand-in for the bundled detector."""
    train, dev = (iwax.datasets.load_corpus("LA", split) for split in ("train", "dev"))
    classifier = iwax.IWAXClassifier(n_estimators=20, bands=None)
    model = make_pipeline(iwax.W2V2Extractor(n_layers=1), classifier).fit(train.paths, train.labels)
    iwax.save(model, "detector")
    rates = {"false_accusations": 0.1, "misses": 0.1}
    iwax.save(iwax.screening.fit_thresholds(model, dev.paths, dev.labels, **rates), "iwax-base")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, make_checkpoint, torchaudio):
    folder = tmp_path_factory.mktemp("docs")
    corpus = write_corpus(folder / "LA")
    shutil.copy(folder / "LA/ASVspoof2019_LA_cm_protocols/ASVspoof2019.LA.cm.dev.trl.txt", folder)
    for name in ("a.flac", "b.mp3", "room.wav", "street.wav"):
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
        save_models()
        yield folder


@pytest.fixture(scope="module")
def given(stand_ins):
    """What the docstrings' examples take for granted."""
    model = iwax.load("detector")
    return {name: getattr(iwax.datasets, name) for name in iwax.datasets.__all__} | {
        "iwax": iwax,
        "np": np,
        "model": model,
        "detector": model,
        "extractor": model[0],
        "train": iwax.datasets.load_corpus("LA", "train"),
        "dev": iwax.datasets.load_corpus("LA", "dev"),
        "trials": iwax.datasets.load_trials("LA", "dev"),
        "embedder": lambda waveform: np.abs(np.fft.rfft(waveform, 32)),
    }


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
@pytest.mark.filterwarnings("ignore:.*too few to support", "ignore:No frame head")
def test_page(page, stand_ins, tmp_path, monkeypatch, capsys):
    """A page gets no names, and no files that another page wrote."""
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "page", copy_function=os.link))
    text, names = page.read_text(), {}
    snippets = SNIPPET.findall(text)
    assert sum(bool(output) for _, output in snippets) == text.count("```output")
    with mock.patch.dict(codec._CLASSES):  # a page may register classes
        for code, output in snippets:
            exec(compile(code, page, "exec"), names)
            printed = capsys.readouterr().out
            if output:
                assert printed == output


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
