"""The bundled detector on real speech, in the files that people have."""

from pathlib import Path

import numpy as np

import iwax
from iwax.datasets import load_corpus


def test_each_file_gets_the_right_row(real_data, record, music, tmp_path):
    clips = load_corpus(real_data / "LA", "dev").table

    def say(label, speaker):
        by_speaker = clips[clips["label"] == label].groupby("speaker")["path"].agg(list)
        return [iwax.load_audio(path) for path in by_speaker.iloc[speaker][:2]]

    turns = list(zip(say("bonafide", 3), say("spoof", 1), strict=True))
    answering = np.concatenate([np.r_[own, 0 * other] for own, other in turns])
    cloned = np.concatenate([np.r_[0 * own, other] for own, other in turns])
    filmed = np.concatenate(say("bonafide", 2))
    record(tmp_path / "call.wav", answering, cloned)
    record(tmp_path / "hold.mp3", music, np.roll(music, 100))
    record(tmp_path / "note 1.ogg", np.concatenate(say("bonafide", 0)))
    record(tmp_path / "note 2.m4a", np.concatenate(say("bonafide", 1)))
    record(tmp_path / "note 3.ogg", np.concatenate(say("spoof", 0)))
    record(tmp_path / "silence.wav", np.zeros(80_000))
    record(tmp_path / "video.mp4", filmed, 0.7 * filmed)
    (tmp_path / "broken.m4a").write_bytes((tmp_path / "note 2.m4a").read_bytes()[:9000])
    (tmp_path / "notes.txt").write_text("Call back on Monday.")

    screening = iwax.screen(tmp_path)
    rows = [(Path(row.path).name, row.channel, row.verdict) for row in screening.rows]
    # This voice scores near even odds once it is coded, so it is not always cleared.
    assert rows.pop(4) in [("note 1.ogg", None, "bonafide"), ("note 1.ogg", None, "inconclusive")]
    assert rows == [
        ("broken.m4a", None, "unreadable"),
        ("call.wav", 0, "bonafide"),
        ("call.wav", 1, "spoof"),
        ("hold.mp3", None, "no_speech"),
        ("note 2.m4a", None, "bonafide"),
        ("note 3.ogg", None, "spoof"),
        ("notes.txt", None, "unreadable"),
        ("silence.wav", None, "no_speech"),
        ("video.mp4", None, "bonafide"),
    ]
    screening.to_html(tmp_path / "report.html", max_maps=0)
    assert (tmp_path / "report.html").read_text("utf-8").count("<audio") >= 2
