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
                "ASVspoof5.dev.track_2.enroll.tsv": '# Our enrolment\r\nS1;"D_1"\r\nS2;"D_8,D_9"',
            },
            "S1",
        ),
        (
            "eval",
            "flac/evaluation",
            {
                "protocol/sasv_evaluation_evaluation_protocol.csv": (
                    "enrol,test,key\nD_1.flac,D_2.flac,target"
                )
            },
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


def audio(*names):
    return dict.fromkeys(names, "")


def load_list(tmp_path, text, *args, **options):
    file = lay_out(tmp_path, {"list.csv": text}) / "list.csv"
    return load_corpus(file, *args, **{"missing_audio": "keep"} | options)


@pytest.fixture(params=["list", "folders"])
def with_splits(request, tmp_path):
    """Return a function that makes a corpus with one spoof in each split, named after it."""

    def make(*splits):
        if request.param == "folders":
            return lay_out(tmp_path, audio(*(f"{name}/fake/{name}.wav" for name in splits)))
        rows = "".join(f"{name}.wav,fake,{name}\n" for name in splits)
        files = {"list.csv": f"path,label,split\n{rows}"} | audio(*(f"{n}.wav" for n in splits))
        return lay_out(tmp_path, files) / "list.csv"

    return make


def stems(corpus):
    return [Path(path).stem for path in corpus.paths]


def test_similar_splits_stay_apart_where_both_exist(with_splits):
    root = with_splits("dev", "eval", "test", "val")
    for name in ("dev", "eval", "test", "val"):
        assert stems(load_corpus(root, name)) == [name]
    assert stems(load_corpus(root, "Validation")) == ["val"]
    assert len(set(load_corpus(root, "all").ids)) == 4
    with pytest.raises(ValueError, match=r"several splits.*'dev', 'eval', 'test', 'val'"):
        load_corpus(root)


def test_a_split_stands_in_for_its_absent_twin(with_splits):
    root = with_splits("testing", "valid")
    assert stems(load_corpus(root, "eval")) + stems(load_corpus(root, "dev")) == [
        "testing",
        "valid",
    ]


@pytest.mark.parametrize("split", [None, "test"])
def test_clips_in_no_split_are_counted(tmp_path, split):
    message = r"1 of the 2 clips .* in no split, such as 'real/a\.wav'"
    with pytest.raises(ValueError, match=message):
        load_corpus(lay_out(tmp_path, audio("real/a.wav", "test/fake/b.wav")), split)
    with pytest.raises(ValueError, match=message):
        load_list(tmp_path, "path,label,split\nreal/a.wav,real,\nb.wav,fake,test", split)


def test_clips_of_a_mistyped_split_are_counted(with_splits):
    root = with_splits("train", "trian", "test")
    with pytest.warns(UserWarning, match=r"1 of the 3 clips .* mistyped: \{'trian': 1\}"):
        assert stems(load_corpus(root, "train")) == ["train"]


def test_a_split_may_be_spelt_in_several_ways(tmp_path):
    rows = "path,label,split\na,real,train\nb,fake,Train.\nc,fake,training\n"
    assert len(load_list(tmp_path, rows)) == len(load_list(tmp_path, rows, "train")) == 3


@pytest.mark.parametrize("above", ["", "archive/", "download/archive/"])
def test_class_folders_hold_whatever_plays(tmp_path, above):
    suffixes = ["3gp", "aifc", "amr", "avi", "flv", "gsm", "mkv", "MOV", "mpg", "wma"]
    names = ["fake/en/tts/a.wav", *(f"original/a.{suffix}" for suffix in suffixes)]
    corpus = load_corpus(lay_out(tmp_path, audio(*(above + name for name in names))))
    assert dict(zip(corpus.ids, corpus.labels, strict=True)) == {
        name: "spoof" if "fake" in name else "bonafide" for name in names
    }


def test_files_of_unknown_kinds_are_counted(tmp_path):
    lay_out(tmp_path, audio("real/a.wav", "real/a.txt", "real/b.xyz", "fake/c", "LICENSE"))
    with pytest.warns(UserWarning, match=r"2 files .* left out.*'\.xyz': 1"):
        assert len(load_corpus(tmp_path)) == 1


def test_an_unlabelled_split_does_not_block_the_others(tmp_path):
    lay_out(tmp_path, audio("x/train/real/a.wav", "x/test/b.wav"))
    assert load_corpus(tmp_path, "train").ids.tolist() == ["real/a.wav"]
    with pytest.raises(ValueError, match="in no folder named for a class"):
        load_corpus(tmp_path, "test")


@pytest.mark.parametrize(
    ("names", "split", "message"),
    [
        (["original/real/a.wav", "original/fake/b.wav"], None, r"both, such as original/fake/b"),
        (["v1/train/real/a.wav", "v2/train/real/a.wav"], "train", "both v1/train and v2/train"),
        (["en/real/a.wav", "de/real/a.wav"], None, r"several splits.*'de', 'en'"),
    ],
)
def test_ambiguous_folders_are_refused(tmp_path, names, split, message):
    with pytest.raises(ValueError, match=message):
        load_corpus(lay_out(tmp_path, audio(*names)), split)


@pytest.mark.parametrize(
    ("labels", "spoof_label"),
    [("fake fake", "spoof"), ("spoof spoof", 1), ("1.0 1.0", 1), ("real x", "real"), ("1 fake", 1)],
)
def test_a_spoof_label_must_occur_and_agree_with_the_words(tmp_path, labels, spoof_label):
    rows = "path,label\na.wav,{}\nb.wav,{}\n".format(*labels.split())
    with pytest.raises(ValueError, match=f"spoof_label={spoof_label!r}"):
        load_list(tmp_path, rows, spoof_label=spoof_label)


@pytest.mark.parametrize("above", ["", "download/", "data/download/"])
@pytest.mark.parametrize("keys", ["keys/DF/CM", "keys/CM"])
def test_audio_in_several_parts_with_other_suffixes(tmp_path, above, keys):
    rows = "".join(f"S1 DF_E_{n} nocodec asvspoof A14 spoof notrim eval\n" for n in range(3))
    files = [
        f"{above}ASVspoof2021_DF_eval_part0{n}/ASVspoof2021_DF_eval/flac/DF_E_{n}.{suffix}"
        for n, suffix in enumerate(["flac", "wav", "FLAC"])
    ]
    lay_out(tmp_path, {f"{above}{keys}/trial_metadata.txt": rows} | audio(*files))
    for layout in ("auto", "asvspoof2021_df"):
        corpus = load_corpus(tmp_path, layout=layout)
        assert corpus.paths.tolist() == [str(tmp_path / name) for name in files]


def test_voxceleb_audio_in_two_parts(tmp_path):
    files = ["vox1_dev_wav/wav/id1/v/1.m4a", "vox1_test_wav/wav/id2/v/1.m4a"]
    lay_out(tmp_path, {"list_test_all2.txt": "0 id1/v/1.wav id2/v/1.wav"} | audio(*files))
    trials = load_trials(tmp_path, "E")
    assert [*trials.enrolment["id1/v/1.wav"], *trials.paths] == [str(tmp_path / f) for f in files]


def test_one_file_never_passes_for_another(tmp_path):
    lay_out(tmp_path, {"x/a.wav": "1", "x/b.mp3": "", "y/a.wav": "22"})
    rows, folders = "a.wav real\nb.wav fake\n", [tmp_path / "x", tmp_path / "y"]
    with pytest.raises(FileNotFoundError, match=r"1 of the 2 .*b\.wav"):
        load_list(tmp_path, rows, audio_dir=folders[0], missing_audio="raise")
    with pytest.raises(ValueError, match=r"could be .*x/a\.wav or .*y/a\.wav"):
        load_list(tmp_path, rows, audio_dir=folders)


def test_the_2021_audio_loads_without_its_keys(tmp_path):
    listed = {"ASVspoof2021_PA_eval/ASVspoof2021.PA.cm.eval.trl.txt": "D_1\nD_2\n"}
    corpus = load_corpus(lay_out(tmp_path, with_audio("ASVspoof2021_PA_eval/flac", listed)))
    assert repr(corpus) == "Corpus(asvspoof2021_pa eval: 2 unlabelled)"
    with pytest.raises(ValueError, match="has no labels"):
        corpus.labels  # noqa: B018
    keys = "S1 D_1 R1 M2 D1 - - - - bonafide notrim eval\n"
    keys += "S1 D_2 R1 M2 d1 r2 m2 s2 c2 spoof notrim eval"
    lay_out(tmp_path, {"more/PA-keys-full/keys/PA/CM/trial_metadata.txt": keys})
    labelled = load_corpus(tmp_path)
    assert labelled.labels.tolist() == ["bonafide", "spoof"]
    assert labelled.paths.tolist() == corpus.paths.tolist()


def test_a_real_list_keeps_its_other_columns(real_data):
    corpus = load_corpus(real_data / "wild" / "clips.csv")
    assert Counter(corpus.labels) == {"bonafide": 842, "spoof": 922}
    assert {"kind", "source", "language", "original_path"} <= set(corpus.table)


def test_a_list_without_a_header_keeps_its_splits_apart(tmp_path):
    rows = "a.wav real train\nb.wav fake test\n"
    assert load_list(tmp_path, rows, "eval").ids.tolist() == ["b.wav"]
    with pytest.raises(ValueError, match="several splits"):
        load_list(tmp_path, rows)
