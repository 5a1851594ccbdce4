"""Two workspaces that share a reviews file: a reviewer's commands, and a daemon's."""

from pathlib import Path

import pytest

from larf_dagster import load_kept
from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.definitions import defs
from tests.files import SECRET, SECRET_ROW, decisions, example_rows, write_lines


def holds_the_secret(workspace):
    files = (*workspace.artifacts.folder.rglob("*"), *workspace.outbox_copies.rglob("*"))
    return any(SECRET.encode() in file.read_bytes() for file in files if file.is_file())


def test_reviews_and_bars_reach_another_workspace(daemon, workspace, larf, monkeypatch, posted):
    def reviewer(*arguments):
        with monkeypatch.context() as patch:
            patch.setenv("LARF_HOME", "reviewer")
            result = larf(*arguments)
        assert result.status == 0, result.stderr
        return result

    def refresh(reason):
        (request,) = daemon.schedule()
        assert request.tags["larf/reason"].startswith(reason)
        return daemon.execute([request])["data"]

    write_lines("data.jsonl", [*example_rows(4), SECRET_ROW])
    daemon.configure('[datasets.data]\nsource = "data.jsonl"', reviews_file="reviews.txt", drop=0)
    file, outbox = Path("reviews.txt"), workspace.outbox / "data"
    reviewer("sync", "--create")
    reviewer("run", "data")
    result = reviewer("review", "data", "--remove", 0, "--reason", "Asked by NAME.")
    assert "Added 1 review to reviews.txt" in result.stderr

    assert refresh("source_dataset")
    assert decisions(outbox)["status"] == ["removed", *["kept"] * 4]
    (review,) = larf("audit", "show", "data", "--json").report["data"]["reviews"]
    assert (review["by"], review["file"]) == ("reviews.txt", "reviews.txt")
    page = larf("audit", "export", "data", "--format", "html").stdout
    assert "it was reviewed in another workspace" in page
    assert daemon.schedule() == []

    reviewer("review", "data", "--undo", 0, "--reason", "A mistake.")
    assert refresh("filtered_dataset")
    assert decisions(outbox)["status"] == ["kept"] * 5

    reviewer("audit", "forget", decisions(outbox)["row_hash"][4], "--reason", "Ticket 7731")
    with pytest.raises(GateError, match=r"reviews\.txt has since barred a row"):
        load_kept("data")
    assert holds_the_secret(workspace)
    posted()
    assert daemon.schedule()
    assert [message["event"] for message in posted()] == ["withdrawn"]
    assert not outbox.exists(), "it offers no barred row while the run waits"
    assert refresh("source_dataset")
    assert not holds_the_secret(workspace)
    assert decisions(outbox)["reason"][4] == "erased on request"
    (deletion,) = larf("audit", "show", "data", "--version", 1, "--json").report["deletions"]
    assert (deletion["by"], deletion["finished"]) == ("reviews.txt", True)
    assert larf("audit", "verify").status == 0
    reviewer("audit", "verify")

    monkeypatch.setenv("LARF_HOME", "ci")
    assert larf("run", "data", "--out", "clean").status == 0
    assert Path("clean/kept.jsonl").read_bytes() == (outbox / "kept.jsonl").read_bytes()
    assert larf("audit", "verify").status == 0
    monkeypatch.delenv("LARF_HOME")

    assert not {"NAME.", "7731", SECRET} & set(file.read_text().split())
    file.write_text(f"{file.read_text()}=======\n")
    assert not refresh("reviews_file cannot be read")
    posted()
    assert larf("run", "data").status == 2
    assert [message["event"] for message in posted()] == ["run_failed"]
    with pytest.raises(InputError, match="merge conflict"):
        load_kept("data")
    with pytest.raises(InputError, match="merge conflict"):
        defs.load_asset_value("filtered_dataset", partition_key="data", instance=daemon.instance)
