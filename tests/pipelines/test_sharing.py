"""Equal files in a local store."""

import os
import shutil

import pytest

from bp_pipelines.tracking.sharing import SharedFiles

FIRST, SECOND = b"1" * 5000, b"2" * 5000


@pytest.fixture
def log(tmp_path):
    """Logs a file for a run as MLflow does, by writing into any that is there."""
    shared, staged = SharedFiles((tmp_path / "my runs").as_uri()), tmp_path / "staged"
    staged.mkdir()

    def log(run_id, content):
        (staged / "encoder.json").write_bytes(content)
        with shared.while_logging(staged, run_id):
            return (
                shutil.copytree(staged, tmp_path / "my runs" / run_id / "artifacts", dirs_exist_ok=True)
                / "encoder.json"
            )

    return log


def test_equal_files_are_one_until_either_is_logged_again(log):
    a, b, c = log("a", FIRST), log("b", FIRST), log("c", SECOND)
    assert a.samefile(b) and not a.samefile(c)
    log("b", SECOND)
    assert [each.read_bytes() for each in (a, b, c, log("d", FIRST))] == [FIRST, SECOND, SECOND, FIRST]
    assert [each.name for each in b.parent.iterdir()] == ["encoder.json"]


def test_a_file_that_was_changed_or_deleted_is_not_linked_to(log):
    log("a", FIRST).write_bytes(SECOND)
    b = log("b", FIRST)
    assert b.read_bytes() == FIRST
    b.unlink()
    assert log("c", FIRST).read_bytes() == FIRST


def test_without_hard_links_they_stay_copies(log, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    a, b = log("a", FIRST), log("b", FIRST)
    assert (a.samefile(b), b.read_bytes()) == (False, FIRST)
