"""Notify of the failures that no step can report: runs that die, and runs that never start."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

import dagster as dg

from larf_dagster.assets.placement import UNPREFIXED, Placement
from larf_dagster.assets.versioning import STEPS, is_own_run
from larf_dagster.basics.errors import InputError
from larf_dagster.notifications import wording
from larf_dagster.notifications.backlog import SECONDS_OF_NEWS, Backlog
from larf_dagster.notifications.causes import Cause, cause_of_classes
from larf_dagster.notifications.triggers import dataset_name, notify, notify_of_obstacles, notifying
from larf_dagster.resources.dataset import PARTITION_TAG
from larf_dagster.settings.config import Config
from larf_dagster.settings.fields import Automation
from larf_dagster.store.workspace import Workspace

# A command's run that its user interrupted. Dagster records that as a failure.
INTERRUPTED_TAG = "larf/interrupted"
_Type = dg.DagsterEventType
_FAILURES = {_Type.STEP_FAILURE, _Type.RESOURCE_INIT_FAILURE}


@contextmanager
def watching(
    watcher: Literal["sensor", "schedule"],
    now: float,
    workspace: Workspace,
    instance: dg.DagsterInstance,
    placement: Placement,
) -> Iterator[dict[str | None, Exception]]:
    """Wrap a tick, which adds each dataset's error to the yielded dictionary, by its name."""
    errors: dict[str | None, Exception] = {}
    try:
        with notifying(workspace):
            yield errors
    except Exception as error:
        errors[None] = error
        raise
    finally:
        notify_of_failed_runs(workspace, instance, placement)
        patience = _settle_seconds() if watcher == "sensor" else 0
        notify_of_obstacles(errors, watcher, now, patience, workspace)


def _settle_seconds() -> float:
    """A folder that is still being copied, or a file that is being edited, is no failure yet."""
    with suppress(InputError):
        return Config.read().automation.settle_seconds
    return Automation().settle_seconds


def notify_of_failed_runs(
    workspace: Workspace, instance: dg.DagsterInstance, placement: Placement = UNPREFIXED
) -> None:
    """Send each recent run that Dagster has as failed, unless it has been sent already."""

    def add(backlog: Backlog) -> None:
        since = datetime.fromtimestamp(max(backlog.since, time.time() - SECONDS_OF_NEWS), UTC)
        failed = dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], updated_after=since)
        for run in reversed(instance.get_runs(failed)):
            key = run.tags.get(PARTITION_TAG)
            if not key or INTERRUPTED_TAG in run.tags or not backlog.claim(run.run_id):
                continue
            if failure := _failure_of(run, workspace, instance, placement):
                dataset, (cause, step) = dataset_name(key, workspace), failure
                backlog.add(wording.run_failed(dataset, cause, run.run_id, step))

    notify(workspace, add)


def _failure_of(
    run: dg.DagsterRun, workspace: Workspace, instance: dg.DagsterInstance, placement: Placement
) -> tuple[Cause, str | None] | None:
    """Return why and at which asset a run failed, or None if at a gate or at a team's own step."""
    ours = {placement.name(step.name): step.name for step in STEPS.values()}
    gates = {made.asset for made in workspace.ledger.of_run(run.run_id).values() if not made.passed}
    entries = instance.all_logs(run.run_id, of_type=_FAILURES)
    events = [entry.dagster_event for entry in entries if entry.dagster_event]
    for event in events:
        step = ours.get(event.step_key or "")
        if step not in gates and (step or is_own_run(run, placement)):
            return cause_of_classes(_error_classes(event)), step
    unfinished = [
        ours[stats.step_key]
        for stats in instance.get_run_step_stats(run.run_id)
        if stats.step_key in ours and stats.end_time is None
    ]
    if unfinished or (not events and is_own_run(run, placement)):
        return cause_of_classes(()), next(iter(unfinished), None)
    return None


def _error_classes(event: dg.DagsterEvent) -> list[str]:
    error, names = getattr(event.event_specific_data, "error", None), []
    while error:
        names.append(error.cls_name)
        error = error.cause
    return names
