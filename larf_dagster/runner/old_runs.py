"""Prune the runs that nothing needs from the workspace's own Dagster instance."""

import sqlite3
from collections.abc import Collection, Hashable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import dagster as dg

from larf_dagster.assets.placement import UNPREFIXED
from larf_dagster.assets.versioning import STEPS, is_own_run
from larf_dagster.audit.gc import Pruned, runs_of_kept_versions
from larf_dagster.basics.errors import is_disk_full
from larf_dagster.basics.files import remove
from larf_dagster.basics.progress import note
from larf_dagster.resources.dataset import PARTITION_TAG
from larf_dagster.runner.connections import is_in_sqlite
from larf_dagster.runner.instance import open_instance
from larf_dagster.store.workspace import Workspace

_RUN_FILES = "-".join("[0-9a-f]" * digits for digits in (8, 4, 4, 4, 12)) + ".db*"
# `DagsterInstance.delete_run` would leave a run's file and its checks' history, and free no space.
_FROM_INDEX = (
    "DELETE FROM asset_check_executions WHERE run_id IN (SELECT id FROM gone)",
    "DELETE FROM event_logs WHERE run_id IN (SELECT id FROM gone)",
    "DELETE FROM asset_event_tags WHERE event_id NOT IN (SELECT id FROM event_logs)",
)


def prune_runs(keep: int, dry_run: bool, workspace: Workspace) -> Pruned:
    """Delete old runs and their logs. An instance that is not on SQLite is left alone."""
    history = workspace.dagster_home / "history"
    try:
        if (history / "runs.db").exists():
            return _prune(runs_of_kept_versions(keep, workspace), dry_run, history, workspace)
    except Exception as error:
        if not is_disk_full(error):
            raise
        note("Warning: pruning Dagster's runs needs some room: free more, and run this again.")
    return Pruned()


def _prune(wanted: Collection[str], dry_run: bool, history: Path, workspace: Workspace) -> Pruned:
    # These are listed before the runs, so that a run that starts now cannot seem to be gone.
    before, files = _size(history), list((history / "runs").glob(_RUN_FILES))
    with open_instance(workspace) as instance:
        if not is_in_sqlite(instance, history):
            return Pruned()
        runs = instance.get_runs()
        needed = {*wanted, *_needed(runs, instance)}
        old = [run.run_id for run in runs if run.run_id not in needed]
        remaining = {run.run_id for run in runs} - set(old)
        # This includes the file of a run that was deleted in the UI, which Dagster leaves.
        files = [file for file in files if file.stem not in remaining]
        if dry_run or not (old or files):
            return Pruned(runs=len(old), bytes=sum(map(_size, files)))
        for run_id in old:
            instance.run_storage.delete_run(run_id)
    # The files go last, so that the next `larf gc` finishes the work after a kill.
    _compact(history / "runs" / "index.db", {*old, *(file.stem for file in files)}, _FROM_INDEX)
    for file in files:
        remove(file)
    _compact(history / "runs.db")
    return Pruned(runs=len(old), bytes=max(0, before - _size(history)))


def _needed(runs: Collection[dg.DagsterRun], instance: dg.DagsterInstance) -> Iterator[str]:
    """Yield the runs that the UI's present state, the sensor or someone else depends on.

    `runs` has the newest first. The last run of each kind holds the latest failures and checks.
    """
    kinds: set[Hashable] = set()
    for run in runs:
        selections = (run.asset_selection, run.asset_check_selection, run.step_keys_to_execute)
        kind = (
            run.tags.get(PARTITION_TAG),
            run.job_name,
            *(frozenset(s or ()) for s in selections),
        )
        if kind not in kinds or not _is_over(run, instance) or not is_own_run(run, UNPREFIXED):
            yield from filter(None, (run.run_id, run.parent_run_id, run.root_run_id))
        if run.is_finished:
            kinds.add(kind)
    for key in {run.tags[PARTITION_TAG] for run in runs if PARTITION_TAG in run.tags}:
        for asset in STEPS:
            latest = dg.AssetRecordsFilter(asset, asset_partitions=[key])
            for record in instance.fetch_materializations(latest, limit=1).records:
                yield record.run_id


def _is_over(run: dg.DagsterRun, instance: dg.DagsterInstance) -> bool:
    """A backfill that is under way reads its finished runs, to know what is left to launch."""
    backfill = instance.get_backfill(name) if (name := run.tags.get("dagster/backfill")) else None
    return run.is_finished and not (backfill and backfill.backfill_end_timestamp is None)


def _compact(file: Path, gone: Collection[str] = (), deletions: Collection[str] = ()) -> None:
    """Delete the rows of runs that are gone, and give the file's free pages back to the disk."""
    with closing(sqlite3.connect(file, timeout=30)) as db:
        with db:
            db.execute("CREATE TEMP TABLE gone (id)")
            db.executemany("INSERT INTO gone VALUES (?)", [(run_id,) for run_id in gone])
            for statement in deletions:
                db.execute(statement)
        db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")


def _size(path: Path) -> int:
    """SQLite's temporary files come and go while the UI runs."""
    total = 0
    for file in path.rglob("*.db*") if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total
