"""What each release stored and promised. Nothing in the releases' folders is ever edited."""

import json
import tarfile
from pathlib import Path

import pytest

from larf_dagster.basics.hashing import hash_path
from larf_dagster.runner.instance import open_instance
from tests.compatibility import record

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/workspace.tar.xz"))
RUNS = {"0.1.0": 4, "0.2.0": 6}  # the Dagster runs that each recorded workspace holds


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    with tarfile.open(request.param / "workspace.tar.xz") as archive:
        archive.extractall(filter="tar")
    return request.param


def assert_contains(now, then, where):
    """Keys may be added, and nothing else may change."""
    if isinstance(then, dict):
        for key in then:
            assert_contains(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_contains(*pair, where)
    else:
        assert now == then, where


def test_a_released_workspace_opens_whole_and_goes_on(release, larf, workspace):
    for question, answer in json.loads((release / "answers.json").read_text()).items():
        assert_contains(record.larf(question), answer, question)
    for folder in ("first", "clean"):
        record.larf(f"audit verify {folder} --against-ledger")
    record.larf("export chat --version 1 --out again")
    assert Path("again/kept.jsonl").read_bytes() == Path("first/kept.jsonl").read_bytes()
    assert (workspace.released / "chat" / "adapter_model.safetensors").exists()
    with open_instance(workspace) as instance:
        assert [run.is_success for run in instance.get_runs()] == [True] * RUNS[release.name]

    assert set((release / "names.txt").read_text().splitlines()) <= record.public_names()

    assert record.larf("run chat --out clean")["reviewed"] == 1
    record.larf("audit verify")


@pytest.mark.parametrize("release", RELEASES[:1], ids=["0.1.0"], indirect=True)
def test_a_released_screen_is_rescored_and_its_successor_is_announced(release, larf):
    verified = larf("audit", "verify", "--rescore", 20)
    assert (verified.status, "not rescored" in verified.stdout) == (0, False), verified.stdout
    assert record.larf("run chat.jsonl --name chat --out clean")["changes"]["screen_changed"]
    assert "The harm screen changed." in Path("clean/report.html").read_text()


@pytest.mark.parametrize(
    "command",
    ["run chat.jsonl", "scan", "finetune chat", "export chat --out o", "audit verify", "gc", "ui"],
)
def test_a_newer_workspace_is_refused_untouched(release, larf, workspace, command, monkeypatch):
    monkeypatch.setattr("larf_dagster.cli.ui._bindable_address", lambda host, _: host)
    with workspace.database.transaction() as db:
        db.execute("UPDATE ledger_format SET version = version + 1")
    before = hash_path(workspace.home)
    result = larf(*command.split())
    assert (result.status, result.stderr.endswith("upgrade it.\n")) == (2, True), result.stderr
    assert hash_path(workspace.home) == before


def test_a_newer_manifest_is_neither_trusted_nor_replaced(release, larf):
    manifest = Path("clean/manifest.json")
    manifest.write_text(manifest.read_text().replace("larf-manifest/1", "larf-manifest/99"))
    assert "has a newer format" in larf("audit", "verify", "clean").stdout
    assert larf("export", "chat", "--out", "clean").status == 2
    assert "larf-manifest/99" in manifest.read_text()
