"""Find what the filter had decided on each row before a person reviewed it."""

from collections.abc import Sequence

from pydantic import BaseModel

from larf_dagster.audit.history import History
from larf_dagster.filtering.decisions import REVIEWED
from larf_dagster.store.reviews import Review

_UNREVIEWED = """
SELECT row_hash, version, status, reason, score FROM decisions
WHERE version IN (SELECT unnest($versions)) AND row_hash IN (SELECT unnest($rows))
    AND NOT list_contains($reviewed, split_part(coalesce(reason, ''), ':', 1))
ORDER BY "row" DESC
"""


class FilterDecision(BaseModel, frozen=True):
    number: int
    """The last version before the review in which the filter itself decided on the row."""
    status: str
    reason: str | None
    score: float | None


def decisions_before(reviews: Sequence[Review], history: History) -> dict[str, FilterDecision]:
    """Return them by hash. A review that followed its record to a new hash has none."""
    if not reviews:
        return {}
    values = {
        "versions": [version.filtered.version for version in history.versions],
        "rows": [review.row_hash for review in reviews],
        "reviewed": list(REVIEWED.values()),
    }
    with history.workspace.database.transaction() as db:
        lines = {line[:2]: line[2:] for line in db.execute(_UNREVIEWED, values).fetchall()}
    earlier = {time: history.versions_before(time) for time in {review.at for review in reviews}}
    return {
        review.row_hash: FilterDecision(
            number=version.number, status=line[0], reason=line[1], score=line[2]
        )
        for review in reviews
        for version in earlier[review.at]  # a later version replaces an earlier one
        if (line := lines.get((review.row_hash, version.filtered.version)))
    }
