import pytest

from iwax._files import remove_drafts, writing_atomically


@pytest.mark.parametrize("name", ["scores.csv.gz", "é" * 125])
def test_the_file_changes_only_when_the_draft_is_whole(tmp_path, name):
    path = tmp_path / name
    path.write_text("old")
    with writing_atomically(path) as draft:
        draft.write_text("new")
        assert (draft.name, path.read_text()) == (name, "old")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_a_failed_write_changes_nothing(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ZeroDivisionError), writing_atomically(tmp_path / "file") as draft:
        draft.write_text(str(1 / 0))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_only_the_drafts_of_one_file_are_removed(tmp_path):
    writers = [writing_atomically(tmp_path / name) for name in ("run[1].pt", "run1.pt")]
    drafts = [writer.__enter__() for writer in writers]  # and never left, as after a kill
    remove_drafts(tmp_path / "run[1].pt")
    assert [draft.exists() for draft in drafts] == [False, True]


@pytest.mark.parametrize(("name", "message"), [("no/file", "make the folder"), (".", "a folder")])
def test_a_bad_place_is_named(tmp_path, name, message):
    with pytest.raises(OSError, match=message), writing_atomically(tmp_path / name):
        pass
