import pandas as pd
import pytest

from iwax.datasets import Corpus, Trials


def make(name, **columns):
    table = {"id": ["0", "1"], "path": [f"{name}/0.wav", f"{name}/1.wav"]}
    return Corpus(pd.DataFrame(table | {"label": ["bonafide", "spoof"]} | columns), name)


def test_joined_rows_keep_their_corpus_and_stay_apart():
    first, second = make("a", speaker=["ann", "-"]), make("b", speaker="ann", codec="mp3")
    joined = Corpus.concat([first, second])
    assert joined.table.to_dict("list") == {
        "id": ["a/0", "a/1", "b/0", "b/1"],
        "path": ["a/0.wav", "a/1.wav", "b/0.wav", "b/1.wav"],
        "label": ["bonafide", "spoof"] * 2,
        "speaker": ["a/ann", "-", "b/ann", "b/ann"],
        "corpus": ["a", "a", "b", "b"],
        "codec": ["-", "-", "mp3", "mp3"],
    }
    assert first.ids.tolist() == ["0", "1"]
    assert set(Corpus.concat([first, second], same_speakers=True).speakers) == {"ann", "-"}


def test_joining_in_steps_is_joining_at_once():
    a, b, c = (make(name, speaker="ann") for name in "abc")
    in_steps = Corpus.concat([Corpus.concat([a, b]), c])
    pd.testing.assert_frame_equal(in_steps.table, Corpus.concat({"a": a, "b": b, "c": c}).table)


@pytest.mark.parametrize(
    ("corpora", "message"),
    [
        ([make("a"), make("a")], "repeat a name"),
        ({"x": make("a"), "y": make("a")}, r"2 clips .* path, such as 'a/0\.wav'"),
        ([make("a"), Corpus(make("b").table.drop(columns="label"))], "Only some .* have labels"),
        ([make("a"), Trials(make("b").table)], "must hold corpora"),
        ([], "must hold corpora"),
    ],
)
def test_what_cannot_be_joined(corpora, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Corpus.concat(corpora)
