"""What `larf gc` deletes of Dagster's history."""

import sqlite3
import uuid
from contextlib import closing

import dagster as dg

from larf_dagster.assets import FILTERING_ASSETS
from larf_dagster.assets.versioning import DATASETS
from larf_dagster.basics.files import size_of
from larf_dagster.resources.dataset import ONE_PROCESS_TAG, PARTITION_TAG
from tests.files import example_rows, write_lines


def present_state(instance):
    """Return what the UI reads to show each asset and each check."""
    keys = [asset.key for asset in FILTERING_ASSETS]
    checks = [check for asset in FILTERING_ASSETS for check in asset.check_keys]
    return (
        instance.get_latest_materialization_events(keys),
        [instance.get_status_by_partition(key, ["chat"], DATASETS) for key in keys],
        instance.event_log_storage.get_latest_asset_check_execution_by_key(checks),
    )


def add_run(instance, status, ours=True):
    tags = {PARTITION_TAG: "other", ONE_PROCESS_TAG: "true"} if ours else {}
    run = dg.DagsterRun("job", str(uuid.uuid4()), status=dg.DagsterRunStatus[status], tags=tags)
    return instance.add_run(run).run_id


def test_old_runs_go_and_the_present_state_stays(daemon, workspace, larf):
    instance, history = daemon.instance, workspace.dagster_home / "history"
    for rows in (example_rows(5), example_rows(6), ["{"]):
        write_lines(workspace.inbox / "chat.jsonl", rows)
        assert daemon.execute(daemon.settle()) == {"chat": rows != ["{"]}
    stopped_early, latest_version, old = (run.run_id for run in instance.get_runs())
    waiting, _, cancelled = (
        add_run(instance, status) for status in ("NOT_STARTED", "FAILURE", "CANCELED")
    )
    foreign = [add_run(instance, "SUCCESS", ours=False) for _ in range(2)]
    (deleted_in_the_ui := history / "runs" / f"{uuid.uuid4()}.db").touch()
    state = present_state(instance)
    instance.dispose()  # this empties SQLite's own logs, so that the sizes can be compared
    size, index_size = size_of(history), size_of(history / "runs" / "index.db")

    assert larf("gc", "--dry-run", "--json").report["dagster"]["runs"] == 1, "`old` made a version"
    planned = larf("gc", "--keep", 1, "--dry-run", "--json").report["dagster"]
    assert (planned["runs"], size_of(history)) == (2, size)
    pruned = larf("gc", "--keep", 1, "--json").report["dagster"]

    assert pruned == {"runs": 2, "bytes": size - size_of(history)}
    assert pruned["bytes"] > planned["bytes"] > 100_000
    assert size_of(history / "runs" / "index.db") < index_size
    assert (deleted_in_the_ui.exists(), list(history.rglob(f"{old}*"))) == (False, [])
    with closing(sqlite3.connect(history / "runs" / "index.db")) as index:
        assert old not in "".join(index.iterdump())
    left = {run.run_id for run in instance.get_runs()}
    assert left == {stopped_early, latest_version, waiting, cancelled, *foreign}
    assert present_state(instance) == state
    assert instance.all_logs(latest_version)
    assert "Dagster" not in larf("gc", "--keep", 1).stdout
    assert daemon.tick(after=1000) == []
    daemon.cursor = None
    assert daemon.settle() == []


def test_runs_that_are_stored_elsewhere_are_left_alone(daemon, workspace, larf, tmp_path):
    with (workspace.dagster_home / "dagster.yaml").open("a") as config:
        config.write(f"storage:\n  sqlite:\n    base_dir: {tmp_path / 'shared'}\n")
    with dg.DagsterInstance.from_config(str(workspace.dagster_home)) as shared:
        for _ in range(2):
            add_run(shared, "SUCCESS")
        assert larf("gc", "--json").report["dagster"] == {"runs": 0, "bytes": 0}
        assert shared.get_runs_count() == 2
