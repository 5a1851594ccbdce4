"""The system of record: what each run made, from what, and what it decided about each row."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from larf_dagster.store.database import Database
from larf_dagster.store.records import Materialization

_COLUMNS = tuple(Materialization.model_fields)
_JSON_COLUMNS = frozenset({"inputs", "settings", "result", "verdicts"})


@dataclass(frozen=True)
class Ledger:
    database: Database

    def record(self, materialization: Materialization) -> None:
        values = [
            json.dumps(value) if column in _JSON_COLUMNS else value
            for column, value in materialization.model_dump(mode="json").items()
        ]
        with self.database.transaction() as db:
            db.execute(
                f"INSERT INTO materializations (recorded_at, {', '.join(_COLUMNS)}) "
                f"VALUES (?{', ?' * len(values)})",
                [datetime.now(UTC).replace(tzinfo=None), *values],
            )

    def record_decisions(self, version: str, decisions: pa.Table) -> None:
        with self.database.transaction() as db:
            if not db.execute("FROM decisions WHERE version = ? LIMIT 1", [version]).fetchone():
                db.register("new", decisions)
                db.execute(
                    "INSERT INTO decisions BY NAME SELECT ? AS version, * FROM new", [version]
                )

    def with_recipe(self, recipe: str) -> Materialization | None:
        return next(iter(self._select("WHERE recipe = ? ORDER BY id DESC LIMIT 1", recipe)), None)

    def of_run(self, run_id: str) -> dict[str, Materialization]:
        return {
            found.asset: found for found in self._select("WHERE run_id = ? ORDER BY id", run_id)
        }

    def latest(self, partition_key: str, *run_ids: str) -> dict[str, Materialization]:
        """Each asset as these runs made it or, if they did not, as the partition last had it."""
        found = self._select(
            "WHERE partition_key = ? QUALIFY row_number() OVER "
            "(PARTITION BY asset ORDER BY list_contains(?, run_id) DESC, id DESC) = 1 ORDER BY id",
            partition_key,
            list(run_ids),
        )
        return {materialization.asset: materialization for materialization in found}

    def history(self, partition_key: str, asset: str) -> list[Materialization]:
        return self._select(
            "WHERE partition_key = ? AND asset = ? ORDER BY id", partition_key, asset
        )

    def partitions_with(self, asset: str) -> set[str]:
        with self.database.transaction() as db:
            query = "SELECT DISTINCT partition_key FROM materializations WHERE asset = ?"
            return {key for (key,) in db.execute(query, [asset]).fetchall()}

    def _select(self, clauses: str, *parameters: object) -> list[Materialization]:
        with self.database.transaction() as db:
            query = f"SELECT {', '.join(_COLUMNS)} FROM materializations {clauses}"
            rows = db.execute(query, parameters).fetchall()
        return [
            Materialization.model_validate(
                {
                    column: json.loads(value) if column in _JSON_COLUMNS else value
                    for column, value in zip(_COLUMNS, row, strict=True)
                }
            )
            for row in rows
        ]
