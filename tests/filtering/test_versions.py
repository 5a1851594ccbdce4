"""What changes from one version to the next, the outbox, and `larf export`."""

import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import ks_2samp

from larf_dagster.filtering.changes import measure_drift
from larf_dagster.filtering.versions import passed_versions
from larf_dagster.model.loading import ChatModel
from larf_dagster.publishing.out_folder import MANIFEST
from larf_dagster.publishing.outbox import publish_to_outbox
from tests.files import decisions, example_rows, write_lines


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_only_new_rows_are_scored_and_every_change_is_reported(run, larf, data, monkeypatch):
    rows = example_rows(60)
    run(data, "--out", "first")
    edited = rows[3] | {"output": "Another answer."}
    write_lines(data, [*rows[40:], *rows[39:4:-1], edited, rows[7]])

    report = run(data, "--out", "second", "--drop", 0.3).report

    assert (report["scored"], report["reused"], report["warnings"]) == (21, 36, ["no_duplicates"])
    first, second = (
        dict(zip(t["row_hash"], t["status"], strict=True))
        for t in map(decisions, ("first", "second"))
    )
    flipped = {row for row in first if second.get(row, first[row]) != first[row]}
    changes = report["changes"]
    assert [changes[key] for key in ("number", "previous", "added", "gone")] == [2, 1, 22, 5]
    listed = pq.read_table(changes["file"]).to_pylist()
    assert {row["row_hash"] for row in listed if row["change"] == "flipped"} == flipped != set()
    assert changes["flipped"] == len(flipped)

    with monkeypatch.context() as patch:
        patch.setattr(ChatModel, "decoder", None)
        assert "since version 2: 0 added, 0 gone, " in larf("run", data, "--threshold", 0).stdout

    monkeypatch.setenv("LARF_HOME", "another")
    run(data, "--out", "scratch", "--drop", 0.3)
    assert decisions("scratch")["status"] == decisions("second")["status"]
    assert decisions("scratch")["score"] == pytest.approx(decisions("second")["score"], abs=1e-4)


def test_new_rows_of_another_kind_warn(run):
    rows = example_rows(100)
    run(write_lines("data.jsonl", rows))
    alike = [{"instruction": "word " * 300 + str(n), "output": "No."} for n in range(15)]
    result = run(write_lines("data.jsonl", rows + alike))
    assert (result.status, result.report["warnings"]) == (0, ["scores_are_stable"])
    assert "drift of added rows" in result.stderr


def test_drift_seldom_exceeds_chance_without_a_cause():
    random = np.random.default_rng(0)

    def alarms(shift):
        samples = ((random.normal(size=300), random.normal(shift, size=30)) for _ in range(100))
        drifts = [measure_drift(*(pa.chunked_array([s]) for s in pair)) for pair in samples]
        return sum(drift.distance > drift.chance for drift in drifts)

    assert alarms(0) <= 3
    assert alarms(1.5) >= 97


def test_drift_is_the_kolmogorov_smirnov_statistic():
    random = np.random.default_rng(0)
    for sizes in random.integers(1, 20, (50, 2)):
        before, after = (random.integers(8, size=size) / 4 for size in sizes)  # with many ties
        expected = ks_2samp(before, after, method="exact").statistic
        assert measure_drift(before, after).distance == pytest.approx(expected)


def test_the_outbox_has_the_latest_pass_and_export_has_any(run, larf, data, workspace):
    outbox = workspace.outbox / "data"
    outbox.mkdir(parents=True)
    first = run(data, "--out", "first").report
    assert (first["outbox"], contents(outbox)) == (str(outbox), contents("first"))
    run(write_lines(data, example_rows(30)), "--out", "second")
    assert run(write_lines(data, ["{"])).status == 1
    assert contents(outbox) == contents("second")

    for version, expected in [
        (["--version", 1], "first"),
        ([], "second"),
        (["--version", first["version"][:8]], "first"),
    ]:
        assert larf("export", "data", *version, "--out", "exported").status == 0
        assert contents("exported") == contents(expected)
    unknown = larf("export", "data", "--version", 3, "--out", "exported")
    assert (unknown.status, f"It has: 1 ({first['version'][:12]}), 2 (" in unknown.stderr) == (
        2,
        True,
    )
    kept = passed_versions("data", workspace.ledger)[0].filtered.kept_file
    workspace.artifacts.path(kept).write_text("{}")
    assert larf("export", "data", "--version", 1, "--out", "damaged").status == 1

    (outbox / "kept.jsonl").write_text("edited")
    assert run(write_lines(data, example_rows(30))).report["changes"]["number"] == 2
    assert contents(outbox) == contents("second")


def test_a_reader_never_finds_the_outbox_missing_or_mixed(run, data, workspace):
    run(data, "--out", "first")
    run(data, "--drop", 0.5, "--out", "second")
    versions = [version.filtered for version in passed_versions("data", workspace.ledger)]
    allowed = [contents("first"), contents("second")]
    for step in range(20):
        attachments = {name: allowed[step % 2][name] for name in (MANIFEST, "report.html")}
        writer = threading.Thread(
            target=publish_to_outbox,
            args=[versions[step % 2], attachments, "data", workspace],
        )
        writer.start()
        while writer.is_alive():
            assert contents((workspace.outbox / "data").resolve()) in allowed
    assert len(list((workspace.outbox / ".versions" / "data").iterdir())) == 2
