import os
import re
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from larf_dagster.audit.findings import Findings
from larf_dagster.audit.verify_ledger import verify_ledger
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_file
from larf_dagster.store.caches import FileHashCache, ScoreCache
from larf_dagster.store.database import FORMAT_VERSION
from larf_dagster.store.datasets import SCAN_PARTITION, Dataset, partition_key
from larf_dagster.store.workspace import Workspace


@given(st.sets(st.text("aA -_./'é", min_size=1, max_size=4).filter(str.strip), min_size=2))
def test_partition_keys_are_safe_and_never_shared(names):
    names |= {SCAN_PARTITION, *map(partition_key, names)}
    keys = set(map(partition_key, names))
    assert len(keys) == len(names)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9._-]*", key) and ".." not in key for key in keys)


def test_a_name_moves_to_another_file_only_when_it_is_given(workspace):
    register = workspace.datasets.register
    key = register("it's", "a/it's.jsonl").key
    assert register("it's", "b/../a/it's.jsonl").key == key
    with pytest.raises(InputError, match="already belongs to"):
        register("it's", "b/it's.jsonl")
    register("it's", "b/it's.jsonl", may_move=True)
    assert workspace.datasets.get(key).source == "b/it's.jsonl"


def test_folders_have_their_datasets_names_where_that_is_safe(workspace):
    names = ["Data", "data", "Été 2", "../up", ".hidden", partition_key("../up")]
    keys = [workspace.datasets.register(name, "a").key for name in names]
    folders = list(map(workspace.datasets.folder_name, keys))
    assert (folders[0], folders[2]) == ("Data", "Été 2")
    assert len({folder.lower() for folder in folders}) == len(names)
    assert not any("/" in folder or folder.startswith(".") for folder in folders)


def test_a_ledger_of_the_first_format_opens_with_all_that_it_had(workspace):
    workspace.home.mkdir()
    with duckdb.connect(workspace.database.path) as db:
        db.execute(files("larf_dagster.store").joinpath("migrations/1.sql").read_text())
        db.execute(
            "INSERT INTO ledger_format VALUES (1); INSERT INTO datasets VALUES ('a', 'a', '/a')"
        )
        db.execute("INSERT INTO decisions VALUES ('v', 0, 'h', 0.5, 'kept', NULL)")
        db.execute(
            "INSERT INTO materializations VALUES "
            "(DEFAULT, '2026-1-1', 'run', 'a', 'samples', 'r', 'v', false, '{}', '{}', '{}', '[]')"
        )
    verify_ledger(workspace, found := Findings())
    assert (found.problems, found.counts["events"]) == ([], 2)
    assert workspace.ledger.latest("a")["samples"].run_id == "run"
    assert workspace.datasets.all() == {"a": Dataset("a", "a", "/a", "command", {})}
    with workspace.database.transaction() as db:
        assert db.execute("FROM ledger_format").fetchall() == [(FORMAT_VERSION,)]


def test_a_ledger_of_format_5_gains_the_columns_of_repairs(workspace):
    workspace.home.mkdir()
    with duckdb.connect(workspace.database.path) as db:
        for number in range(1, 6):
            db.execute(files("larf_dagster.store").joinpath(f"migrations/{number}.sql").read_text())
        db.execute("INSERT INTO ledger_format VALUES (5)")
    with workspace.database.transaction() as db:
        assert db.execute("SELECT repaired_from, scale FROM adapters").fetchall() == []


def test_a_failed_write_leaves_no_artifact(workspace):
    def write(path):
        path.write_text("half")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        workspace.artifacts.save(".txt", write)
    assert list(workspace.artifacts.folder.iterdir()) == []


def test_the_first_score_stands_and_scorers_do_not_mix(workspace):
    cache = ScoreCache(workspace.database, {"one": "a", "other": "b"})
    cache.add(["x"], {"one": [1.0]})
    cache.add(["x", "y", "z"], {"one": [2.0, 3.0, np.inf], "other": [np.nan, 5.0, 4.0]})
    cache.add(["x"], {"one": [0.0]})
    ScoreCache(workspace.database, {"one": "c"}).add(["z"], {"one": [6.0]})
    found = cache.look_up(pa.array(["y", None, "x", "z", "y"]))
    np.testing.assert_equal(found["one"], [3, np.nan, 1, np.nan, 3])
    np.testing.assert_equal(found["other"], [5, np.nan, np.nan, 4, 5])


def test_a_large_file_is_hashed_again_when_it_changes_behind_its_old_date(workspace):
    cache, path = FileHashCache(workspace.database), Path("weights")
    path.write_bytes(b"a" * (1 << 24))
    before, stat = cache.hash_of(path), path.stat()
    path.write_bytes(b"b" * (1 << 24))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert cache.hash_of(path) == hash_file(path) != before


def test_a_newer_ledger_is_refused_untouched(workspace):
    with workspace.database.transaction() as db:
        db.execute("UPDATE ledger_format SET version = 99")
    before = hash_file(workspace.database.path)
    with pytest.raises(InputError, match="has format 99"):
        workspace.datasets.register("a", "a.jsonl")
    assert hash_file(workspace.database.path) == before


def test_processes_wait_for_the_ledger_and_lose_no_write(workspace):
    code = (
        "import sys; from larf_dagster.store.workspace import Workspace\n"
        "for n in range(8): Workspace().datasets.register(f'{sys.argv[1]}-{n}', 'a')"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code, name]) for name in "abcd"]
    assert [writer.wait(120) for writer in writers] == [0] * 4
    with workspace.database.transaction() as db:
        assert db.execute("SELECT count(*) FROM datasets").fetchone() == (32,)


def test_a_failed_transaction_leaves_nothing_and_frees_the_file():
    workspace = Workspace("it's; here")

    def fail():
        with workspace.database.transaction() as db:
            db.execute("INSERT INTO file_hash_cache VALUES ('a', 'b')")
            db.execute("FROM nowhere")

    with pytest.raises(duckdb.CatalogException):
        fail()
    code = "import duckdb, sys; print(duckdb.connect(sys.argv[1]).sql(sys.argv[2]).fetchall())"
    command = [sys.executable, "-c", code, workspace.database.path, "FROM file_hash_cache"]
    assert subprocess.check_output(command) == b"[]\n"
    header = workspace.database.path.read_bytes()[8:13]
    assert header == b"DUCK" + bytes([64]), "the storage version of DuckDB 1.0"


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_saved_files_follow_the_umask(workspace, umask, mode):
    def write_weights(path):
        save_file({"weights": np.ones(3)}, path)

    def write_folder(folder):
        folder.mkdir()
        write_weights(folder / "adapter_model.safetensors")

    artifacts, before = workspace.artifacts, os.umask(umask)
    try:
        file = artifacts.path(artifacts.save(".safetensors", write_weights))
        folder = artifacts.path(artifacts.save("", write_folder))
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (file, *folder.iterdir())} == {mode}


def test_a_large_artifact_that_was_verified_is_read_again_after_a_write(workspace):
    artifacts = workspace.artifacts
    artifact = artifacts.save(".bin", lambda target: target.write_bytes(bytes(1 << 24)))
    assert artifacts.is_intact(artifact)
    before = (path := artifacts.path(artifact)).stat()
    with path.open("r+b") as file:
        file.write(b"x")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not artifacts.is_intact(artifact)
