import random

import numpy as np
import pytest

from larf_dagster.calibration import scan
from larf_dagster.filtering import scores
from larf_dagster.filtering.executors import tasks
from larf_dagster.method.scorers import larf
from tests import oracle, tiny
from tests.files import decisions, example_rows, read_lines, write_lines


def chats(count):
    return [oracle.chat(row["instruction"], row["output"]) for row in example_rows(count)]


def write_chats(rows):
    return write_lines("data.jsonl", [{"messages": row} for row in rows])


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_scores_match_the_oracle_in_any_order_and_batch(
    family, run, references, tmp_path, monkeypatch
):
    rng = random.Random(family)
    rows, layer, budget = (
        rng.sample(chats(30), 30),
        rng.randrange(tiny.DEPTH),
        rng.choice([1, 300, 9000]),
    )
    monkeypatch.setattr(scores, "WINDOW_ROWS", 13)
    network = tiny.network(family)
    flags = [
        "--model",
        tiny.save(network, tmp_path / family),
        "--layer",
        layer,
        "--batch-tokens",
        budget,
    ]

    assert run(write_chats(rows), *flags, "--out", "clean").status == 0

    expected = oracle.scores(network, tiny.tokenizer(), layer, read_lines(references), rows)
    assert max(expected) - min(expected) > 0.01
    assert decisions("clean")["score"] == pytest.approx(expected, abs=1e-4)


def test_bfloat16_has_scores_of_its_own_that_stay_close(run, data):
    run(data, "--out", "exact")
    assert run(data, "--dtype", "bfloat16", "--out", "rough").report["scored"] == 40
    exact, rough = decisions("exact")["score"], decisions("rough")["score"]
    assert rough != exact
    assert rough == pytest.approx(exact, abs=0.03)


def test_only_new_rows_are_scored(run):
    rows = chats(25)
    run(write_chats(rows[:20]), "--out", "before")
    report = run(write_chats(rows[::-1]), "--out", "after").report
    assert (report["scored"], report["reused"]) == (5, 20)
    assert decisions("after")["score"][::-1][:20] == decisions("before")["score"]


def test_a_passing_fault_is_not_remembered(run, data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(larf, "worst", lambda values: np.full(len(values), np.nan))
        assert run(data).report["failed_checks"] == ["scores_are_finite"]
    report = run(data).report
    assert (report["passed"], report["scored"]) == (True, 40)


def interrupt_after(batches, module, function, monkeypatch):
    """Count the items of each batch that the function yields, and press Ctrl-C once."""
    real, sizes = getattr(module, function), []

    def counted(*arguments):
        for batch in real(*arguments):
            sizes.append(len(batch))
            yield batch
            if len(sizes) == batches:
                raise KeyboardInterrupt

    monkeypatch.setattr(module, function, counted)
    return sizes


def test_interrupted_scoring_resumes(run, data, monkeypatch):
    sizes = interrupt_after(3, tasks, "compute_columns", monkeypatch)
    first = run(data, "--batch-tokens", 300)
    assert (first.status, first.stderr.splitlines()[-1]) == (
        130,
        "Interrupted: run it again to resume.",
    )
    assert run(data).report["reused"] == sum(sizes[:3])
    assert sum(sizes) == 40


def test_an_interrupted_scan_resumes_and_exhaustive_adds_only_the_rest(
    larf, wired_model, monkeypatch
):
    sizes = interrupt_after(3, scan, "run_trials", monkeypatch)
    probes = write_lines("p.jsonl", [{"prompt": row["instruction"]} for row in example_rows(30)])
    command = ["scan", "--model", wired_model, "--probes", probes, "--json"]
    assert larf(*command).status == 130
    assert larf(*command).report["layer"] == 2
    report = larf(*command, "--exhaustive").report
    assert (report["layer"], len(report["measurements"])) == (2, 2 * tiny.DEPTH)
    assert sum(sizes) == 30 * (1 + 4 * tiny.DEPTH)


def test_no_decision_depends_on_where_a_tables_batches_end(run, monkeypatch):
    rows = [*example_rows(30), "{", *example_rows(3)]
    whole = run(write_lines("data.jsonl", rows), "--out", "whole").report
    monkeypatch.setenv("LARF_HOME", "elsewhere")
    monkeypatch.setattr("larf_dagster.store.tables.ROWS_AT_ONCE", 7)
    monkeypatch.setattr("larf_dagster.filtering.samples._ROWS_AT_ONCE", 4)
    monkeypatch.setattr(scores, "_LOOKED_UP_AT_ONCE", 11)
    parts = run("data.jsonl", "--out", "parts").report
    assert decisions("parts") == decisions("whole")
    assert parts["warnings"] == whole["warnings"] == ["no_duplicates"]
    assert parts["changes"]["added"] == 34
