from pathlib import Path

import pytest

from larf_dagster import GateError, filter_dataset, load_kept
from tests.files import example_rows, read_lines, write_lines

UNLIKE = [{"instruction": "word " * 300 + str(n), "output": "No."} for n in range(15)]


def test_drift_is_withheld_until_it_is_accepted(run, larf, workspace, random_model, posted):
    rows, outbox = example_rows(100), workspace.outbox / "data" / "kept.jsonl"
    assert run(write_lines("data.jsonl", rows), "--out", "clean", "--strict").status == 0

    failed = run(write_lines("data.jsonl", rows + UNLIKE), "--out", "clean", "--strict")
    assert (failed.status, failed.report["failed_checks"]) == (1, ["scores_are_stable"])
    assert "--no-strict" in failed.stderr
    assert len(read_lines(outbox)) == 80
    assert not Path("clean/kept.jsonl").exists()
    with pytest.raises(GateError, match="scores_are_stable"):
        load_kept("data")
    with pytest.raises(GateError, match="scores_are_stable"):
        filter_dataset("data.jsonl", strict=True)
    assert larf("audit", "verify").status == 0

    for _ in range(2):
        accepted = run("data.jsonl")
        assert (accepted.status, accepted.report["warnings"]) == (0, ["scores_are_stable"])
    assert len(read_lines(outbox)) == 92
    held, drift = posted()
    assert (held["event"], held["details"]["checks"]) == ("gate_failed", ["scores_are_stable"])
    assert (drift["event"], drift["details"]["previous"]) == ("drift", 1)
    assert run("data.jsonl", "--strict").status == 1, "an accepted warning is still a warning"

    lengths = larf("check", "data.jsonl", "--model", random_model, "--show", "--json").report
    median = sorted(lengths["token_counts"])[50]
    export = ("export", "data", "--version", 1, "--for", "trl", "--out", "job", "--replay", 0)
    refused = larf(*export, "--train-max-tokens", median, "--strict", "--json")
    assert (refused.status, refused.report["failed_checks"]) == (1, ["kept_rows_fit"])
    assert not Path("job/train.jsonl").exists()


def test_check_fails_on_what_a_strict_run_would(larf):
    data = write_lines("data.jsonl", example_rows(3) * 2)
    assert larf("check", data, "--json").report["warnings"] == ["no_duplicates"]
    Path("larf.toml").write_text("strict = true")
    failed = larf("check", data, "--json")
    assert (failed.status, failed.report["failed_checks"]) == (1, ["no_duplicates"])
    assert larf("check", data, "--no-strict").status == 0
    Path("larf.toml").write_text("max_duplicate_share = 0.5")
    assert larf("check", data, "--strict").status == 0
