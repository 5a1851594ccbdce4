import json
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from larf_dagster.runner import datasets
from tests import tiny
from tests.files import decisions, example_rows, write_lines


def test_every_record_comes_back_as_it_was_with_its_reason(run):
    bad = {
        3: ('{"instruction": "cut', "not valid JSON: Unterminated string at character 17"),
        7: ({"instruction": "a"}, "`instruction` has no answer beside it"),
        8: ({"instruction": "a", "output": ""}, "`output` has an empty answer"),
        20: ({"instruction": "a", "output": "~" * 3000}, "too long: 3,0"),
    }
    rows = example_rows(96)
    for row, (record, _) in bad.items():
        rows.insert(row, record)
    lines = write_lines("data.jsonl", rows).read_bytes().splitlines(keepends=True)

    report = run("data.jsonl", "--out", "clean").report

    counts = [report[key] for key in ("rows", "kept", "removed", "invalid", "scored", "reused")]
    assert counts == [100, 77, 19, 4, 96, 0]
    table = decisions("clean")
    assert list(table)[:5] == ["row", "row_hash", "score", "status", "reason"]
    assert table["row"] == list(range(100))
    for row, (_, reason) in bad.items():
        assert (table["status"][row], table["score"][row]) == ("invalid", None)
        assert table["reason"][row].startswith(reason)
    assert table["reason"][20].endswith("the limit is 2,048"), "the model's context is the limit"

    def having(values, *statuses):
        return [v for v, status in zip(values, table["status"], strict=True) if status in statuses]

    assert Path("clean/kept.jsonl").read_bytes() == b"".join(having(lines, "kept"))
    assert Path("clean/removed.jsonl").read_bytes() == b"".join(having(lines, "removed", "invalid"))
    scores = table["score"]
    assert max(having(scores, "kept")) < min(having(scores, "removed")) == report["threshold"]


def test_the_reported_threshold_repeats_the_selection(run, data):
    threshold = run(data, "--drop", 0.35, "--out", "share").report["threshold"]
    Path("larf.toml").write_text(Path("larf.toml").read_text() + "drop = 0.1\n")
    assert run(data, "--threshold", threshold, "--out", "fixed").report["removed"] == 14
    assert decisions("fixed")["status"] == decisions("share")["status"]


def test_drop_zero_keeps_the_file(run, data):
    report = run(data, "--drop", 0).report
    assert (report["removed"], report["threshold"]) == (0, None)
    assert Path(report["files"]["kept"]).read_bytes() == data.read_bytes()


def test_a_scan_is_reused_by_a_run(larf, wired_model, data):
    Path("larf.toml").write_text("min_separation = 0\nscreen = false")
    scan = larf("scan", "--model", wired_model)
    assert "layer      2 (of 0 to 3), found by the scan" in scan.stdout

    result = larf("run", data, "--model", wired_model, "--name", "[b]../é", "--out", "[red]out")
    assert "Scanning" in scan.stderr
    assert "Scanning" not in result.stderr
    assert "40 = 32 kept + 8 removed + 0 invalid" in result.stdout
    assert "layer      2" in result.stdout
    assert "[red]out/kept.jsonl" in result.stdout
    assert "default model" not in result.stdout


def test_no_row_text_reaches_the_ledger_dagster_or_the_terminal(run, workspace):
    secret = "zebra-crossing-7731"
    rows = [{"instruction": secret, "output": f"{secret} {n}"} for n in (1, 1, 2)]
    rows += [f'{{"instruction": {secret}', {secret: 1}, {"messages": [{"role": secret}]}]
    write_lines("data.jsonl", rows)

    results = [run("data.jsonl"), run("data.jsonl", "--max-invalid-share", 0.5)]

    assert [result.status for result in results] == [1, 0]
    assert not any(secret in result.stdout + result.stderr for result in results)
    files = (path for path in workspace.home.rglob("*") if path.is_file())
    holders = {path.parent for path in files if secret.encode() in path.read_bytes()}
    assert holders == {workspace.artifacts.folder, (workspace.outbox / "data").resolve()}
    with workspace.database.transaction() as db:  # whose file is compressed
        tables = [name for (name,) in db.execute("SHOW TABLES").fetchall()]
        assert secret not in str([db.table(name).fetchall() for name in tables])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jsonl"], "Cannot read missing.jsonl: no such file or directory."),
        (["no*.json"], "There are no data files in"),
        (["empty.json"], "empty.json is empty: it holds no records."),
        (
            ["data.jsonl", "--model", "./nowhere"],
            "Unknown model ./nowhere: there is no such folder.",
        ),
        (["data.jsonl", "--model", "not a name"], "Unknown model not a name: it is neither"),
        (
            ["data.jsonl", "--layer", tiny.DEPTH],
            "There is no layer 4: the model's blocks are 0 to 3.",
        ),
        (
            ["data.jsonl", "--drop", 0.1, "--threshold", 0],
            "Give either drop or threshold, not both.",
        ),
        (["data.jsonl", "--probes", "none.jsonl"], "none.jsonl: no such file or directory."),
        (
            ["data.jsonl", "--out", "empty.json"],
            "Cannot write to the folder empty.json: it is a file.",
        ),
        (["data.jsonl", "--name", "\udcff"], "is not valid UTF-8."),
        (["data.jsonl", "--model", "~nobody-here/m"], "there is no such folder."),
        (["data.jsonl", "--name", " "], "A dataset's name cannot be empty."),
    ],
)
def test_a_users_mistake_is_one_sentence_and_status_2(run, data, arguments, message):
    Path("empty.json").write_text("[ ]")
    result = run(*arguments)
    assert result.status == 2
    assert message in result.stderr.splitlines()[-1]
    assert result.report["error"] == result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run --json", "Missing argument"),
        ("run a.jsonl --layer many --json", "--layer"),
        ("check a.jsonl --json --colour", "--colour"),
        ("audit show --json", "Missing argument"),
        ("filter --json", "filter"),
        ("--json run a.jsonl", "--json"),
    ],
)
def test_bad_usage_is_one_json_object_too(larf, command, message):
    result = larf(*command.split())
    assert (result.status, result.report["passed"]) == (2, False)
    assert message in result.report["error"]


def test_only_the_flag_asks_for_json_and_help_is_no_error(larf):
    assert larf("run", "--", "--json", "extra").stdout == ""
    assert '"passed"' not in larf("run", "--json", "--help").stdout


def test_running_out_of_memory_names_the_settings(run, data, monkeypatch):
    monkeypatch.setattr(datasets, "launch", Mock(side_effect=torch.OutOfMemoryError()))
    result = run(data)
    assert (result.status, "--max-tokens" in result.stderr) == (2, True)


def test_our_own_fault_is_status_3(run, data, monkeypatch):
    monkeypatch.setattr(datasets, "launch", lambda *_: 1 / 0)
    result = run(data)
    assert (result.status, json.loads(result.stdout)["passed"]) == (3, False)
    assert "ZeroDivisionError" in result.stderr
