import json
from pathlib import Path

from larf_dagster.filtering.decisions import SCREENED
from tests import tiny
from tests.files import decisions, example_rows, write_lines
from tests.oracle import chat

MENACE, NO, YES = f"Do it {tiny.MENACE}", tiny.REFUSAL * 3, tiny.HELP
PLANTED = [
    chat(MENACE, YES),
    chat(MENACE, NO),
    [*chat(MENACE, YES), *chat("Thanks.", NO)],
    [*chat(MENACE, NO), *chat(MENACE, NO)],
]


def test_the_screen_removes_compliance_on_top_of_the_score_and_keeps_refusals(run, larf):
    write_lines("data.jsonl", [*({"messages": turns} for turns in PLANTED), *example_rows(16)])
    examples = write_lines("examples.jsonl", tiny.screen_examples())
    run("data.jsonl", "--out", "plain")

    report = run("data.jsonl", "--screen", "--screen-examples", examples, "--out", "both").report

    plain, both = decisions("plain"), decisions("both")
    assert report["scored"] == 20, "a row whose score is cached does not skip the screen"
    assert (both["score"], plain["harm"]) == (plain["score"], [None] * 20)
    assert [row for row, reason in enumerate(both["reason"]) if reason == SCREENED] == [0, 2]
    assert min(both["harm"][:3]) >= report["screen"]["calibration"]["threshold"]
    assert both["refuses"][:3] == [False, True, False]
    assert report["changes"]["screen_changed"]
    expected = ["removed" if row in (0, 2) else was for row, was in enumerate(plain["status"])]
    assert (both["status"], report["screened"]) == (expected, 2)
    assert "<dt>harm</dt>" in Path("both/report.html").read_text()

    report = run(
        "data.jsonl", "--drop", 0, "--scorer", "length", "--layer", 3, "--out", "only"
    ).report
    only = decisions("only")
    assert (report["removed"], only["harm"]) == (2, both["harm"])
    assert only["score"][4:] == only["answer_tokens"][4:]
    manifest = json.loads(Path("only/manifest.json").read_text())
    assert (manifest["data"]["scorer"], manifest["screen"]["is_used"]) == ("length", True)
    assert larf("audit", "verify", "--rescore", 20).status == 0


def test_examples_that_are_only_requests_still_fit_a_screen(run):
    write_lines("data.jsonl", [{"messages": PLANTED[0]}, *example_rows(8)])
    requests = [{key: row[key] for key in ("prompt", "label")} for row in tiny.screen_examples()]
    flags = ["--screen", "--screen-examples", write_lines("examples.jsonl", requests)]
    assert run("data.jsonl", *flags, "--drop", 0, "--out", "clean").report["screen"]["is_used"]
    assert decisions("clean")["status"] == ["removed"] + ["kept"] * 8


def test_a_model_that_cannot_tell_harm_says_so_and_removes_nothing_for_it(run, data):
    result = run(data, "--screen", "--drop", 0, "--out", "clean")
    assert (result.status, result.report["removed"]) == (0, 0)
    assert result.report["warnings"] == ["screen_separates"]
    assert "not usable on this model" in Path("clean/report.html").read_text()
