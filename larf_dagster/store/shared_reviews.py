"""Compare the ledger with a team's reviews file, and record what the file has that it lacks."""

from datetime import datetime

from duckdb import DuckDBPyConnection

from larf_dagster.basics.errors import GateError
from larf_dagster.basics.hashing import hash_file
from larf_dagster.store import chain
from larf_dagster.store.ledger import Ledger
from larf_dagster.store.reviews import latest_reviews, time_of
from larf_dagster.store.reviews_file import FORGET, Bars, Line, ReviewsFile, newer

# A reason can name a person or quote a row, so it stays in the ledger where it was given.
REASON = "decided in another workspace"


def lines_to_add(file: ReviewsFile, ledger: Ledger) -> set[Line]:
    """Return the lines for the ledger's reviews and bars that the file lacks."""
    with ledger.database.transaction() as db:
        return set(file.lacking(_reviews(db), _bars(db)))


def record_arrivals(file: ReviewsFile, ledger: Ledger) -> list[Line]:
    """Record the file's new reviews and bars as coming from it, and return their lines."""
    name = file.path.name
    origin = {"by": name, "reason": REASON, "file": name, "file_sha256": hash_file(file.path)}
    with ledger.database.transaction() as db:
        arrivals, bars = _arrivals(file, db), file.bars
        acts: dict[tuple[datetime, str, str], set[str]] = {}
        for line in arrivals:
            acts.setdefault((line.at, line.word, line.dataset), set()).add(line.hash)
        for (at, word, dataset), rows in sorted(acts.items()):
            details = origin | {"at": at.isoformat()}
            if word == FORGET:  # the whole request is recorded, so that it gives the same seal
                chain.append(db, "barred", "", {"rows": sorted(bars[at]), **details})
            else:
                details["decision"] = word
                chain.append(db, "reviewed", dataset, {"rows": sorted(rows), **details})
    return arrivals


def require_file_applied(file: ReviewsFile, dataset: str, version: str, ledger: Ledger) -> None:
    """Refuse a version that holds a row which the file has barred or removed since the last run."""
    with ledger.database.transaction() as db:
        arrivals = _arrivals(file, db)
        query = "FROM decisions WHERE version = ? AND list_contains(?, row_hash) LIMIT 1"
        barred = ["", *(line.hash for line in arrivals if line.word == FORGET)]
        holds_barred = db.execute(query, [version, barred]).fetchone()
    removed = [line.hash for line in arrivals if (line.word, line.dataset) == ("remove", dataset)]
    if holds_barred or ledger.kept_among(version, removed):
        raise GateError(
            "inputs_current",
            f"{file.path} has since {'barred' if holds_barred else 'removed'} a row of this "
            "version: run the dataset again.",
        )


def _arrivals(file: ReviewsFile, db: DuckDBPyConnection) -> list[Line]:
    barred = {row for rows in _bars(db).values() for row in rows}
    bars = (line for line in file.lines if line.word == FORGET and line.hash not in barred)
    return [*newer(file.reviews, _reviews(db)), *bars]


def _reviews(db: DuckDBPyConnection) -> list[Line]:
    return [
        Line(review.row_hash, review.decision, review.at, dataset)
        for (dataset, _), review in latest_reviews(db).items()
    ]


def _bars(db: DuckDBPyConnection) -> Bars:
    bars: dict[datetime, set[str]] = {}
    for event in chain.read(db, "barred"):
        bars.setdefault(time_of(event), set()).update(event.details["rows"])
    return bars
