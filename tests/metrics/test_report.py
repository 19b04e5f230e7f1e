import numpy as np
import pytest

from iwax.datasets import Corpus, load_corpus, load_trials, read_scores, write_scores
from iwax.metrics import evaluate

KEYS_2021 = """\
LA_1 LA_E_1 gsm ita_tx bonafide bonafide notrim eval
LA_1 LA_E_2 gsm ita_tx A07 spoof notrim eval
LA_2 LA_E_3 none - - bonafide notrim eval
LA_2 LA_E_4 none - A08 spoof notrim eval
LA_2 LA_E_5 none - - bonafide notrim progress
LA_2 LA_E_6 none - A08 spoof notrim progress
LA_2 LA_E_7 none - A08 spoof trim hidden_track
"""
SCORES = "LA_E_4 2\nLA_E_3 3\nLA_E_2 0\nLA_E_1 1\n"
OTHER_SUBSETS = "LA_E_5 -9\nLA_E_6 9\nLA_E_7 9\n"
TRIALS = "".join(
    f"D_{i % 2} D_00{i // 2} F {attack} {trial}\n"
    for i, (attack, trial) in enumerate(
        [("bonafide", "target"), ("bonafide", "nontarget"), ("A09", "spoof"), ("A10", "spoof")] * 2
    )
)


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize("scores", [SCORES, OTHER_SUBSETS + SCORES])
def test_the_2021_keys_default_to_the_eval_subset(write, scores):
    report = evaluate(write("scores.txt", scores), write("keys.txt", KEYS_2021))
    assert (report["eer"], report.counts) == (0.5, {"bonafide": 2, "spoof": 2})
    assert report.eer_by("codec")["eer"].to_dict() == {"gsm": 0, "none": 0}
    assert report.eer_by("attack")["n_bonafide"].to_dict() == {"A07": 2, "A08": 2}
    for fact in ["ASVspoof 2021 LA", "eval", "2 bonafide, 2 spoof", "10 at prior 0.05", "50.000%"]:
        assert fact in str(report)


def test_reversed_scores_are_pointed_out_and_never_flipped(write):
    report = evaluate(write("s.txt", OTHER_SUBSETS), write("k.txt", KEYS_2021), subset="progress")
    assert report["eer"] == 1
    assert "reversed" in str(report)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (SCORES[9:], {}, "1 ids are missing from it, such as 'LA_E_4'"),
        (SCORES + "LA_E_9 1\nLA_E_8 1\n", {}, "2 of its ids are extra, such as 'LA_E_9'"),
        (SCORES + "LA_E_3 3\n", {}, "1 of 5 rows have a repeated id, such as 'LA_E_3' on line 5"),
        (SCORES.replace(" 2", " nan"), {}, "1 of 4 rows .* NaN.* 'nan' on line 1"),
        (SCORES.replace(" ", ".flac "), {}, "letter case, folder or extension"),
        (SCORES + OTHER_SUBSETS, {"subset": "hidden"}, "empty class.*'spoof': 1"),
        (SCORES, {"subset": "test"}, "no subset='test'"),
        (SCORES.replace(" ", " - spoof "), {}, "disagree on 2 labels"),
    ],
)
def test_mismatches_give_counts_and_an_example(write, scores, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(write("scores.txt", scores), write("keys.txt", KEYS_2021), **options)


def test_2021_tandem_scores_are_joined_with_their_own_keys(write):
    kinds = ["target", "target", "nontarget", "nontarget", "spoof", "spoof"]
    keys = "".join(f"S_1 E_{i} gsm ita_tx A07 {kind} notrim eval\n" for i, kind in enumerate(kinds))
    asv = "".join(f"S_1 E_{i} {s}\n" for i, s in reversed([*enumerate([5, 4, 0, 1, 6, -1])]))
    files = {"asv_score_file": write("asv.txt", asv), "asv_key_file": write("asv_keys.txt", keys)}
    report = evaluate(write("scores.txt", SCORES), write("keys.txt", KEYS_2021), **files)
    assert (report["asv_threshold"], report["asv_p_fa_spoof"]) == (1, 0.5)
    assert report["min_tdcf_2021"] == pytest.approx((0.0475 + 0.125) / (0.0475 + 0.25))


@pytest.mark.parametrize(
    ("format", "start"),
    [
        ("asvspoof5", "filename\tcm-score\nLA_E_1\t0.3333333333333333\n"),
        ("asvspoof2021", "LA_E_1 0.3333333333333333\n"),
        ("asvspoof2019", "LA_E_1 - bonafide 0.3333333333333333\n"),
    ],
)
def test_written_scores_are_higher_for_bona_fide(write, tmp_path, format, start):
    corpus = load_corpus(write("keys.txt", KEYS_2021), missing_audio="keep")
    spoofiness, file = np.array([-1 / 3, 1e-9, -7, 1e9]), tmp_path / "scores.txt"
    write_scores(file, corpus, spoofiness, pos_label="spoof", format=format)
    assert file.read_text().startswith(start)
    np.testing.assert_array_equal(read_scores(file)["score"], -spoofiness)
    assert evaluate(file, corpus)["eer"] == evaluate(file, tmp_path / "keys.txt")["eer"] == 0


@pytest.mark.parametrize("format", ["asvspoof5_track2", "adcf_package", "asvspoof2021_asv"])
def test_trial_scores_round_trip(write, tmp_path, format):
    trials, file = load_trials(write("keys.txt", TRIALS), missing_audio="keep"), tmp_path / "s.gz"
    scores = np.array([5, 0, 1, 2, 6, 3, 4, 9])
    write_scores(file, trials[::-1], scores[::-1], pos_label="target", format=format)
    report = evaluate(file, tmp_path / "keys.txt")
    assert report["min_adcf"] == pytest.approx(0.5 / 4 / 0.595)
    assert report.eer_by("attack")["eer"].to_dict() == {"A09": 0, "A10": 0.5}
    assert "teer" not in report.metrics


def test_track_2_with_both_parts(write, tmp_path):
    trials, file = load_trials(write("keys.txt", TRIALS), missing_audio="keep"), tmp_path / "s.tsv"
    cm, asv = np.array([5, 6, 1, 2, 7, 8, 3, 0]), np.array([5, 0, 7, 2, 6, 1, 4, 9])
    parts = {"cm_scores": cm, "asv_scores": asv, "format": "asvspoof5_track2"}
    write_scores(file, trials, cm + asv, pos_label="target", **parts)
    assert file.read_text().startswith("spk\tfilename\tcm-score\tasv-score\tsasv-score\nD_0\tD_000")
    assert evaluate(file, trials)["min_tdcf_2019"] == 0


@pytest.mark.parametrize(
    ("ids", "scores", "options", "message"),
    [
        ("ab", [0, np.nan], {}, "NaN"),
        ("aa", [0, 1], {}, "repeated"),
        ("ab", [0, 1], {"pos_label": 1}, "pos_label"),
        ("ab", [0, 1], {"format": "asvspoof2019"}, "needs .'label'."),
        ("ab", [0, 1], {"cm_scores": [0, 1]}, "track2"),
    ],
)
def test_a_refused_write_keeps_the_old_file(write, ids, scores, options, message):
    file = write("scores.txt", SCORES)
    with pytest.raises(ValueError, match=message):
        write_scores(file, list(ids), scores, **{"pos_label": "spoof"} | options)
    assert file.read_text() == SCORES


def test_a_users_table_can_have_ids_beside_paths(write, tmp_path):
    keys = write("keys.csv", "ID,path,label,asv-label\n7,a.wav,real,target\n8,b.wav,fake,spoof\n")
    assert load_corpus(keys, missing_audio="keep").paths[1] == str(tmp_path / "b.wav")
    assert evaluate(write("scores.txt", "8 0.1\n7 0.9\n"), keys)["eer"] == 0


@pytest.mark.parametrize(("labels", "spoof_label"), [(("real", "fake"), None), ((1, 0), 0)])
def test_rows_of_id_score_and_label_need_no_keys(write, labels, spoof_label):
    scores = [0.9, 0.8, 0.7, 0.3, 0.6, 0.2, 0.1, 0.05]
    file = write("s.txt", "".join(f"U_{i} {s} {labels[i // 4]}\n" for i, s in enumerate(scores)))
    assert evaluate(file, spoof_label=spoof_label)["eer"] == 0.25
    keys = write("keys.txt", "".join(f"U_{i} {i // 4 ^ 1}\n" for i in range(8)))
    assert evaluate(file, keys, spoof_label=0)["eer"] == 0.25


@pytest.mark.parametrize("format", ["asvspoof5", "asvspoof2021"])
def test_ids_never_become_formulas_and_read_back_whole(tmp_path, format):
    ids, file = ["=1+1", "+44.wav", "-x", "@a", "'=b", "'c", "my call.wav"], tmp_path / "s.tsv"
    write_scores(file, ids, np.arange(7), pos_label="bonafide", format=format)
    assert not any(line.startswith(tuple("=+-@")) for line in file.read_text().splitlines())
    assert read_scores(file)["id"].tolist() == ids


def test_an_absent_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"s\.tsv.* folder .*out"):
        write_scores(tmp_path / "out" / "s.tsv", ["a"], [1], pos_label="spoof")


def test_a_joined_corpus_is_scored_whole(write, tmp_path):
    lists = write("keys.txt", KEYS_2021), write("own.txt", "a.wav real\nb.wav fake\n")
    joined = Corpus.concat(load_corpus(file, missing_audio="keep") for file in lists)
    write_scores(tmp_path / "s.tsv", joined, np.arange(6), pos_label="spoof")
    assert evaluate(tmp_path / "s.tsv", joined).counts == {"bonafide": 3, "spoof": 3}
