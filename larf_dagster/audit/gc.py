"""Free the artifacts that no kept version needs. The ledger's history is never touched."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import BaseModel

from larf_dagster.audit.history import History
from larf_dagster.audit.inventory import artifacts_of, checkpoints, strays, take_inventory
from larf_dagster.basics.errors import InputError, is_disk_full
from larf_dagster.basics.files import remove, remove_atomically, size_of
from larf_dagster.store.artifacts import Artifact
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.records import Recorded
from larf_dagster.store.workspace import Workspace

# These files are small, hold no row's text, and are read by `larf audit row` and `verify`.
_ALWAYS_KEPT = frozenset({"rows_file", "scores_file"})
_WEEK = 7 * 24 * 3600


class Freed(BaseModel):
    paths: dict[Path, str]
    """A description of each file or folder that was freed."""
    bytes: int


class Pruned(BaseModel):
    """What was deleted of Dagster's history."""

    runs: int = 0
    bytes: int = 0


def collect_garbage(keep: int, dry_run: bool, workspace: Workspace) -> Freed:
    """Delete what the last `keep` versions of each dataset do not need, even on a full disk."""
    started = time.time()
    try:
        with workspace.no_runs():
            return _collect(keep, dry_run, started, workspace)
    except Exception as error:
        if not is_disk_full(error):
            raise
    # Raised outside the handler, or the usual message for a full disk would advise this command.
    raise InputError(
        f"Too little of {workspace.home} can be freed to make room for the ledger's next write. "
        "Delete a megabyte of other files on that disk, and run this again."
    )


def _collect(keep: int, dry_run: bool, started: float, workspace: Workspace) -> Freed:
    inventory, path_of = take_inventory(workspace), workspace.artifacts.path
    kept = list(_kept(keep, workspace))
    needed = {file for made in kept for _, file in artifacts_of(made)}
    unneeded = []
    for artifact, held in inventory.items():
        is_wanted = artifact in needed or held.field in _ALWAYS_KEPT
        if path_of(artifact).exists():
            unneeded += [] if is_wanted else [artifact]
        elif not held.removed_as and (not is_wanted or freeing_mark(artifact, workspace).exists()):
            unneeded.append(artifact)  # it is gone, and the ledger does not say so yet
    litter = dict.fromkeys(strays(inventory, started, workspace), "left by an interrupted run")
    litter |= dict.fromkeys(checkpoints(started - _WEEK, workspace), "an abandoned checkpoint")
    in_use = {workspace.loaded / made.version for made in kept}
    litter |= dict.fromkeys({*workspace.loaded.glob("*")} - in_use, "rows that load_kept cached")
    paths = {path_of(artifact): str(inventory[artifact]) for artifact in unneeded} | litter
    freed = Freed(paths=paths, bytes=sum(size_of(path) for path in paths if path.exists()))
    if not dry_run:
        for path in litter:  # these need no record, and make room for one
            remove(path)
        if unneeded:
            _free(unneeded, workspace)
        for artifact in inventory:
            freeing_mark(artifact, workspace).unlink(missing_ok=True)
    return freed


def freeing_mark(artifact: Artifact, workspace: Workspace) -> Path:
    """Return the path of the empty file that marks a deletion which the ledger lacks so far."""
    return workspace.artifacts.folder / f".freeing-{workspace.artifacts.path(artifact).name}"


def _free(artifacts: Sequence[Artifact], workspace: Workspace) -> None:
    """Record the artifacts as freed, and delete them.

    If there is no room for the record, deletion comes first. Empty marks, which need no room, then
    tell `larf audit verify` and the next `larf gc` why the files are gone.
    """
    details = {"artifacts": [artifact.model_dump() for artifact in artifacts], **workspace.actor}
    try:
        workspace.ledger.record_event("freed", "", details)
    except Exception as error:
        if not is_disk_full(error):
            raise
        for artifact in artifacts:
            freeing_mark(artifact, workspace).touch()
            _delete(artifact, workspace)
        workspace.ledger.record_event("freed", "", details)
    else:
        for artifact in artifacts:
            _delete(artifact, workspace)


def _delete(artifact: Artifact, workspace: Workspace) -> None:
    """Delete an artifact atomically, so that a kill cannot leave half a folder."""
    if (path := workspace.artifacts.path(artifact)).exists():
        remove_atomically(path)


def runs_of_kept_versions(keep: int, workspace: Workspace) -> set[str]:
    """Return the runs that made what is kept. Their logs stay too."""
    return {made.run_id for made in _kept(keep, workspace)}


def _kept(keep: int, workspace: Workspace) -> Iterator[Recorded]:
    """Yield the records whose artifacts must be kept.

    Those are each asset's latest record, and the lineage of the last `keep` versions, of their
    adapters and of the live adapter.
    """
    yield from workspace.ledger.latest(SCAN_PARTITION).values()
    for dataset in workspace.datasets.all().values():
        history, latest = History(dataset, workspace), workspace.ledger.latest(dataset.key)
        yield from latest.values()
        versions = history.versions[-keep:]
        # Also keep what was made from those versions: their adapters, and the adapters' releases.
        wanted = {version.filtered.version for version in versions}
        for version in versions:
            yield from history.lineage(history.first_pass(version)).values()
        tops = []
        for made in history.records:
            if wanted.intersection(made.inputs.values()):
                wanted.add(made.version)
                tops.append(made)
        releases = (history.release_log.live(dataset.key), history.linked)
        tops += [release.made for release in releases if release]
        # If one recipe was computed twice, as after damage, only the later result is needed.
        for top in {(made.asset, made.recipe): made for made in tops}.values():
            yield from history.lineage(top).values()
