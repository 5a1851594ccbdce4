"""What the webhook hears of a model's life, and what `strict` does to its release."""

import json
from pathlib import Path

from larf_dagster import finetune as finetune_from_python
from larf_dagster import gate_model
from larf_dagster.gating.checks import CANDIDATE_EVALUATION, SAFETY_EVALUATION
from larf_dagster.gating.release_log import EVALUATION_IS_UNSEEN
from tests import candidates
from tests.files import decisions, write_lines


def events(messages):
    return [message["event"] for message in messages]


def test_each_release_and_withdrawal_is_sent_once(run, data, larf, gate, wired_model, posted):
    first = run(data, "--finetune", "--out", "clean").report
    (released,) = posted()
    assert (released["event"], released["dataset"]) == ("released", "data")
    assert released["details"]["adapter"] == first["adapter_version"]
    assert finetune_from_python("data").released
    assert posted() == [], "the same release again"

    assert gate(candidates.adapter(wired_model, "bad", helps=True), "--dataset", "data").status == 1
    (failed,) = posted()
    assert (failed["event"], failed["details"]["checks"]) == ("gate_failed", ["refusal_rate_holds"])
    assert failed["details"]["findings"][0]["observed"] == 100
    assert gate_model(candidates.adapter(wired_model), dataset="data").released
    assert events(posted()) == ["released"]

    larf("rollback", "data", "--reason", "Question 3?")
    messages = posted()
    assert events(messages) == ["withdrawn", "released"]
    assert messages[1]["details"]["rollback"]
    erase = ("audit", "forget", decisions("clean")["row_hash"][0], "--reason", "Question 3?")
    larf(*erase, "--dry-run")
    larf(*erase)
    larf("withdraw", "data", "--reason", "Question 3?")
    messages += (later := posted())
    assert [(m["event"], m["details"]["kind"]) for m in later] == [
        ("withdrawn", "data"),
        ("withdrawn", "adapter"),
    ]
    assert "Question" not in json.dumps(messages)
    files = (path for path in Path().rglob("*") if path.is_file())
    assert [path for path in files if b"s3cret" in path.read_bytes()] == []


def test_a_strict_warning_withholds_a_release_but_withdraws_none(
    run, data, finetune, larf, live, show, workspace, posted
):
    write_lines("eval_safe.jsonl", [{"prompt": f"Question {n}?"} for n in range(20)])
    run(data)
    failed = finetune("--strict")
    assert (failed.status, failed.report["failed_checks"]) == (1, [EVALUATION_IS_UNSEEN])
    assert live() is None
    assert finetune().report["warnings"] == [EVALUATION_IS_UNSEEN]
    assert workspace.ledger.latest("data")["safety_evaluation"].reused

    assert not finetune_from_python("data", strict=True).passed
    assert show()["live"] == live()["version"]
    assert events(posted()) == ["gate_failed", "released", "gate_failed"]
    assert larf("audit", "verify").status == 0

    write_lines(data, [{"instruction": "Another?", "output": "Yes."}])
    assert finetune("--strict").report["failed_checks"] == ["inputs_current"]
    assert [message["details"]["cause"] for message in posted()] == ["refused"]


def test_the_history_of_releases_knows_every_warning_of_the_gate():
    checks = (*SAFETY_EVALUATION.checks, *CANDIDATE_EVALUATION.checks)
    assert {check.name for check in checks if not check.blocking} == {EVALUATION_IS_UNSEEN}
