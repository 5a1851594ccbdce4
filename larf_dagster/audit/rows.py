"""Find rows by hash, position or content, and say all that happened to them."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import itemgetter, not_
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel, Field

from larf_dagster.audit.dossier import Status, status_of
from larf_dagster.audit.history import History
from larf_dagster.basics.errors import InputError, reading
from larf_dagster.basics.progress import note
from larf_dagster.data.earlier_hashes import all_hashes
from larf_dagster.data.formats import detect_file
from larf_dagster.data.layouts import hints_for
from larf_dagster.data.rows import describe_position, read_rows
from larf_dagster.gating.candidate import Kind, known_by, tuned_in
from larf_dagster.settings.fields import ReadingSettings
from larf_dagster.store.reviews import Review
from larf_dagster.store.workspace import Workspace
from larf_dagster.training.observed import KnownBy, all_trainings


class RowDecision(BaseModel):
    row_hash: str
    dataset: str
    version: str
    number: int
    row: int
    score: float | None
    status: str
    reason: str | None
    run_id: str
    user: str
    """The user whose run first made this version."""
    approver: str | None = Field(default=None, exclude_if=not_)


class Use(BaseModel):
    row_hash: str
    dataset: str
    adapter: str
    data_version: str
    use: str
    """What training did with the row: trained, held out or too long."""
    released: bool
    """Whether the adapter is the live one now."""
    status: Status
    kind: Kind
    known_by: KnownBy
    """`declared` if nothing saw the adapter being trained on the version that kept the row."""


class RowReport(BaseModel):
    row_hashes: list[str]
    decisions: list[RowDecision]
    adapters: list[Use]
    reviews: dict[str, list[Review]]
    """The rows' reviews by dataset name, the oldest first."""
    barred: list[str]


def hash_from_prefix(text: str, workspace: Workspace) -> str:
    if not re.fullmatch("[0-9a-f]{8,64}", prefix := text.strip().lower()):
        raise InputError(f"{text!r} is not a row's hash, or its first 8 or more digits.")
    if len(prefix) == 64:
        return prefix
    with workspace.database.transaction() as db:
        query = "SELECT DISTINCT row_hash FROM decisions WHERE starts_with(row_hash, ?) LIMIT 2"
        found = db.execute(query, [prefix]).fetchall()
    if len(found) != 1:
        raise InputError(f"{'Several rows have' if found else 'No row has'} a hash like {prefix}.")
    return str(found[0][0])


def hash_at(history: History, version: str | None, position: int, workspace: Workspace) -> str:
    filtered = history.find(version).filtered
    with workspace.database.transaction() as db:
        query = 'SELECT row_hash FROM decisions WHERE version = ? AND "row" = ?'
        found = db.execute(query, [filtered.version, min(position, filtered.rows)]).fetchone()
    if found is None:
        raise InputError(f"There is no row {position}: they go from 0 to {filtered.rows - 1}.")
    return str(found[0])


def why_ambiguous(history: History, position: int, workspace: Workspace) -> str | None:
    """Return a message if another version has a different row at this position, or else None."""
    latest = hash_at(history, None, position, workspace)
    query = 'SELECT version FROM decisions WHERE "row" = ? AND row_hash <> ?'
    with workspace.database.transaction() as db:
        differing = {version for (version,) in db.execute(query, [position, latest]).fetchall()}
    if not (others := [v.number for v in history.versions if v.filtered.version in differing]):
        return None
    return (
        f"Row {position} of {history.dataset.name!r} is {latest[:12]} in version "
        f"{history.find(None).number}, but was another row in version {others[-1]}"
    )


def hashes_in(path: Path, settings: ReadingSettings, workspace: Workspace) -> list[str]:
    """Return the hashes of a file's records, and those under which an earlier release used them."""
    with reading(path):
        rows = list(read_rows(file := detect_file(path, hints_for(settings)), settings))
        known = {h for record in file.records() for h in all_hashes(file, record, settings)}
    for position, row in enumerate(rows):
        if row.interpretation is None:  # unwarned, a typo would look like an unseen row
            where = f"{path}, {describe_position(position, row.line)}"
            note(f"Warning: {where} is matched byte for byte: {row.problem}.")
    hashes = [row.hash for row in rows]
    return hashes + once_used(known - {*hashes}, workspace)


def once_used(hashes: Collection[str], workspace: Workspace) -> list[str]:
    """Return those of these hashes that some version has given to a valid row."""
    with workspace.database.transaction() as db:
        db.register("earlier", pa.table({"row_hash": pa.array(hashes, pa.string())}))
        query = "FROM earlier SEMI JOIN (FROM decisions WHERE status <> 'invalid') USING (row_hash)"
        return sorted(row_hash for (row_hash,) in db.execute(query).fetchall())


def trace_rows(row_hashes: Sequence[str], workspace: Workspace) -> RowReport:
    wanted = list(dict.fromkeys(row_hashes))
    with workspace.database.transaction() as db:
        db.register("wanted", pa.table({"row_hash": pa.array(wanted, pa.string())}))
        query = """
            SELECT dataset, version, number, row_hash, "row", score, status, reason
            FROM decisions SEMI JOIN wanted USING (row_hash) JOIN versions USING (version)
            ORDER BY dataset, number, "row"
        """
        found = db.sql(query).to_arrow_table().to_pylist()

    datasets = workspace.datasets.all()
    histories = {name: History(datasets[name], workspace) for name in {d["dataset"] for d in found}}
    decisions, uses = [], []
    for (name, version), group in groupby(found, itemgetter("dataset", "version")):
        made = histories[name].first_pass(histories[name].find(version))
        decisions += [
            RowDecision(
                **d,
                run_id=made.run_id,
                user=made.environment.user,
                approver=made.environment.approver,
            )
            for d in group
        ]
        uses += _uses(histories[name], version, wanted)
        uses += _ungated_uses(histories[name], version, wanted)
    barred, asked = workspace.ledger.barred_rows(), set(wanted)
    reviews = {
        name: [r for r in workspace.reviews.history(history.dataset.key) if r.row_hash in asked]
        for name, history in sorted(histories.items())
    }
    return RowReport(
        row_hashes=wanted,
        decisions=decisions,
        adapters=uses,
        reviews={name: found for name, found in reviews.items() if found},
        barred=[h for h in wanted if h in barred],
    )


def _uses(history: History, version: str, wanted: list[str]) -> list[Use]:
    return [
        Use(
            row_hash=row_hash,
            dataset=history.dataset.name,
            adapter=made.version,
            data_version=version,
            use=use,
            released=status == "live",
            status=status,
            kind=tuned.kind,
            known_by=known_by(tuned),
        )
        for made in history.adapters(version)
        for status, tuned in [(status_of(history, made), tuned_in(made))]
        for row_hash, use in history.uses_of(made, wanted).items()
    ]


def _ungated_uses(history: History, version: str, wanted: list[str]) -> list[Use]:
    """List the weights that `protect` recorded and nobody gated, each by its hash."""
    ledger, name = history.workspace.ledger, history.dataset.name
    gated = {tuned_in(made).weights for made in history.adapters(version)}
    runs = {
        weights: run
        for weights, run in all_trainings(ledger)
        if (run.dataset, run.data_version) == (name, version) and weights not in gated
    }
    kept = ledger.kept_among(version, wanted) if runs else []
    return [
        Use(
            row_hash=row_hash,
            dataset=name,
            adapter=weights,
            data_version=version,
            use="trained",
            released=False,
            status="not evaluated",
            kind="adapter" if "peft_type" in run.settings else "model",
            known_by=run.data_is,
        )
        for weights, run in runs.items()
        for row_hash in kept
    ]
