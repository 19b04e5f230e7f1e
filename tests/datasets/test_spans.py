import pandas as pd
import pytest

from iwax.datasets import Corpus, read_spans

CORPUS = Corpus(pd.DataFrame({"id": ["a", "b", "c"], "path": ["x/a.wav", "x/b.wav", "y/c.flac"]}))
EXPECTED = [[[0.5, 1.25], [2.0, 3.0]], [], [[0.0, 0.25]]]
RTTM = """\
SPEAKER a 1 0.00 0.50 <NA> <NA> bonafide <NA> <NA>
SPEAKER a 1 0.50 0.75 <NA> <NA> spoof <NA> <NA>
SPEAKER b 1 0.00 4.00 <NA> <NA> bonafide <NA> <NA>
SPEAKER c 1 0.00 0.25 <NA> <NA> spoof <NA> <NA>
SPEAKER a 1 2.00 1.00 <NA> <NA> spoof <NA> <NA>
"""


def read(tmp_path, text, corpus=CORPUS):
    (tmp_path / "spans.txt").write_text(text, "utf-8")
    return [spans.tolist() for spans in read_spans(tmp_path / "spans.txt", corpus)]


@pytest.mark.parametrize(
    "text",
    [
        RTTM,
        RTTM.replace(" <NA>\n", "\n"),
        "id,start,end\na,0.5,1.25\na,2,3\nc,0,0.25\n",
        "\ufeffMy labels\r\nFile;Start (s);End (s)\r\na.wav;0,5;1,25\r\n\r\na;2;3\r\nc;0;0,25\r\n",
        "duration,start,path,label\n.75,.5,x/a.wav,fake\n1,2,a,fake\n2,0,b,real\n.25,0,c,fake\n",
        "a\t0.5\t1.25\na\t2\t3\nc\t0\t0.25\n",
        "a 0.5 1.25 spoof\na 2 3 spoof\nb 0 1 bonafide\nc 0 0.25 spoof\n",
    ],
)
def test_each_format_gives_the_same_spans(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,start,end\na,2,1\n", "negative time or length, such as 'a' on line 2"),
        ("id,start,end\na,0:01,0:02\n", "a time in seconds that is NaN"),
        ("id,start,end\nd,0,1\n", "1 of 1 rows name no clip"),
        ("id,start,end,label\na,0,1,Alice\n", "unknown label"),
    ],
)
def test_bad_rows_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"spans.txt: .*{message}"):
        read(tmp_path, text)


def test_rows_of_other_clips_are_counted(tmp_path):
    with pytest.warns(UserWarning, match="1 of 5 rows name no clip"):
        assert read(tmp_path, RTTM, CORPUS[:2]) == EXPECTED[:2]


def test_a_name_of_two_files_is_refused(tmp_path):
    twins = Corpus(pd.DataFrame({"id": ["x/a", "y/a"], "path": ["x/a.wav", "y/a.wav"]}))
    with pytest.raises(ValueError, match="several clips"):
        read(tmp_path, "id,start,end\na.wav,0,1\n", twins)
    assert read(tmp_path, "id,start,end\ny/a,0,1\n", twins) == [[], [[0, 1]]]
