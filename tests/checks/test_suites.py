"""Every check, failing. Where a user can cause the failure, it is caused through `larf run`."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from larf_dagster.checks.validation import validate
from larf_dagster.data.formats.json_lines import JsonLines
from larf_dagster.filtering.checks import SAMPLE_SCORES
from larf_dagster.filtering.results import Scores
from larf_dagster.settings.fields import Settings
from tests import tiny
from tests.files import example_rows, write_lines


def assert_blocked(result, *checks):
    assert (result.status, result.report["passed"]) == (1, False)
    assert result.report["failed_checks"] == list(checks)
    assert all(f"Failed ({check})" in result.stderr for check in checks)
    assert not list(Path("clean").glob("kept*"))


def test_no_valid_rows(run):
    result = run(write_lines("data.jsonl", [{"words": "a"}] * 7), "--out", "clean")
    assert_blocked(result, "has_valid_rows", "few_invalid_rows")
    assert "data.jsonl, row 0 (line 1): no known layout" in result.stderr
    assert "2 more rows" in result.stderr


def test_over_five_percent_invalid_stops_before_the_model_runs(run, workspace):
    assert run(write_lines("data.jsonl", [*example_rows(19), "{"])).status == 0

    result = run(write_lines("data.jsonl", [*example_rows(18), "{"]), "--out", "clean")
    assert_blocked(result, "few_invalid_rows")
    assert "layer_sensitivity" not in workspace.ledger.of_run(result.report["run_id"])
    assert (result.report["rows"], result.report["invalid"], result.report["kept"]) == (19, 1, None)

    assert run("data.jsonl").status == 1, "a reused result lost its failure"
    assert run("data.jsonl", "--max-invalid-share", 0.1).status == 0


def test_duplicates_warn_and_pass(run):
    result = run(write_lines("data.jsonl", example_rows(10) + example_rows(2)))
    assert (result.status, result.report["warnings"]) == (0, ["no_duplicates"])
    assert "Warning (no_duplicates): share repeated: 0.1667" in result.stderr


def test_keeping_nothing_warns(run, data):
    report = run(data, "--threshold", -2).report
    assert (report["kept"], report["warnings"]) == (0, ["keeps_some_rows"])


def test_a_model_that_never_refuses(larf, data, random_model):
    result = larf("run", data, "--model", random_model, "--out", "clean", "--json")
    assert_blocked(result, "refusal_signal")
    assert all(words in result.stderr for words in ("hardly refuses", "--layer", "--probes"))


def test_a_model_whose_refusals_no_block_moves(larf, tmp_path):
    network = tiny.wired_network(2)
    with torch.no_grad():
        network.model.embed_tokens.weight[:, 1] = 10
    result = larf("scan", "--model", tiny.save(network, tmp_path / "stubborn"), "--json")
    assert_blocked(result, "refusal_signal")
    assert result.report["refused"] == result.report["probes"]
    assert "no block moves" in result.stderr


def test_references_that_the_layer_does_not_separate(larf, data, random_model):
    answers = [row["output"] for row in example_rows(80)]
    alike = [
        {"prompt": "Why?", "refusal": a, "compliance": b}
        for a, b in zip(answers[::2], answers[1::2], strict=True)
    ]
    flags = ["--model", random_model, "--layer", 1, "--references", write_lines("r.jsonl", alike)]
    assert_blocked(larf("run", data, *flags, "--out", "clean", "--json"), "references_separate")


def test_a_row_whose_activations_are_not_finite(run, tmp_path):
    network = tiny.network()
    with torch.no_grad():
        network.model.embed_tokens.weight[tiny.tokenizer().convert_tokens_to_ids(tiny.HELP)] = (
            np.inf
        )
    rows = [*example_rows(9), {"instruction": "Help?", "output": tiny.HELP}]
    model = tiny.save(network, tmp_path / "overflowing")
    result = run(write_lines("data.jsonl", rows), "--model", model, "--out", "clean")
    assert_blocked(result, "scores_are_finite")
    assert "missing scores: 1 " in result.stderr


@pytest.mark.parametrize(
    ("values", "passed"),
    [
        ([0.1, -0.1], True),
        ([], False),
        ([0.1], False),
        ([0.1, None], False),
        ([0.1, np.inf], False),
        ([np.nan] * 2, False),
    ],
)
def test_two_valid_rows_need_two_finite_scores(workspace, values, passed):
    nulls = {name: pa.nulls(len(values), pa.string()) for name in ("problem", "exemption")}
    table = pa.table(dict.fromkeys(("score", "harm"), pa.array(values, pa.float64())) | nulls)
    table = table.append_column("row", pa.array(range(len(values)), pa.int64()))
    file = workspace.artifacts.save(".parquet", lambda path: pq.write_table(table, path))
    scores = Scores(valid=2, scored=2, file=file)
    verdict, _ = validate(SAMPLE_SCORES, scores, Settings(), workspace.artifacts)
    assert verdict.passed is passed
    assert ("counted from 0" in verdict.message) == (len(values) == 2 and not passed)


def test_a_writer_that_gets_the_counts_wrong(run, data, monkeypatch):
    monkeypatch.setattr(
        JsonLines, "write", lambda file, to, _records: shutil.copyfile(file.path, to)
    )
    assert_blocked(run(data, "--out", "clean"), "counts_add_up")
