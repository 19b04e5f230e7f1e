"""Files as people really save them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iwax.datasets import load_corpus, read_scores

PROTOCOL = [
    ["LA_0001", "LA_T_01", "-", "-", "bonafide"],
    ["LA_0002", "LA_T_02", "-", "A01", "spoof"],
    ["LA_0002", "LA_T_03", "-", "A02", "spoof"],
]
CSV = [["speaker", "file", "attack", "label"], *([r[0], r[1], r[3], r[4]] for r in PROTOCOL)]


@st.composite
def saved(draw, rows):
    separator = draw(st.sampled_from([" ", "   ", "\t", ",", ", ", ";", "|"]))
    case = draw(st.sampled_from([str, str.upper, str.title]))
    quote, tail = draw(st.sampled_from(["", '"'])), separator * draw(st.integers(0, 2))
    lines = draw(st.sampled_from([[], ["Export of 3 May"], ["# a title of five words", ""]])).copy()
    for row in rows:
        cells = [case(cell) if cell.islower() else cell for cell in row]
        lines += [separator.join(quote + cell + quote for cell in cells) + tail]
        lines += draw(st.sampled_from([[], [""], [separator * 3]]))
    ending = draw(st.sampled_from(["\n", "\r\n", "\r"]))
    return ending.join(lines).encode(draw(st.sampled_from(["utf-8", "utf-8-sig"])))


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "list.txt"


@given(content=saved(PROTOCOL) | saved(CSV))
def test_lists_read_like_clean_ones(file, content):
    file.write_bytes(content)
    table = load_corpus(file, missing_audio="keep").table
    assert table[["speaker", "id", "attack", "label"]].to_numpy().tolist() == CSV[1:]


@given(data=st.data(), scores=st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=5))
def test_scores_read_exactly(file, data, scores):
    header = data.draw(st.sampled_from([[], [["filename", "cm-score"]]]))
    rows = [[f"E_{row}", repr(score)] for row, score in enumerate(scores)]
    file.write_bytes(data.draw(saved(header + rows)))
    assert read_scores(file)["score"].tolist() == scores


@pytest.mark.parametrize("separator", " \t;")
@pytest.mark.parametrize("header", ["", "filename;cm-score\n"])
def test_decimal_commas(file, header, separator):
    file.write_text(f"{header}E_1;-1,25\nE_2;3,5\n".replace(";", separator))
    assert read_scores(file)["score"].tolist() == [-1.25, 3.5]


def test_ids_stay_text(file):
    file.write_text(
        'path,label,speaker,notes\n007,fake,NA,"two\nlines"\n"a, b.wav",Real,Ann Lee,\n'
    )
    corpus = load_corpus(file, missing_audio="keep")
    assert (corpus.ids.tolist(), corpus.speakers.tolist()) == (
        ["007", "a, b.wav"],
        ["NA", "Ann Lee"],
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "or none"),
        (b"path,label\n", "no rows"),
        (b"path,kind\na.wav,spoof\n", "'kind' seems to hold the labels"),
        (b"name,kind\na.wav,tts\n", "unknown columns.*'name,kind'"),
        (b"a.wav 1\nb.wav 0\n", "'1' on line 1.*spoof_label"),
        (b"a.wav reel\nb.wav fake\n", "'reel' on line 1"),
        (b"path,label\na.wav,1\nb.wav,0\n", "2 of 2 rows .* '1' on line 2.*spoof_label"),
        (b"path,label\na.wav,spoof\n\nb.wav,spof\n", "1 of 2 rows .* 'spof' on line 4"),
        (b"path,label\na.wav,spoof\nb.wav\n", "missing or extra fields.*'b.wav' on line 3"),
        (b"path,label\na.wav,spoof,x\n", "missing or extra fields"),
        (b"path,label,Label\na.wav,spoof,real\n", "twice"),
        (b"path,label\na.wav,spoof\na.wav,real\n", "repeated id"),
        (b'path,label,text\na,spoof,"Hi\nb,spoof,no\nc,real,"x"\n', "swallows"),
        (b"S_1 E_1 - - bonafid\nS_1 E_2 - - spoof\n", "'bonafid' on line 1"),
        (b"S_1 E_1 - spoof\nS_1 E_2 - - spoof\n", "missing or extra fields.*line 1"),
        (b"file,speaker,attack\na.wav,x,-\n", "Add a label column"),
        ("path,label\né.wav,spoof\n".encode("cp1252"), "UTF-8"),
        ("path,label\na.wav,spoof\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_errors_name_the_file_and_the_cause(file, content, message):
    file.write_bytes(content)
    with pytest.raises(ValueError, match=f"list.txt.*{message}"):
        load_corpus(file, missing_audio="keep")


@pytest.mark.parametrize("other", ["split", "trial"])
def test_a_users_own_columns_drop_and_change_nothing(file, other):
    file.write_text(f"path,label,attack,subset,{other}\na,spoof,x,eval,1\nb,spoof,y,train,2\n")
    assert load_corpus(file, "all", missing_audio="keep").attacks.tolist() == ["x", "y"]


@pytest.mark.parametrize(
    "row",
    [
        *("{id} {word}", "{word} {id}", "{id} {word} 1", "{id} ann {word}"),
        *("{id} {number}", "{number} {id}"),
    ],
)
@settings(max_examples=12)
@given(data=st.data())
def test_lists_without_a_header(file, row, data):
    clips = [("a.wav", "genuine", 0), ("b.wav", "fake", 1), ("c.wav", "fake", 1)]
    rows = [row.format(id=name, word=word, number=n).split() for name, word, n in clips]
    file.write_bytes(data.draw(saved(rows)))
    corpus = load_corpus(file, missing_audio="keep", spoof_label=1 if "number" in row else None)
    assert [name.lower() for name in corpus.ids] == ["a.wav", "b.wav", "c.wav"]
    assert corpus.labels.tolist() == ["bonafide", "spoof", "spoof"]


@pytest.mark.parametrize(
    "text",
    [
        "fake news.wav\nb.wav\nc.wav",
        "File\nfake news.wav\nb.wav\nc.wav",
        "Audio for today\nspeaker;path\nann;fake news.wav\nbo;b.wav\n;c.wav",
    ],
)
def test_lists_without_labels(file, text):
    file.write_text(text)
    corpus = load_corpus(file, missing_audio="keep")
    assert corpus.ids.tolist() == ["fake news.wav", "b.wav", "c.wav"]
    assert [clip.label for clip in corpus] == ["-"] * 3


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize("labels", [("real", "spoof"), ("0", "1")])
@settings(max_examples=12)
@given(data=st.data(), has_header=st.booleans())
def test_scores_with_labels(file, order, labels, data, has_header):
    rows = [["utt", "score", "label"]] * has_header
    rows += [["U_1", "0.5", labels[0]], ["U_2", "-2.5", labels[1]]]
    file.write_bytes(data.draw(saved([[row[place] for place in order] for row in rows])))
    table = read_scores(file, spoof_label=labels[1])[["id", "score", "label"]]
    assert table.to_numpy().tolist() == [["U_1", 0.5, "bonafide"], ["U_2", -2.5, "spoof"]]


def test_a_sorted_file_is_not_judged_by_its_opening(file):
    file.write_text("A07 spoof 1.5\n" * 200 + "bonafide target 2.5\n" * 20)
    assert list(read_scores(file)) == ["attack", "trial", "asv_score"]


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ("my call.wav 0.9", "missing or extra fields.*line 1"),
        ("alice.wav ERROR", "'ERROR' on line 1"),
        ("alice.wav", "missing or extra fields.*line 1"),
        ("alice.wav 0.9\nfile score", r"header is on line 2, below rows such as 'alice\.wav 0\.9'"),
    ],
)
def test_bad_leading_rows_are_no_titles(file, first, message):
    file.write_text(f"{first}\ncarol.wav 0.5\ndave.wav 0.1\n")
    with pytest.raises(ValueError, match=message):
        read_scores(file)


@pytest.mark.parametrize("first", ["alice ERROR", "alice", "my call 0.9"])
def test_titles_that_may_be_rows_are_counted(file, first):
    file.write_text(f"{first}\ncarol 0.5\ndave 0.1\n")
    with pytest.warns(UserWarning, match=f"1 line.* skipped as titles, such as '{first}'"):
        assert len(read_scores(file)) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("U_1 0.5\nU_2 1.5\nTotal 2.0\n", "line 3, 'Total', is a summary"),
        ("U_1 0.9 0.1\nU_2 0.2 0.8\n", "unknown columns"),
        ("U_1\t0,9\nU_2\t-1\xa0234,5\n", "not a number.* on line 2"),
    ],
)
def test_other_numbers_do_not_pass_for_scores(file, text, message):
    file.write_text(text)
    with pytest.raises(ValueError, match=message):
        read_scores(file)
