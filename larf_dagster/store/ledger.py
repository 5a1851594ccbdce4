"""The system of record: what each run made, from what, and what it decided about each row."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from larf_dagster.basics.errors import GateError
from larf_dagster.data.rows import ERASED
from larf_dagster.store import chain
from larf_dagster.store.database import Database
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.records import EventPosition, Materialization, Recorded
from larf_dagster.store.results import Result
from larf_dagster.store.tables import Table

DECISION_COLUMNS = ["row", "row_hash", "score", "status", "reason"]

_COLUMNS = tuple(Recorded.model_fields)
_JSON_COLUMNS = frozenset({"inputs", "settings", "result", "verdicts", "environment"})


@dataclass(frozen=True)
class Ledger:
    """Reads and writes the record. Every write appends an event in the same transaction."""

    database: Database

    def record(self, materialization: Materialization) -> None:
        values = {
            column: json.dumps(value) if column in _JSON_COLUMNS else value
            for column, value in materialization.model_dump(mode="json").items()
        }
        with self.database.transaction() as db:
            ((id,),) = db.execute(
                f"INSERT INTO materializations (recorded_at, {', '.join(values)}) "
                f"VALUES (?{', ?' * len(values)}) RETURNING id",
                [chain.now(), *values.values()],
            ).fetchall()
            digest = chain.materialization_digests(db, id)[str(id)]
            chain.append(db, "materialization", str(id), {"digest": digest})

    def record_decisions(self, version: str, decisions: Table) -> None:
        """Record a version's decisions once. Writing them again would hide any deletion."""
        with self.database.transaction() as db:
            query = "FROM events WHERE kind = 'decisions' AND subject = ?"
            if not db.execute(query, [version]).fetchone():
                insert = "INSERT INTO decisions BY NAME SELECT ? AS version, * FROM new"
                for batch in decisions.batches(*DECISION_COLUMNS):
                    db.register("new", batch).execute(insert, [version])
                chain.append(
                    db, "decisions", version, {"digest": chain.decisions_digest(db, version)}
                )

    def record_event(self, kind: chain.Kind, subject: str, details: Mapping[str, Any]) -> None:
        with self.database.transaction() as db:
            chain.append(db, kind, subject, details)

    def has_event(self, kind: chain.Kind, subject: str) -> bool:
        with self.database.transaction() as db:
            query = "FROM events WHERE kind = ? AND subject = ?"
            return db.execute(query, [kind, subject]).fetchone() is not None

    def events(self, *kinds: chain.Kind) -> list[chain.Event]:
        with self.database.transaction() as db:
            return chain.read(db, *kinds)

    def last_sequence(self) -> int:
        with self.database.transaction() as db:
            ((last,),) = db.execute("SELECT coalesce(max(sequence), 0) FROM events").fetchall()
        return int(last)

    def recorded_between(self, after: int, last: int) -> list[Recorded]:
        """List the materializations whose events follow `after`, up to and including `last`."""
        return self._select(
            "WHERE id::VARCHAR IN (SELECT subject FROM events WHERE kind = 'materialization' "
            "AND sequence > ? AND sequence <= ?) ORDER BY id",
            after,
            last,
        )

    def timeline(
        self, assets: Sequence[str], *kinds: chain.Kind
    ) -> list[tuple[chain.Event, Recorded | None]]:
        """List, in order, the events of these kinds and the materializations of these assets."""
        events = self.events("materialization", *kinds)
        records = {str(m.id): m for m in self._select("WHERE list_contains(?, asset)", assets)}
        return [
            (event, None if event.kind in kinds else records[event.subject])
            for event in events
            if event.kind in kinds or event.subject in records
        ]

    def barred_rows(self) -> frozenset[str]:
        with self.database.transaction() as db:
            return frozenset(
                h for (h,) in db.execute("SELECT row_hash FROM barred_rows").fetchall()
            )

    def unerased_rows(self) -> set[str]:
        """Return the barred rows whose erasure is still under way, or was interrupted."""
        query = (
            "SELECT row_hash FROM barred_rows EXCEPT "
            "SELECT unnest(json_extract_string(details, '$.rows[*]')) "
            "FROM events WHERE kind = 'erased'"
        )
        with self.database.transaction() as db:
            return {row_hash for (row_hash,) in db.execute(query).fetchall()}

    def require_erasures_finished(self) -> None:
        if rows := self.unerased_rows():
            raise GateError("erasure_finished", f"Finish `larf audit forget {min(rows)}` first.")

    def barred_rows_in(self, version: str) -> dict[str, str]:
        """Return the status, by hash, of each row of this version that was barred afterwards."""
        query = (
            "SELECT row_hash, status FROM decisions SEMI JOIN barred_rows USING (row_hash) "
            "WHERE version = ? AND reason IS DISTINCT FROM ?"
        )
        with self.database.transaction() as db:
            return dict(db.execute(query, [version, ERASED]).fetchall())

    def kept_among(self, version: str, row_hashes: Sequence[str]) -> list[str]:
        """Return the hash of each row that this version kept, if it is one of `row_hashes`."""
        query = (
            "SELECT row_hash FROM decisions "
            "WHERE version = ? AND status = 'kept' AND list_contains(?, row_hash)"
        )
        with self.database.transaction() as db:
            return [row for (row,) in db.execute(query, [version, ["", *row_hashes]]).fetchall()]

    def require_no_barred_rows(self, version: str) -> None:
        """Refuse a version that holds a barred row, even if its files are still on the disk."""
        self.require_erasures_finished()
        if rows := self.barred_rows_in(version):
            raise GateError(
                "files_intact",
                f"Version {version[:12]} holds row {min(rows)[:12]}, which was erased on request: "
                "run the dataset again.",
            )

    def link_to(self, made: Recorded) -> EventPosition:
        with self.database.transaction() as db:
            query = (
                "SELECT sequence, hash FROM events WHERE kind = 'materialization' AND subject = ?"
            )
            found = db.execute(query, [str(made.id)]).fetchone()
        if found is None:
            raise GateError("ledger", f"The ledger has no event for materialization {made.id}.")
        return EventPosition(sequence=found[0], hash=found[1])

    def computations_of(self, records: Sequence[Recorded]) -> list[Recorded]:
        """For each record, find the one whose run computed the result, in any dataset."""
        recipes = ["", *(made.recipe for made in records if made.reused)]
        computed = self._select(
            "WHERE list_contains(?, recipe) AND NOT reused ORDER BY id DESC", recipes
        )
        return [
            next((c for c in computed if c.recipe == made.recipe and c.id <= made.id), made)
            if made.reused
            else made
            for made in records
        ]

    def everything(self) -> list[Recorded]:
        return self._select("ORDER BY id")

    def with_recipe(self, recipe: str) -> Recorded | None:
        return next(iter(self._select("WHERE recipe = ? ORDER BY id DESC LIMIT 1", recipe)), None)

    def of_run(self, run_id: str) -> Lineage:
        return Lineage({m.asset: m for m in self._select("WHERE run_id = ? ORDER BY id", run_id)})

    def latest(self, partition_key: str, *run_ids: str) -> Lineage:
        """Return each asset's record from these runs, or else the dataset's latest record of it."""
        found = self._select(
            "WHERE partition_key = ? QUALIFY row_number() OVER "
            "(PARTITION BY asset ORDER BY list_contains(?, run_id) DESC, id DESC) = 1 ORDER BY id",
            partition_key,
            list(run_ids),
        )
        return Lineage({made.asset: made for made in found})

    def history(self, partition_key: str, asset: str | None = None) -> list[Recorded]:
        clauses = "WHERE partition_key = ? AND asset = coalesce(?, asset) ORDER BY id"
        return self._select(clauses, partition_key, asset)

    def settings_of(self, kind: type[Result]) -> list[dict[str, Any]]:
        """List the different settings that an asset has been materialized with, in any dataset."""
        with self.database.transaction() as db:
            query = "SELECT DISTINCT settings FROM materializations WHERE asset = ?"
            return [json.loads(text) for (text,) in db.execute(query, [kind.asset]).fetchall()]

    def partitions_with(self, asset: str) -> set[str]:
        with self.database.transaction() as db:
            query = "SELECT DISTINCT partition_key FROM materializations WHERE asset = ?"
            return {key for (key,) in db.execute(query, [asset]).fetchall()}

    def _select(self, clauses: str, *parameters: object) -> list[Recorded]:
        with self.database.transaction() as db:
            query = f"SELECT {', '.join(_COLUMNS)} FROM materializations {clauses}"
            rows = db.execute(query, parameters).fetchall()
        return [
            Recorded.model_validate(
                {
                    column: json.loads(value) if column in _JSON_COLUMNS else value
                    for column, value in zip(_COLUMNS, row, strict=True)
                }
            )
            for row in rows
        ]
