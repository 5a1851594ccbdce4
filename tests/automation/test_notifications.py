"""With nobody watching, each failure is sent once, whoever sees it first."""

import json
from pathlib import Path

import dagster as dg
import pytest

from larf_dagster.automation.liveness import SECONDS_UNTIL_DEAD
from larf_dagster.resources.dataset import ONE_PROCESS_TAG
from tests.files import example_rows, write_lines


def told(messages):
    return [(m["event"], m["dataset"], m["details"].get("cause")) for m in messages]


def test_a_failed_run_and_a_strict_warning(daemon, workspace, posted):
    (workspace.inbox / "bad.json").write_text('[{"ROW')
    write_lines(workspace.inbox / "twice.jsonl", example_rows(3) * 2)
    daemon.configure("[automation]\nmax_retries = 0", strict=True)
    assert daemon.execute(daemon.settle()) == {"bad": False, "twice": False}
    assert daemon.tick(after=1000) == []
    messages = posted()
    assert told(messages) == [("run_failed", "bad", "bad_input"), ("gate_failed", "twice", None)]
    assert "ROW" not in json.dumps(messages)
    assert "sample_scores" not in workspace.ledger.latest("twice")

    (workspace.inbox / "bad.json").unlink()
    assert daemon.schedule() == [], "it would only fail again"
    daemon.configure()
    assert [request.partition_key for request in daemon.schedule()] == ["twice"]
    assert daemon.execute(daemon.schedule()) == {"twice": True}
    daemon.configure("[policy]\nstrict = true")
    assert len(daemon.schedule()) == 1, "it was made before the policy"


def test_what_cannot_be_launched_is_sent_once_it_has_lasted(daemon, workspace, posted):
    (folder := workspace.inbox / "empty").mkdir()
    daemon.tick()
    assert posted() == [], "its files may be on their way"
    daemon.settle()
    daemon.schedule()
    assert told(posted()) == [("run_failed", "empty", "bad_input")]
    folder.rmdir()
    daemon.tick()
    folder.mkdir()
    daemon.settle()
    assert len(posted()) == 1, "it has come back"

    Path("larf.toml").write_text("drop = ")
    for _ in range(3):
        with pytest.raises(Exception, match=r"larf\.toml|changed_datasets"):
            daemon.tick()
    assert told(posted()) == [("run_failed", None, "bad_input")]


def test_a_run_that_died_is_sent_and_a_teams_own_is_not(daemon, posted):
    daemon.tick()
    tags = {"dagster/partition": "chat"}
    ours = dg.DagsterRun("refresh_dataset", tags=tags | {ONE_PROCESS_TAG: "true"})
    daemon.instance.add_run(ours)
    daemon.instance.report_run_failed(daemon.instance.add_run(dg.DagsterRun("theirs", tags=tags)))
    daemon.tick(after=SECONDS_UNTIL_DEAD + 1)
    daemon.tick()
    (message,) = posted()
    assert (message["run_id"], message["details"]["cause"]) == (ours.run_id, "died")


def test_a_commands_failure_is_not_sent_again_by_the_sensor(
    daemon, larf, data, posted, monkeypatch
):
    assert larf("run", "missing.jsonl").status == 2
    assert larf("run", data, "--layer", 99).status == 2

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("larf_dagster.assets.steps.validate", interrupt)
    assert larf("run", data).status == 130
    daemon.tick()
    assert told(posted()) == [("run_failed", n, "bad_input") for n in ("missing", "data")]
