"""People's decisions on rows, which follow a row's hash through every later version."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from larf_dagster.environment import user
from larf_dagster.store import chain
from larf_dagster.store.database import Database

Decision = Literal["keep", "remove", "undo"]


class Review(BaseModel, frozen=True):
    row_hash: str
    decision: Decision
    reason: str
    by: str
    at: AwareDatetime


@dataclass(frozen=True)
class Reviews:
    database: Database

    def record(
        self, partition_key: str, row_hashes: Sequence[str], decision: Decision, reason: str
    ) -> None:
        details = {"rows": sorted({*row_hashes}), "decision": decision, "reason": reason}
        with self.database.transaction() as db:
            chain.append(db, "reviewed", partition_key, details | {"by": user()})

    def history(self, partition_key: str) -> list[Review]:
        with self.database.transaction() as db:
            events = [e for e in chain.read(db, "reviewed") if e.subject == partition_key]
        return [
            Review(row_hash=row_hash, at=event.recorded_at.replace(tzinfo=UTC), **details)
            for event in events
            for details in [event.details]
            for row_hash in details["rows"]
        ]

    def standing(self, partition_key: str) -> list[Review]:
        """The last on each row, unless that undid the others."""
        last = {review.row_hash: review for review in self.history(partition_key)}
        return [review for _, review in sorted(last.items()) if review.decision != "undo"]

    def pending_removals(self, partition_key: str, version: str) -> int:
        """Rows that this version keeps, and that someone has since chosen to remove."""
        removed = [r.row_hash for r in self.standing(partition_key) if r.decision == "remove"]
        with self.database.transaction() as db:
            query = (
                "SELECT count(*) FROM decisions "
                "WHERE version = ? AND status = 'kept' AND list_contains(?, row_hash)"
            )
            ((count,),) = db.execute(query, [version, ["", *removed]]).fetchall()
        return int(count)
