from larf_dagster.settings.config import Config, RunSettings
from tests.files import example_rows, write_lines


def test_a_dataset_that_is_looser_than_the_policy_waits_for_an_approval(daemon, workspace):
    daemon.configure("[policy]\ndrop = 0.2\n[datasets.lax]\ndrop = 0")
    for name in ("lax", "usual"):
        write_lines(workspace.inbox / f"{name}.jsonl", example_rows(5))
    assert daemon.tick() == []
    assert "drop is 0 in place of the policy's 0.2, set in larf.toml" in daemon.remark
    for requests in (daemon.tick(), daemon.schedule()):
        assert [request.partition_key for request in requests] == ["usual"]

    given = {"drop": 0, "reason": "Curated.", "approver": "the data owner"}
    run = RunSettings(Config.read(), "lax", {}, given)
    workspace.datasets.remember("lax", run.config.to_remember(given, "lax", {}, run.exceptions))
    due = [request for request in daemon.schedule() if request.partition_key == "lax"]
    assert daemon.execute(due) == {"lax": True}
    made = workspace.ledger.latest("lax")["filtered_dataset"].environment
    assert (made.exceptions, made.approver) == (run.exceptions, None)
