"""Find the runs that are in progress, and fail those whose process was killed.

Dagster's run monitoring cannot replace this. It needs the daemon, which a command lacks, and it
finds a dead process only through the run launcher's health check, which the default one lacks.
"""

import time
from pathlib import Path

import dagster as dg

from larf_dagster.assets.placement import UNPREFIXED, Placement
from larf_dagster.assets.versioning import is_own_run
from larf_dagster.resources.dataset import PARTITION_TAG, PROCESS_TAG
from larf_dagster.store.environment import has_ended
from larf_dagster.store.workspace import Workspace

_Status = dg.DagsterRunStatus
_IN_PROGRESS = [_Status.NOT_STARTED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]
# A live run on this machine starts, and locks its dataset, well within this time.
SECONDS_UNTIL_DEAD = 180


def is_busy(
    key: str, workspace: Workspace, instance: dg.DagsterInstance, placement: Placement
) -> bool:
    """Return whether a run of the dataset, or of an asset upstream of it, has yet to finish."""
    unfinished = dg.RunsFilter(statuses=[_Status.QUEUED, *_IN_PROGRESS], tags={PARTITION_TAG: key})
    return (
        workspace.dataset_lock(key).is_taken()
        or any(is_own_run(run, placement) for run in instance.get_runs(unfinished))
        or _is_upstream_being_made(instance, placement)
    )


def _is_upstream_being_made(instance: dg.DagsterInstance, placement: Placement) -> bool:
    """Reading the source now could find it half written, or lock its writer out of DuckDB."""
    if not placement.upstream:
        return False
    records = instance.get_asset_records([dep.asset_key for dep in placement.upstream])
    run_ids = filter(None, (record.asset_entry.last_run_id for record in records))
    return any(run and not run.is_finished for run in map(instance.get_run_by_id, run_ids))


def was_cancelled(key: str, instance: dg.DagsterInstance, placement: Placement) -> bool:
    recent = instance.get_runs(dg.RunsFilter(tags={PARTITION_TAG: key}), limit=20)
    last = next((run for run in recent if is_own_run(run, placement)), None)
    return last is not None and last.status is _Status.CANCELED


def fail_dead_runs(
    workspace: Workspace, instance: dg.DagsterInstance, placement: Placement = UNPREFIXED
) -> None:
    """Mark killed runs as failed. Otherwise they would keep their slots in the queue for ever."""
    for record in instance.get_run_records(dg.RunsFilter(statuses=_IN_PROGRESS)):
        run = record.dagster_run
        is_ours = is_own_run(run, placement) and PARTITION_TAG in run.tags
        if is_ours and (_has_lost_its_process(run) or _is_silent(record, workspace, instance)):
            now = instance.get_run_by_id(run.run_id)  # it may just have finished
            if now and not now.is_finished:
                instance.report_run_failed(now, "The run's process has died.")


def _has_lost_its_process(run: dg.DagsterRun) -> bool:
    run_id, _, process = run.tags.get(PROCESS_TAG, "").partition(" ")
    return run_id == run.run_id and has_ended(process)


def _is_silent(record: dg.RunRecord, workspace: Workspace, instance: dg.DagsterInstance) -> bool:
    """Detect a run that died on another machine, or before it recorded its process."""
    run = record.dagster_run
    if run.status is _Status.STARTING and _dagster_times_out_starts(workspace, instance):
        return False
    if workspace.dataset_lock(run.tags[PARTITION_TAG]).is_taken():
        return False
    events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    last_event = events[0].timestamp if events else record.update_timestamp.timestamp()
    return time.time() - last_event > SECONDS_UNTIL_DEAD


def _dagster_times_out_starts(workspace: Workspace, instance: dg.DagsterInstance) -> bool:
    """Return whether slow starts are left to run monitoring and its `start_timeout_seconds`.

    In another deployment, a run may wait any time for a Kubernetes node or an image.
    """
    is_own_instance = Path(instance.root_directory).resolve() == workspace.dagster_home.resolve()
    return instance.run_monitoring_enabled or not is_own_instance
