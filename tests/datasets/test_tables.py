"""Files as people really save them."""

import pytest
from hypothesis import given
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
        (b"path,kind\na.wav,spoof\n", "unknown columns.*'path,kind'"),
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
    assert load_corpus(file, missing_audio="keep").attacks.tolist() == ["x", "y"]
