"""Record a person's decision on rows of a dataset."""

from collections.abc import Sequence

from larf_dagster.audit.history import History
from larf_dagster.audit.rows import hash_at, hash_from_prefix
from larf_dagster.errors import InputError
from larf_dagster.store.reviews import Decision
from larf_dagster.store.workspace import Workspace

_SHORTEST_HASH = 8


def review_rows(
    history: History, rows: Sequence[str], decision: Decision, reason: str, workspace: Workspace
) -> None:
    """All of them or, after a mistake in one, none."""
    if not reason.strip():
        raise InputError("Give a --reason, which the audit will show.")
    dataset, version = history.dataset, history.find(None).filtered.version
    hashes = {
        text: hash_at(history, None, int(text), workspace)
        if text.isascii() and text.isdigit() and len(text) < _SHORTEST_HASH
        else hash_from_prefix(text, workspace)
        for text in rows
    }
    with workspace.database.transaction() as db:
        query = (
            "SELECT row_hash, bool_and(status = 'invalid') FROM decisions "
            "WHERE version = ? AND list_contains(?, row_hash) GROUP BY row_hash"
        )
        is_invalid = dict(db.execute(query, [version, list(hashes.values())]).fetchall())
    reviewed = {review.row_hash for review in workspace.reviews.standing(dataset.key)}
    for text, row_hash in hashes.items():
        if decision == "undo":
            if row_hash not in reviewed:
                raise InputError(f"Row {text} of {dataset.name!r} has no review to undo.")
        elif row_hash not in is_invalid:
            raise InputError(f"The latest version of {dataset.name!r} has no row {text}.")
        elif decision == "keep" and is_invalid[row_hash]:
            raise InputError(f"Row {text} is invalid, so nothing has scored it: mend it instead.")
    workspace.reviews.record(dataset.key, list(hashes.values()), decision, reason.strip())
