from collections import Counter
from pathlib import Path

import pytest

from iwax.datasets import Clip, load_corpus, load_trials

LA_2019 = {
    "LA/ASVspoof2019_LA_cm_protocols/ASVspoof2019.LA.cm.dev.trl.txt": (
        "S1 D_1 - - bonafide\nS2 D_2 - A01 spoof\n"
    ),
    "LA/ASVspoof2019_LA_dev/flac/D_1.flac": "",
    "LA/ASVspoof2019_LA_dev/flac/D_2.flac": "",
}
PA_2019 = {
    name.replace("LA", "PA"): text.replace(" - ", " aab ", 1) for name, text in LA_2019.items()
}


def with_audio(folder, lists):
    return lists | {f"{folder}/D_{n}.flac": "" for n in (1, 2)}


CORPORA = {
    "2019 LA": ("dev", LA_2019),
    "2019 PA": ("Development", PA_2019),
    "2021 LA": (
        None,
        with_audio(
            "ASVspoof2021_LA_eval/flac",
            {
                "keys/LA/CM/trial_metadata.txt": "S1 D_1 alaw tx bonafide bonafide notrim eval\n"
                "S2 D_2 alaw tx A01 spoof notrim eval\nS2 D_3 alaw tx A01 spoof notrim progress"
            },
        ),
    ),
    "2021 DF": (
        "eval",
        with_audio(
            "ASVspoof2021_DF_eval/flac",
            {
                "DF-keys-full/keys/DF/CM/trial_metadata.txt": (
                    "S1 D_1 nocodec asvspoof - bonafide notrim eval bonafide - - - -\n"
                    "S2 D_2 low_m4a vcc2020 A01 spoof notrim eval neural Task1 team20 FF E\n"
                )
            },
        ),
    ),
    "ASVspoof 5": (
        "eval",
        with_audio(
            "flac_E_eval",
            {
                "protocols/ASVspoof5.eval.track_1.tsv": "S1 D_1 M - 0 - - bonafide bonafide -\n"
                "S2 D_2 F C05 2 D_9 AC1 A01 spoof -\n"
            },
        ),
    ),
    "SpoofCeleb": (
        "dev",
        with_audio(
            "spoofceleb/flac/development/x",
            {
                "spoofceleb/metadata/development.csv": (
                    "file,speaker,attack\nx/D_1.flac,S1,a00\nx/D_2.flac,S2,A01\n"
                )
            },
        ),
    ),
}


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(("split", "files"), CORPORA.values(), ids=CORPORA)
def test_corpora_as_downloaded(tmp_path, split, files):
    corpus = load_corpus(lay_out(tmp_path, files), split)
    first, second = (str(tmp_path / name) for name in files if name.endswith(".flac"))
    assert list(corpus) == [Clip(first, "bonafide", "S1", "-"), Clip(second, "spoof", "S2", "A01")]
    assert corpus[-1] == corpus[corpus.labels == "spoof"][0] == corpus[1:][0]


def test_in_the_wild(tmp_path):
    meta = "file,speaker,label\n0.wav,Ann Lee,spoof\n1.wav,Bo,bona-fide\n"
    root = lay_out(tmp_path / "release_in_the_wild", {"meta.csv": meta, "0.wav": "", "1.wav": ""})
    corpus = load_corpus(tmp_path, "eval")
    assert corpus[0] == (str(root / "0.wav"), "spoof", "Ann Lee", "-")
    assert repr(corpus) == "Corpus(in_the_wild: 1 bonafide, 1 spoof)"
    with pytest.raises(ValueError, match="no splits"):
        load_corpus(root, "train")


def test_wavefake(tmp_path):
    voices = "generated_audio/common_voices_prompts_from_x"
    names = [
        "generated_audio/ljspeech_hifiGAN/LJ1-1_generated.wav",
        "generated_audio/ljspeech_waveglow/LJ1-1.wav",
        f"{voices}/gen_0.wav",
        f"{voices}/common_voices_prompts_from_x/gen_0.wav",
        "LJSpeech-1.1/wavs/LJ1-1.wav",
    ]
    corpus = load_corpus(lay_out(tmp_path, dict.fromkeys(names, "")))
    assert corpus.labels.tolist() == ["spoof"] * 3 + ["bonafide"]
    assert corpus.table["source"].tolist() == ["LJ1-1", "LJ1-1", "gen_0", "LJ1-1"]
    assert len(set(corpus.ids)) == len(set(corpus.attacks)) == 4
    assert len(load_corpus(tmp_path / voices / "..")) == 3


def test_a_folder_for_each_class(tmp_path):
    names = ["Real/a.WAV", "Real/._a.WAV", "Real/notes.txt", "fake/deep/b.mp3"]
    root = lay_out(tmp_path / "testing", dict.fromkeys(names, ""))
    for corpus in (load_corpus(root), load_corpus(tmp_path, "eval")):
        assert corpus.ids.tolist() == ["Real/a.WAV", "fake/deep/b.mp3"]
        assert corpus.labels.tolist() == ["bonafide", "spoof"]
    with pytest.raises(ValueError, match=r"1 of the 3 .* unsure/c\.wav"):
        load_corpus(lay_out(root, {"unsure/c.wav": ""}))


def test_a_csv_with_numbered_labels_and_splits(tmp_path):
    rows = f"Path,Label,Split\nx\\a.wav,1,Train\n{tmp_path}/b.wav,0,train\nc.wav,0,test\n"
    lay_out(tmp_path, {"list.csv": rows, "audio/x/a.wav": "", "b.wav": ""})
    corpus = load_corpus(
        tmp_path / "list.csv", "train", spoof_label=0, audio_dir=tmp_path / "audio"
    )
    assert corpus.labels.tolist() == ["bonafide", "spoof"]
    with pytest.raises(ValueError, match="spoof_label=2"):
        load_corpus(tmp_path / "list.csv", spoof_label=2)


def test_absent_audio_is_counted(tmp_path):
    lay_out(tmp_path, dict(list(LA_2019.items())[:2]))
    with pytest.raises(FileNotFoundError, match=r"1 of the 2 audio files.*50.0%.*D_2\.flac"):
        load_corpus(tmp_path, "dev")
    with pytest.warns(UserWarning, match="1 of the 2"):
        assert load_corpus(tmp_path, "dev", missing_audio="drop").ids.tolist() == ["D_1"]


def test_nothing_is_guessed(tmp_path):
    with pytest.raises(FileNotFoundError, match="no corpus that iwax knows"):
        load_corpus(tmp_path, "dev")
    lay_out(tmp_path, LA_2019 | PA_2019)
    with pytest.raises(ValueError, match="several corpora"):
        load_corpus(tmp_path, "dev")
    assert "PA" in load_corpus(tmp_path, "dev", layout="asvspoof2019_pa").paths[0]
    with pytest.raises(ValueError, match=r"no split='eval'.*'dev'"):
        load_corpus(tmp_path / "LA", "eval")


@pytest.mark.parametrize(
    ("split", "audio", "lists", "speaker"),
    [
        (
            "dev",
            "ASVspoof2019_PA_dev/flac",
            {
                "ASVspoof2019.PA.asv.dev.gi.trl.txt": "S1 D_2 aab bonafide target",
                "ASVspoof2019.PA.asv.dev.male.trn.txt": "S1_aab D_1",
            },
            "S1_aab",
        ),
        (
            "dev",
            "flac_D",
            {
                "ASVspoof5.dev.track_2.trial.tsv": "S1 D_2 F bonafide target",
                "ASVspoof5.dev.track_2.enroll.tsv": 'Our enrolment\r\nS1;"D_1"\r\nS2;"D_8,D_9"',
            },
            "S1",
        ),
        (
            "eval",
            "flac/evaluation",
            {"protocol/sasv_evaluation_evaluation_protocol.csv": "a,b,c\nD_1.flac,D_2.flac,target"},
            "D_1.flac",
        ),
        ("O", "wav", {"veri_test2.txt": "1 D_1.flac D_2.flac", "veri_test.txt": "x"}, "D_1.flac"),
    ],
)
def test_trials_and_enrolment(tmp_path, split, audio, lists, speaker):
    trials = load_trials(lay_out(tmp_path, with_audio(audio, lists)), split)
    assert list(trials) == [Clip(str(tmp_path / audio / "D_2.flac"), "target", speaker, "-")]
    assert trials[:1].enrolment == {speaker: [str(tmp_path / audio / "D_1.flac")]}


def test_speakers_without_enrolment_are_counted(tmp_path):
    lay_out(tmp_path, {"trials.txt": "S1 D_2 bonafide target"})
    with pytest.raises(ValueError, match=r"1 of the 1 speakers .* not enrolled"):
        load_trials(tmp_path / "trials.txt")


@pytest.mark.parametrize(
    ("split", "counts"),
    [("train", (2580, 22_800)), ("dev", (2548, 22_296)), ("eval", (7355, 63_882))],
)
def test_official_2019_counts(real_data, split, counts):
    found = Counter(load_corpus(real_data / "protocols", split, missing_audio="keep").labels)
    assert (found["bonafide"], found["spoof"]) == counts


def test_official_2019_trials(real_data):
    trials = load_trials(real_data / "protocols", "dev", missing_audio="keep")
    assert Counter(trials.labels) == {"target": 1484, "nontarget": 5768, "spoof": 22_296}
    assert set(trials.enrolment) == set(trials.speakers)
    subset = load_trials(real_data / "LA", "dev")
    assert len(subset) == 780
    assert all(sum(Path(p).is_file() for p in paths) == 3 for paths in subset.enrolment.values())
