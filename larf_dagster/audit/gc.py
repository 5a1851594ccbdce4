"""Free the artifacts that no kept version needs. The ledger's history is never touched."""

import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from larf_dagster.audit.history import History
from larf_dagster.audit.inventory import artifacts_of, checkpoints, strays, take_inventory
from larf_dagster.environment import user
from larf_dagster.files import remove, size_of
from larf_dagster.store.datasets import SCAN_PARTITION
from larf_dagster.store.records import Recorded
from larf_dagster.store.workspace import Workspace

# Small, free of text, and what `larf audit row` and `verify` answer from.
_ALWAYS_KEPT = frozenset({"rows_file", "scores_file"})
_WEEK = 7 * 24 * 3600


class Freed(BaseModel):
    paths: dict[Path, str]
    """What each was."""
    bytes: int


def collect_garbage(keep: int, dry_run: bool, workspace: Workspace) -> Freed:
    started = time.time()
    with workspace.no_runs():
        holdings = take_inventory(workspace)
        needed = {file for made in _kept(keep, workspace) for _, file in artifacts_of(made)}
        unneeded = {
            workspace.artifacts.path(artifact): holding
            for artifact, holding in holdings.items()
            if artifact not in needed and holding.field not in _ALWAYS_KEPT
        }
        unneeded = {
            path: held for path, held in unneeded.items() if path.exists() or not held.removed_as
        }
        paths = {path: str(holding) for path, holding in unneeded.items()}
        paths |= dict.fromkeys(strays(holdings, started, workspace), "left by an interrupted run")
        paths |= dict.fromkeys(checkpoints(started - _WEEK, workspace), "an abandoned checkpoint")
        freed = Freed(paths=paths, bytes=sum(size_of(path) for path in paths if path.exists()))
        if not dry_run:
            if unneeded:
                files = [holding.artifact.model_dump() for holding in unneeded.values()]
                workspace.ledger.record_event("freed", "", {"artifacts": files, "by": user()})
            for path in paths:
                remove(path)
    return freed


def _kept(keep: int, workspace: Workspace) -> Iterator[Recorded]:
    """Each dataset's present state, its last versions, their adapters, and the released one."""
    yield from workspace.ledger.latest(SCAN_PARTITION).values()
    for dataset in workspace.datasets.all().values():
        history, latest = History(dataset, workspace), workspace.ledger.latest(dataset.key)
        yield from latest.values()
        versions = history.versions[-keep:]
        # Then what was made from those, in turn: their adapters, and those adapters' releases.
        wanted = {version.filtered.version for version in versions}
        for version in versions:
            yield from history.lineage(history.first_pass(version)).values()
        tops = []
        for made in history.records:
            if wanted.intersection(made.inputs.values()):
                wanted.add(made.version)
                tops.append(made)
        tops += [latest["released_adapter"]] if "released_adapter" in latest else []
        # Of what was made twice by one recipe, as after damage, only the later is needed.
        for top in {(made.asset, made.recipe): made for made in tops}.values():
            yield from history.lineage(top).values()
