"""Serve a deletion request: bar rows from later versions, and erase every stored copy."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from larf_dagster.audit.inventory import artifacts_of, checkpoints, strays, take_inventory
from larf_dagster.audit.rows import Use, trace_rows
from larf_dagster.basics.errors import DamagedFileError
from larf_dagster.basics.files import remove_atomically
from larf_dagster.data.earlier_hashes import all_hashes
from larf_dagster.data.rows import ERASED, read_rows
from larf_dagster.filtering.other_readings import used_earlier_readers
from larf_dagster.filtering.results import Filtered, Samples, Source
from larf_dagster.publishing.outbox import copies_of
from larf_dagster.settings.fields import ReadingSettings
from larf_dagster.store.artifacts import Artifact, Artifacts
from larf_dagster.store.caches import erase_verdicts
from larf_dagster.store.records import Recorded
from larf_dagster.store.workspace import Workspace


class TrainedAdapter(Use):
    row_hashes: list[str]
    """All the erased rows that it was trained on. `row_hash` is the first of them."""


class Erasure(BaseModel):
    row_hashes: list[str]
    erased: list[Path]
    adapters: list[TrainedAdapter]
    """The adapters that were trained on the rows. Their weights are left as they are."""
    out_of_reach: list[str]
    """The sources and `--out` folders that hold the rows, which the user must clean up."""
    unseen: list[str]
    """The hashes of rows that no version has held. They are barred all the same."""
    unpublished: list[str]
    """The datasets whose outbox held a row. Each has no outbox until it is run again."""


def forget_rows(
    row_hashes: Sequence[str],
    reason: str,
    dry_run: bool,
    workspace: Workspace,
    *,
    is_barred: bool = False,
) -> Erasure:
    """Bar the rows, unless `is_barred` says that the ledger has the request, and erase them."""
    ledger = workspace.ledger
    # An invalid row's hash is erased but not barred: with no prompt, unrelated rows can share it.
    aliases = _hashes_by_any_release(row_hashes, workspace)
    rows = _with_other_hashes(row_hashes, aliases, workspace)
    stored_as = sorted({*rows, *aliases})
    unpublished = _outboxes_holding(stored_as, workspace)
    if not dry_run:  # before waiting, so that nobody is offered the rows or stores them again
        for link in unpublished.values():
            link.unlink(missing_ok=True)
        if not (is_barred and set(rows) == set(row_hashes)):
            ledger.record_event("barred", "", {"rows": rows, **workspace.actor, "reason": reason})
    started = time.time()
    with workspace.no_runs():
        inventory = take_inventory(workspace)
        holders, versions, sources = _holders(stored_as, workspace)
        # An interrupted request may have deleted the file that showed what these hold.
        holders |= {
            file
            for file, held in inventory.items()
            if held.removed_as == "erased" and workspace.artifacts.path(file).exists()
        }
        copies = [folder for version in versions for folder in copies_of(version, workspace)]
        paths = [
            *(path for path in map(workspace.artifacts.path, holders) if path.exists()),
            *copies,
            *(folder for folder in workspace.loaded.glob("*") if folder.name in versions),
            *strays(inventory, started, workspace),
        ]
        traced = trace_rows(rows, workspace)
        if any(decision.status == "kept" for decision in traced.decisions):
            paths += checkpoints(time.time(), workspace)  # a checkpoint does not list its rows
        unpublished |= _outboxes_holding(stored_as, workspace)  # a run may have published since
        written = [e.details["folder"] for e in ledger.events("written") if e.subject in versions]
        erasure = Erasure(
            row_hashes=rows,
            erased=sorted(paths),
            adapters=_trained_adapters(traced.adapters),
            out_of_reach=sorted({*sources, *written}),
            unseen=sorted(set(rows) - {decision.row_hash for decision in traced.decisions}),
            unpublished=list(unpublished),
        )
        if not dry_run:
            # `erasing` tells verification why these files may be gone. Only `erased`, which comes
            # after the last of them has gone, lets anything be filtered, trained or exported again.
            details = {
                "artifacts": [f.model_dump() for f in holders],
                "rows": rows,
                **workspace.actor,
            }
            ledger.record_event("erasing", "", details)
            for path in (*unpublished.values(), *paths):
                if os.path.lexists(path):
                    remove_atomically(path)
            erase_verdicts(stored_as, workspace.database)
            ledger.record_event("erased", "", details)
    return erasure


def _hashes_by_any_release(row_hashes: Sequence[str], workspace: Workspace) -> set[str]:
    """Return these hashes, and those that other releases' readers give the same stored records."""
    wanted, found, ledger = set(row_hashes), set(row_hashes), workspace.ledger
    records = ledger.everything() if used_earlier_readers(ledger) else ()
    snapshots = {
        (made.version, ReadingSettings.among(made.settings)): made.result_as(Source)
        for made in records
        if made.is_a(Source)
    }
    for (_, settings), source in snapshots.items():
        with suppress(OSError, DamagedFileError, pa.ArrowException):
            file = source.open(workspace.artifacts)
            for record in file.records():
                if not wanted.isdisjoint(hashes := all_hashes(file, record, settings)):
                    found.update(hashes)
    return found


def _with_other_hashes(
    row_hashes: Sequence[str], aliases: set[str], workspace: Workspace
) -> list[str]:
    """Add the hashes that the same records had in versions that read them in another way."""
    query = """
        WITH snapshots AS (  -- 0.1.0 gave two sheets of one file the same version: leave those out
            SELECT version AS source FROM materializations WHERE asset = 'source_dataset'
            GROUP BY ALL HAVING count(DISTINCT [result ->> 'dialect', result ->> 'erased']) = 1
        ), placed AS NOT MATERIALIZED (
            SELECT source, "row", row_hash, status FROM decisions JOIN (
                SELECT DISTINCT version, inputs ->> 'source_dataset' AS source
                FROM materializations WHERE asset = 'filtered_dataset'
            ) USING (version) SEMI JOIN snapshots USING (source)
        )
        SELECT DISTINCT row_hash FROM placed
        SEMI JOIN (FROM placed WHERE list_contains($rows, row_hash)) USING (source, "row")
        WHERE status <> 'invalid'
    """
    with workspace.database.transaction() as db:
        found = db.execute(query, {"rows": list(aliases)}).fetchall()
    return sorted({*row_hashes, *(row_hash for (row_hash,) in found)})


def _trained_adapters(uses: Sequence[Use]) -> list[TrainedAdapter]:
    by_adapter: dict[tuple[str, str], list[Use]] = {}
    for use in uses:
        if use.use == "trained":
            by_adapter.setdefault((use.dataset, use.adapter), []).append(use)
    return [
        TrainedAdapter(**dict(group[0]), row_hashes=list(dict.fromkeys(u.row_hash for u in group)))
        for group in by_adapter.values()
    ]


def _decided(rows: list[str], workspace: Workspace) -> set[tuple[str, str]]:
    """Return (version, "kept_file" or "removed_file") for each file that holds any of the rows."""
    query = (
        "SELECT DISTINCT version, if(status = 'kept', 'kept_file', 'removed_file') "
        "FROM decisions WHERE list_contains(?, row_hash) AND reason IS DISTINCT FROM ?"
    )
    with workspace.database.transaction() as db:
        return set(db.execute(query, [rows, ERASED]).fetchall())


def _outboxes_holding(rows: list[str], workspace: Workspace) -> dict[str, Path]:
    """Find the outbox links that lead to any of the rows, by their dataset's name."""
    versions = {version for version, _ in _decided(rows, workspace)}
    copies = {copy.resolve() for version in versions for copy in copies_of(version, workspace)}
    links = {d.name: workspace.outbox_link(d.key) for d in workspace.datasets.all().values()}
    return {name: link for name, link in links.items() if link.resolve() in copies}


def _holders(rows: list[str], workspace: Workspace) -> tuple[set[Artifact], set[str], set[str]]:
    """Return the artifacts that hold the rows, the filtered versions that do, and their sources.

    Snapshots are searched by reading them, because a run that failed a check leaves a snapshot but
    no decisions in the ledger.
    """
    decided = _decided(rows, workspace)
    versions, records = {version for version, _ in decided}, workspace.ledger.everything()
    snapshots = {m.input_version(Source) for m in records if m.version in versions}

    holds: dict[Artifact, bool] = {}
    sources = set()
    for made in records:
        for field, file in artifacts_of(made):
            if made.is_a(Filtered):
                holds[file] = holds.get(file) or (made.version, field) in decided
            elif made.is_a(Source, Samples) and not holds.get(file):
                holds[file] = made.version in snapshots or _has_row(
                    made, file, rows, workspace.artifacts
                )
            if made.is_a(Source) and holds[file]:
                sources.add(made.result["path"])
    return {file for file, does in holds.items() if does}, versions, sources


def _has_row(made: Recorded, file: Artifact, rows: list[str], artifacts: Artifacts) -> bool:
    """Tell whether a stored file holds one of the rows. A damaged file is assumed to."""
    if not (path := artifacts.path(file)).exists():
        return False
    with suppress(DamagedFileError, pa.ArrowException):
        if made.is_a(Samples):
            found = pq.read_table(path, columns=["problem"], filters=[("row_hash", "in", rows)])
            return any(problem != ERASED for problem in found["problem"].to_pylist())
        snapshot = made.result_as(Source).open(artifacts)
        settings = ReadingSettings.among(made.settings)
        return not set(rows).isdisjoint(row.hash for row in read_rows(snapshot, settings))
    return True
