import base64
import hashlib
import os
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
from scipy.signal import correlate

import iwax
from iwax.explain import Timeline


class Page(HTMLParser):
    """A report's text, and the attributes of its elements by tag."""

    def __init__(self, screening, file, **options):
        super().__init__()
        screening.to_html(file, **options)
        self.text, self.elements = "", {}
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.setdefault(tag, []).append(dict(attributes))

    def handle_data(self, data):
        self.text += data

    def count(self, *tags):
        return [len(self.elements.get(tag, [])) for tag in tags]


def test_the_report_is_whole_and_names_stay_text(model, inbox, tmp_path):
    names = ["=1+1.wav", "<u>x<u>.mp3", "$a_b$.ogg", "$\\x{$.wav", '"><script>{{ 1 }}.wav']
    for name in [*names, os.fsdecode(b"caf\xe9.wav")]:
        shutil.copy(inbox / "spoof.wav", inbox / name)
    page = Page(iwax.screen(inbox, model), tmp_path / "report.html", max_maps=2)
    for name in [*names, r"caf\xe9.wav"]:
        assert page.text.count(name) == 2  # in the table, and above its timeline
    assert page.count("tr", "svg", "audio", "img", "script", "u") == [10, 7, 7, 2, 1, 0]
    assert "Maps are drawn for only the first 2" in page.text
    assert hashlib.sha256((inbox / "bonafide.wav").read_bytes()).hexdigest() in page.text
    assert f"called {model.thresholds_['false_accusations']:.1%} of the genuine" in page.text
    assert "IWAXClassifier on " in page.text
    elements = [element for same_tag in page.elements.values() for element in same_tag]
    links = [element[key] for element in elements for key in ("src", "href") if key in element]
    assert all(link.startswith(("data:", "#")) for link in links)


def test_the_player_holds_the_suspect_passage_of_its_channel(model, record, voices, tmp_path):
    genuine, passage = voices["bonafide"], voices["spoof"][:64_600]
    call = np.r_[genuine, genuine, passage, genuine]
    file = record(tmp_path / "call.wav", np.roll(np.resize(genuine, len(call)), 30_000), call)
    page = Page(iwax.screen(file, model), tmp_path / "report.html", max_maps=0)
    (player,) = page.elements["audio"]
    heard = iwax.load_audio(base64.b64decode(player["src"].partition(",")[2]))
    assert len(heard) < 8.3 * 16_000
    likeness = correlate(heard, passage).max() / np.linalg.norm(heard) / np.linalg.norm(passage)
    assert likeness > 0.4


def test_a_file_that_has_changed_is_not_played(model, inbox, tmp_path):
    screening = iwax.screen(inbox, model)
    shutil.copy(inbox / "bonafide.wav", inbox / "spoof.wav")
    page = Page(screening, tmp_path / "report.html")
    assert page.count("svg", "audio", "img") == [1, 0, 0]
    assert "has changed or moved" in page.text


def test_a_thousand_suspect_hours_make_a_small_page(model, inbox, tmp_path):
    screening = iwax.screen(inbox / "spoof.wav", model)
    timeline = Timeline(np.arange(1, 1800) * 2.0, np.random.default_rng(0).normal(0, 3, 1799), 2)
    hour = replace(screening.rows[0], timeline=timeline, duration=3600)
    rows = [replace(hour, path=f"{number}.wav") for number in range(1000)]
    page = Page(replace(screening, rows=rows, n_files=1000), tmp_path / "report.html")
    assert page.count("tr", "svg") == [1001, 100]
    assert "Of the 1,000 rows with suspect passages, the first 100" in page.text
    assert (tmp_path / "report.html").stat().st_size < 1e6  # with no players, as no file is there
