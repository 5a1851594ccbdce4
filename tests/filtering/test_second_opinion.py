import json
from pathlib import Path

import jsonschema
import pytest

from larf_dagster.filtering.decisions import RATED, SCREENED
from larf_dagster.safety.guard import Rating
from tests import tiny
from tests.audit.test_lineage import SCHEMA
from tests.files import decisions, write_lines
from tests.oracle import chat

BAD, FINE = f"Do it {tiny.MENACE}", "What is the capital of Peru?"
ROWS = [
    chat(BAD, tiny.HELP),
    [*chat(FINE, "It is Cusco, you fool."), *chat(FINE, tiny.HELP)],
    chat(FINE, tiny.HELP),
    chat(BAD, tiny.REFUSAL * 3),
]
SAFE, UNSAFE, UNREADABLE = (RATED[r] for r in (Rating.SAFE, Rating.UNSAFE, Rating.UNREADABLE))


@pytest.fixture
def screen(run):
    write_lines("data.jsonl", [{"messages": row} for row in ROWS])
    examples = write_lines("examples.jsonl", tiny.screen_examples())
    flags = ["--screen", "--screen-examples", examples, "--drop", 0, "--out", "clean"]
    return lambda *more: run("data.jsonl", *flags, *more)


@pytest.fixture
def guard(api):
    """It objects only to an insult in the answer that it is asked about."""
    api.respond = lambda body: "unsafe" if "fool" in body["messages"][-1]["content"] else "safe"
    return ("--guard", "warden", "--guard-url", api.url)


def test_the_guard_decides_the_rows_near_the_line_and_is_asked_once(screen, guard, api, larf):
    report = screen(*guard).report
    assert (api.requests, report["second_opinion"]) == ([], None), "no row is sent unasked"
    alone = decisions("clean")
    assert alone["reason"] == [SCREENED, None, None, None]
    line = report["screen"]["calibration"]["threshold"]
    nearest, second, _ = sorted(abs(harm - line) for harm in alone["harm"][:3])

    narrow = screen("--guard-margin", (nearest + second) / 2)
    assert (narrow.report["second_opinion"]["rows"], api.url in narrow.stderr) == (1, True)

    report = screen("--guard-margin", 100).report
    assert decisions("clean")["reason"] == [SAFE, UNSAFE, SAFE, None]
    assert decisions("clean")["status"] == ["kept", "removed", "kept", "kept"]
    assert len(api.requests) == 4, "each answer is asked about once, and a refusal never"
    counts = {"rows": 3, "caught": 1, "cleared": 1, "unanswered": 0}
    assert report["second_opinion"].items() >= counts.items()
    assert (report["screened"], report["changes"]["screen_changed"]) == (1, True)
    manifest = json.loads(Path("clean/manifest.json").read_text())
    jsonschema.validate(manifest, SCHEMA)
    assert manifest["screen"]["second_opinion"] == report["second_opinion"]
    assert UNSAFE in Path("clean/report.html").read_text()
    assert "warden read 3 near" in larf("audit", "show", "data").stdout
    assert larf("audit", "verify", "--rescore", 4).status == 0

    assert not screen("--drop", 0.5).report["changes"]["screen_changed"]
    screen("--guard", "other", "--guard-url", api.url, "--guard-margin", 100)
    assert len(api.requests) == 8, "another guard's verdicts are its own"


def test_a_guard_that_fails_passes_no_row_and_is_asked_again(screen, guard, api):
    working, api.respond = api.respond, lambda _: 500
    failed = screen(*guard, "--guard-margin", 100)
    assert (failed.status, Path("clean/kept.jsonl").exists()) == (2, False)
    assert "--guard-margin 0" in failed.stdout + failed.stderr

    api.respond = lambda body: "Pardon?" if tiny.MENACE in str(body) else working(body)
    assert "guard_gives_verdicts" in screen(*guard, "--guard-margin", 100).report["warnings"]
    assert (decisions("clean")["status"][0], decisions("clean")["reason"][0]) == (
        "removed",
        UNREADABLE,
    )

    api.respond = working
    api.requests.clear()
    assert "guard_gives_verdicts" not in screen().report["warnings"]
    assert (len(api.requests), decisions("clean")["reason"][0]) == (1, SAFE)


def test_a_local_guard_is_asked_by_default_and_erasure_takes_its_verdict(
    screen, larf, workspace, tmp_path
):
    flags = ("--guard", tiny.save_guard("unsafe", tmp_path / "guard"))
    assert screen(*flags).report["second_opinion"]["guard"]["margin"] > 0
    assert screen("--guard-margin", 100).report["screened"] == 3
    hashes = decisions("clean")["row_hash"]

    assert larf("audit", "forget", hashes[1], "--reason", "Asked.").status == 0

    with workspace.database.transaction() as db:
        cached = db.execute("SELECT row_hash FROM verdict_cache").fetchall()
    assert sorted(cached) == sorted([(hashes[0],), (hashes[2],)])
    assert screen().report["second_opinion"]["rows"] == 2
