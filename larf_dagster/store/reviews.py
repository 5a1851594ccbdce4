"""People's decisions on rows, which follow a row's hash through every later version."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from operator import not_
from typing import Literal, NamedTuple

from duckdb import DuckDBPyConnection
from pydantic import AwareDatetime, BaseModel, Field

from larf_dagster.basics.errors import GateError
from larf_dagster.basics.people import actor, describe_actor
from larf_dagster.store import chain
from larf_dagster.store.database import Database
from larf_dagster.store.ledger import Ledger

Decision = Literal["keep", "remove", "undo"]


class Mark(NamedTuple):
    """A decision on a row that is yet to be recorded."""

    row_hash: str
    decision: Decision
    reason: str


class Review(BaseModel, frozen=True):
    row_hash: str
    decision: Decision
    reason: str
    by: str
    at: AwareDatetime
    approver: str | None = Field(default=None, exclude_if=not_)
    file: str | None = Field(default=None, exclude_if=not_)
    """The name of the reviews file that it came from, or None if it was made in this workspace."""

    @property
    def who(self) -> str:
        return describe_actor(self.by, self.approver)


def time_of(event: chain.Event) -> datetime:
    """Return when a review or a bar was decided. That can differ from when it was recorded."""
    return datetime.fromisoformat(at) if (at := event.details.get("at")) else event.at


def latest_reviews(db: DuckDBPyConnection) -> dict[tuple[str, str], Review]:
    """Return the latest review of each row, by its dataset's partition key and its hash."""
    events = chain.read(db, "reviewed")
    return {(e.subject, review.row_hash): review for e in events for review in _reviews_in(e)}


def _reviews_in(event: chain.Event) -> list[Review]:
    details = event.details | {"at": time_of(event)}
    return [Review(row_hash=row_hash, **details) for row_hash in details["rows"]]


@dataclass(frozen=True)
class Reviews:
    database: Database
    approver: str | None = None

    def record(
        self, partition_key: str, row_hashes: Sequence[str], decision: Decision, reason: str
    ) -> None:
        self.record_marks(partition_key, (Mark(row, decision, reason) for row in row_hashes))

    def record_marks(self, partition_key: str, marks: Iterable[Mark]) -> None:
        """Record all of these or none, with one event for each decision and reason."""
        groups: dict[tuple[Decision, str], set[str]] = {}
        for mark in marks:
            groups.setdefault((mark.decision, mark.reason), set()).add(mark.row_hash)
        with self.database.transaction() as db:
            latest, now = latest_reviews(db), datetime.now(UTC)
            for (decision, reason), rows in groups.items():
                details = {"rows": sorted(rows), "decision": decision, "reason": reason}
                # The latest review wins, so this one must follow any from a clock that is ahead.
                earlier = filter(None, (latest.get((partition_key, row)) for row in rows))
                if ahead := [review.at for review in earlier if review.at >= now]:
                    details["at"] = (max(ahead) + timedelta(microseconds=1)).isoformat()
                chain.append(db, "reviewed", partition_key, details | actor(self.approver))

    def history(self, partition_key: str) -> list[Review]:
        with self.database.transaction() as db:
            events = [e for e in chain.read(db, "reviewed") if e.subject == partition_key]
        return [review for event in events for review in _reviews_in(event)]

    def latest(self, partition_key: str) -> list[Review]:
        """Return the latest review of each row, which may be the undoing of an earlier one."""
        last = {review.row_hash: review for review in self.history(partition_key)}
        return [review for _, review in sorted(last.items())]

    def pending_removals(self, partition_key: str, version: str) -> int:
        """Count the rows that this version keeps, and that a review has removed since."""
        removed = [r.row_hash for r in self.latest(partition_key) if r.decision == "remove"]
        return self.count_kept(version, removed)

    def count_kept(self, version: str, row_hashes: Sequence[str]) -> int:
        """Count the rows of this version that were kept and have one of these hashes."""
        return len(Ledger(self.database).kept_among(version, row_hashes))

    def require_applied(self, partition_key: str, version: str) -> None:
        """Refuse a version that still keeps a row which a review has removed."""
        if count := self.pending_removals(partition_key, version):
            raise GateError(
                "inputs_current",
                f"A review has removed rows since: this version still keeps rows that a review "
                f"has removed ({count:,}). Filter the data again.",
            )
