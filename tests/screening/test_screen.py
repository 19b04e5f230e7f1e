import copy
import csv
import hashlib
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator

import iwax
from iwax.detection import Detector, Unwrapped, WindowScores
from iwax.inference.batches import places_of
from iwax.screening import job, survey

WINDOW = 64_600


def verdicts(screening):
    return [(Path(row.path).name, row.channel, row.verdict) for row in screening.rows]


class Loudness(Detector):
    """Calls every loud window a spoof, whether or not it is speech."""

    def fit(self):
        self.classes_ = np.array(["bonafide", "spoof"])
        return self

    def _score_windows(self, audio, hop):
        for window in audio.windows(hop=hop or 1, first_only=hop is None):
            score = 9 if np.abs(window.samples).max() > 0.6 else -9
            yield WindowScores(places_of([window]), np.array([score]))


def at_peak(waveform, peak):
    return waveform * peak / np.abs(waveform).max()


def test_every_file_of_a_messy_folder_gets_its_row(model, inbox, record, voices, music):
    (inbox / "old").mkdir()
    (inbox / "old/up").symlink_to(inbox)
    (inbox / "old/gone.wav").symlink_to("nowhere")
    (inbox / ".empty").touch()
    os.mkfifo(inbox / "pipe.wav")
    (inbox / "cut.wav").write_bytes((inbox / "spoof.wav").read_bytes()[:50_000])
    record(inbox / "call.wav", voices["bonafide"], voices["spoof"])
    record(inbox / "music.mp3", music, np.roll(music, 300))
    record(inbox / "silence.wav", np.zeros(50_000))
    screening = iwax.screen([inbox, inbox / "spoof.wav", inbox / "typo.wav"], model)
    assert verdicts(screening) == [
        (".empty", None, "unreadable"),
        ("bonafide.wav", None, "bonafide"),
        ("call.wav", 0, "bonafide"),
        ("call.wav", 1, "spoof"),
        ("cut.wav", None, "unreadable"),
        ("music.mp3", None, "no_speech"),
        ("notes.txt", None, "unreadable"),
        ("gone.wav", None, "unreadable"),
        ("pipe.wav", None, "unreadable"),
        ("silence.wav", None, "no_speech"),
        ("spoof.wav", None, "spoof"),
        ("typo.wav", None, "unreadable"),
    ]
    assert screening.summary == "11 files: 2 spoof, 2 bonafide, 2 no_speech, 6 unreadable"
    rows = {Path(row.path).name: row for row in screening.rows}
    assert "truncated" in rows["cut.wav"].reason
    assert "not audio" in rows["notes.txt"].reason
    assert rows["notes.txt"].sha256 == hashlib.sha256(b"Call back on Monday.").hexdigest()
    assert rows["silence.wav"].duration == 50_000 / 16_000


def test_scores_are_the_models_own_from_one_pass(
    model, held_out, record, voices, forward_passes, tmp_path
):
    long = record(tmp_path / "long.wav", np.tile(voices["bonafide"], 3))  # too long to be held
    paths = [*held_out.paths[:6], long, record(tmp_path / "two.wav", voices["spoof"][:90_000])]
    table = iwax.screen(paths, FrozenEstimator(model)).table
    n_windows = sum(forward_passes)
    np.testing.assert_allclose(table["spoof_score"], model.decision_function(paths), atol=1e-5)
    assert sum(forward_passes) == 2 * n_windows
    assert not table["reason"].str.contains("thresholds").any()


def test_a_spoofed_passage_is_located(model, record, voices, tmp_path):
    genuine, spoof = voices["bonafide"], voices["spoof"][: 2 * WINDOW]
    (row,) = iwax.screen(record(tmp_path / "a.wav", np.r_[genuine, spoof, genuine]), model).rows
    assert row.verdict == "spoof"
    np.testing.assert_allclose(row.spans, [(16.15, 24.2)], atol=2)


def test_channels_get_a_row_each_only_for_different_speech(record, voices, music, tmp_path):
    one, other = voices["bonafide"], voices["spoof"]
    pause, noise = 0 * one, np.random.default_rng(0).normal(0, 0.003, len(one))
    cases = {
        "same": ([one, one], [None]),
        "spaced": ([one, 0.3 * np.roll(one, 80) + noise], [None]),
        "inverted": ([one, -one], [None]),
        "turns": ([np.r_[one, pause], np.r_[pause, other]], [0, 1]),
        "one_side": ([pause, one], [1]),
        "on_hold": ([one, music], [0]),
        "three": ([one / 2, other, one], [1, 2]),
    }
    for name, (channels, expected) in cases.items():
        file = survey.survey(survey.as_clip(record(tmp_path / f"{name}.wav", *channels)))
        assert [track.channel for track in file.tracks] == expected, name


def test_the_echo_of_a_clone_does_not_accuse_the_other_side(model, record, voices, tmp_path):
    genuine, spoof = voices["bonafide"], voices["spoof"]
    call = record(tmp_path / "a.wav", np.r_[genuine, spoof / 15], np.r_[genuine / 15, spoof])
    echoing, cloned = iwax.screen(call, model).rows
    assert (echoing.verdict, cloned.verdict) == ("inconclusive", "spoof")
    assert "echo" in echoing.reason


def test_music_accuses_nobody_and_all_of_a_file_counts(record, voices, music, tmp_path):
    quiet, loud = at_peak(voices["spoof"], 0.3), at_peak(voices["spoof"], 0.9)
    record(tmp_path / "hold.wav", np.r_[quiet, np.zeros(WINDOW), at_peak(music, 0.9)])
    record(tmp_path / "late.wav", np.r_[quiet, loud])
    detector = Loudness().fit()
    assert detector.predict([tmp_path / "hold.wav"]) == ["spoof"]
    for detector.windows in ("all", "first"):
        hold, late = iwax.screen(tmp_path, detector).rows
        assert (hold.verdict, late.verdict) == ("bonafide", "spoof")
    assert "no fitted thresholds" in hold.reason


def test_unfamiliar_audio_and_little_speech_are_inconclusive(model, inbox, record, voices):
    wary = copy.copy(model)
    wary.thresholds_ = model.thresholds_ | {"unfamiliar_above": 0.01}
    (row,) = iwax.screen(inbox / "spoof.wav", wary).rows
    assert (row.verdict, row.spans) == ("inconclusive", [])
    assert "unlike" in row.reason
    word = record(inbox / "word.wav", at_peak(voices["spoof"][16_000:23_500], 0.9))
    (row,) = iwax.screen(word, Loudness().fit()).rows
    assert row.verdict in {"inconclusive", "no_speech"}
    assert row.speech_seconds < 0.5


def test_a_file_that_breaks_the_model_costs_only_its_own_row(inbox, record, voices):
    class Brittle(Loudness):
        def _score_windows(self, audio, hop):
            if np.isclose(np.abs(np.asarray(audio)).max(axis=1), 0.9, atol=0.01).any():
                raise ValueError("It overflows.")
            return super()._score_windows(audio, hop)

    class Broken(Loudness):
        def _score_windows(self, audio, hop):
            raise OSError("The weights are gone.")

    record(inbox / "loud.wav", at_peak(voices["spoof"][:WINDOW], 0.9))
    table = iwax.screen(inbox, Brittle().fit()).table
    assert table["verdict"].tolist() == ["bonafide", "unreadable", "unreadable", "bonafide"]
    assert "It overflows." in table["reason"][1]
    with pytest.raises(OSError, match="weights are gone"):
        iwax.screen(inbox, Broken().fit())


def test_an_interruption_keeps_the_finished_rows(model, held_out, monkeypatch, tmp_path):
    assess, file, saved = Unwrapped.assess, tmp_path / "rows.csv", []

    def interrupt_the_second_batch(*args, **kwargs):
        if file.exists():
            saved.append(len(pd.read_csv(file)))
            raise KeyboardInterrupt
        return assess(*args, **kwargs)

    monkeypatch.setattr(job, "_MAX_BATCH_WINDOWS", 8)
    monkeypatch.setattr(Unwrapped, "assess", interrupt_the_second_batch)
    with pytest.warns(UserWarning, match="12 of 20 files have no row"):
        screening = iwax.screen(held_out.paths[:20], model, csv=file)
    assert saved[0] >= 1  # what a crash would have left
    assert pd.read_csv(file)["path"].tolist() == held_out.paths[:8].tolist()
    screening.to_html(tmp_path / "report.html", max_maps=0)
    assert "12 of the files were not screened" in (tmp_path / "report.html").read_text()

    with pytest.warns(UserWarning, match="20 of 20"):
        iwax.screen(held_out.paths[:20], model, csv=file)
    assert len(pd.read_csv(file)) == 8


def test_no_audio_is_kept_once_its_row_is_made(held_out, monkeypatch):
    monkeypatch.setattr(job, "_MAX_BATCH_WINDOWS", 8)
    peaks = []
    for paths in (held_out.paths[:17], held_out.paths):
        tracemalloc.start()
        iwax.screen(paths, Loudness().fit())
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 4 * 4 * WINDOW  # four windows, for 51 more


def test_names_stay_text_in_the_csv(model, clear, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {
        "=1+1.wav": "'=1+1.wav",
        'a;=b,"c".wav': 'a;=b,"c".wav',
        "\t=1\n.wav": r"\x09=1\x0a.wav",
        os.fsdecode(b"caf\xe9.wav"): r"caf\xe9.wav",
        "음성 é.wav": "음성 é.wav",
    }
    for name in names:
        shutil.copy(clear["spoof"][0], name)
    screening = iwax.screen(names, model, csv="rows.csv")
    assert screening.table["path"].tolist() == list(names)
    assert len(repr(screening).encode().splitlines()) == 1 + len(names)
    with Path("rows.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows] == list(names.values())
    assert {(row["verdict"], row["spans"]) for row in rows} == {("spoof", "0-4.04 s")}


def test_bad_arguments_are_refused_before_any_work(model, inbox, forward_passes, corpus):
    with pytest.raises(FileNotFoundError, match="no file or folder 'inbx'"):
        iwax.screen("inbx", model)
    with pytest.raises(TypeError, match=r"corpus\.paths"):
        iwax.screen(corpus, model)
    with pytest.raises(FileNotFoundError, match="Cannot write"):
        iwax.screen(inbox, model, csv=inbox / "absent/rows.csv")
    with pytest.raises(ValueError, match="named like a recording"):
        iwax.screen(inbox, model, csv=inbox / "spoof.wav")
    os.mkfifo(inbox / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        iwax.screen(inbox, model, csv=inbox / "pipe")
    assert not forward_passes


def test_an_empty_folder_gives_an_empty_table_and_a_report(model, tmp_path):
    screening = iwax.screen(tmp_path, model, csv=tmp_path / "rows.csv")
    screening.to_html(tmp_path / "report.html")
    assert pd.read_csv(tmp_path / "rows.csv").shape == screening.table.shape == (0, 10)
