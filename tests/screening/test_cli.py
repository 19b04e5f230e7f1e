import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import iwax
from iwax.cli import main
from iwax.datasets import read_scores
from iwax.screening import job


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    iwax.save(model, folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Return a function from a command line to its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        try:
            code = main(command.split())
        except SystemExit as error:
            code = error.code
        return code, *capsys.readouterr()

    return run


def test_screen_prints_rows_and_writes_both_files(run, saved, inbox):
    code, out, err = run(f"screen inbox --model {saved} --csv a.csv --report a.html --maps 0")
    assert code == 0
    assert [line.split()[0] for line in out.splitlines()] == ["bonafide", "unreadable", "spoof"]
    assert err.endswith("3 files: 1 spoof, 1 bonafide, 1 unreadable\n")
    assert pd.read_csv("a.csv")["path"][2] == "inbox/spoof.wav"
    assert str(saved) in Path("a.html").read_text("utf-8")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.filterwarnings("default:Screening was interrupted")
def test_a_signal_leaves_the_finished_rows(number, run, saved, held_out, monkeypatch):
    survey, paths = job.survey, held_out.paths[:12].tolist()

    def stop_at_the_tenth(clip):
        if clip.source == paths[9]:
            signal.raise_signal(number)
        return survey(clip)

    monkeypatch.setattr(job, "survey", stop_at_the_tenth)
    monkeypatch.setattr(job, "_MAX_BATCH_WINDOWS", 8)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    code, out, err = run(f"screen {' '.join(paths)} --model {saved} --csv a.csv --report a.html")
    signal.signal(signal.SIGINT, previous)
    assert (code, len(out.splitlines())) == (130, 8)
    assert "4 not screened" in err
    assert pd.read_csv("a.csv")["path"].tolist() == paths[:8]
    assert "Maps were left out" in Path("a.html").read_text("utf-8")


def test_an_interruption_of_the_maps_still_leaves_a_report(run, saved, inbox, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr("iwax.screening.exhibits.attribute", interrupt)
    assert run(f"screen inbox --model {saved} --report a.html")[0] == 130
    assert "inbox/spoof.wav" in Path("a.html").read_text("utf-8")


@pytest.mark.filterwarnings("default:.*too few")
def test_fit_score_and_evaluate(run, checkpoint, corpus, held_out):
    splits = [corpus.table.assign(split="train"), held_out.table[:20].assign(split="dev")]
    pd.concat(splits)[["path", "label", "speaker", "split"]].to_csv("clips.csv", index=False)
    code, out, err = run(f"fit clips.csv --out new/model --checkpoint {checkpoint} --layers 1")
    assert code == 0
    assert "Held out: 9 genuine clips, 9 spoofs" in out
    assert "iwax: warning: 9 genuine and 9 spoofed clips are too few" in err

    assert run("score new/model clips.csv --split dev --out scores.tsv")[0] == 0
    expected = -iwax.load("new/model").decision_function(held_out.paths[:20])
    np.testing.assert_allclose(read_scores("scores.tsv")["score"], expected)
    code, out, _ = run("evaluate scores.tsv clips.csv --split dev")
    eer = iwax.metrics.equal_error_rate(held_out.labels[:20], expected, pos_label="bonafide")
    assert eer <= 0.1
    assert ["EER", f"{eer:.3%}"] in [line.split() for line in out.splitlines()]

    assert run("fit clips.csv --split dev --model new/model --misses 0.2 --out again")[0] == 0
    thresholds = iwax.load("again").thresholds_
    assert (thresholds["n_spoof"], thresholds["stated_misses"]) == (10, 0.2)


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("", 2, "COMMAND"),
        ("screen inbox --maps -1", 2, "whole number"),
        ("screen inbx", 1, "no file or folder 'inbx'"),
        ("screen inbox --model inbox", 1, "inbox"),
        ("screen inbox --report absent/a.html", 1, "Cannot write absent/a.html"),
        ("screen --csv inbox/bonafide.wav inbox/spoof.wav", 1, "named like a recording"),
        ("screen inbox --csv a --report a", 1, "named twice"),
        ("fit inbox --out model", 1, "holds no corpus"),
        ("fit inbox --out inbox/notes.txt", 1, "Cannot write"),
        ("score iwax-base inbox/notes.txt --out inbox/notes.txt", 1, "named twice"),
        ("evaluate absent.txt keys.txt", 1, "absent.txt"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(command, code, message, run, inbox):
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*.*")}
    found, out, err = run(command)
    assert (found, out, err.count("\n")) == (code, "", 1)
    assert err.startswith("iwax: error: ")
    assert message in err
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*.*")} == before


def test_help_and_evaluate_load_no_torch(tmp_path):
    (tmp_path / "scores.txt").write_text("a 2\nb 1\nc 0\nd -1\n")
    (tmp_path / "keys.csv").write_text("id,label\na,real\nb,fake\nc,real\nd,fake\n")
    code = """
import contextlib, runpy, sys
for command, heavy in [("fit --help", "numpy"), ("evaluate scores.txt keys.csv", "torch")]:
    sys.argv[1:] = command.split()
    with contextlib.suppress(SystemExit):
        runpy.run_module("iwax", run_name="__main__")
    assert heavy not in sys.modules
"""
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert "exit codes:" in out
    assert "50.000%" in out
