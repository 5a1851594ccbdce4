"""A project folder that is copied or moved goes on by itself, with all its history."""

import shutil
from pathlib import Path

import pytest

from larf_dagster.store.homes import moved
from larf_dagster.store.workspace import Workspace
from tests.files import as_toml, decisions, example_rows, write_lines


@pytest.mark.parametrize("is_from_0_1_0", [False, True])
def test_a_copy_keeps_its_reviews_and_reads_its_own_files(
    larf, tiny_settings, monkeypatch, tmp_path, is_from_0_1_0
):
    (inbox := tmp_path / "original/.larf/inbox").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "original")
    shutil.copytree(tiny_settings.pop("model"), "model")
    Path("larf.toml").write_text(as_toml(tiny_settings))
    write_lines(inbox / "chat.jsonl", example_rows(6))
    larf("run", "chat", "--model", "model", "--drop", 0)
    larf("run", write_lines("plain.jsonl", example_rows(3)), "--model", "model")
    larf("review", "chat", "--remove", 2, "--reason", "Wrong.")
    if is_from_0_1_0:
        with Workspace().database.transaction() as db:
            db.execute("DROP TABLE homes; DROP TABLE verdict_cache")
            db.execute("UPDATE ledger_format SET version = 4")

    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "copy", symlinks=True))
    shutil.rmtree(tmp_path / "original/model")
    write_lines(".larf/inbox/chat.jsonl", example_rows(7))

    assert larf("audit", "verify", "--rescore", 2, "--json").report["counts"]["rescored rows"] == 4
    assert larf("run", "chat", "--out", "clean").status == 0
    assert decisions("clean")["status"] == ["kept", "kept", "removed", *["kept"] * 4]
    sources = {name: dataset.source for name, dataset in Workspace().datasets.all().items()}
    assert sources == {
        "chat": str(tmp_path / "copy/.larf/inbox/chat.jsonl"),
        "plain": str(tmp_path / "copy/plain.jsonl"),
    }


def test_a_path_moves_only_if_it_came_along(tmp_path):
    (tmp_path / "shards").mkdir()
    old, new = Path("/old/.larf"), tmp_path / ".larf"
    assert moved("/old/shards/*.jsonl", old, new) == str(tmp_path / "shards/*.jsonl")
    assert moved("/old/.larf/inbox/gone.csv", old, new) == str(new / "inbox/gone.csv")
    for location in ("/old/left.jsonl", "/elsewhere/shards", "s3://old/shards", "maker/model"):
        assert moved(location, old, new) == location
