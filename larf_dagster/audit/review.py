"""Record a person's decisions on rows of a dataset."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pyarrow.parquet as pq

from larf_dagster.audit.history import History
from larf_dagster.audit.review_file import read_marks
from larf_dagster.audit.rows import hash_at, hash_from_prefix, why_ambiguous
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import note
from larf_dagster.data.rows import Row
from larf_dagster.filtering.results import Samples, Source
from larf_dagster.publishing.outbox import unpublish_outbox
from larf_dagster.store.reviews import Decision, Mark
from larf_dagster.store.workspace import Workspace

_SHORTEST_HASH = 8
_OPENING = 60


def review_rows(
    history: History,
    rows: Sequence[str],
    seen_in: str | None,
    decision: Decision,
    reason: str,
    workspace: Workspace,
) -> dict[str, Decision]:
    """Record a decision on the rows, and return it by their hashes.

    A row is named by its hash, or by its position in the version `seen_in`, by default the latest.
    If one is wrong, nothing is recorded.
    """
    if not reason.strip():
        raise InputError("Give a --reason, which the audit will show.")
    hashes = {text: _hash_of(text, history, seen_in, decision, workspace) for text in rows}
    latest = _LatestVersion(history, hashes.values())
    for text, row_hash in hashes.items():
        latest.require_possible(text, row_hash, decision)
    decisions = dict.fromkeys(hashes.values(), decision)
    latest.unpublish_if_it_keeps_removed(decisions)
    workspace.reviews.record(history.dataset.key, list(decisions), decision, reason.strip())
    return decisions


def review_from_file(history: History, path: Path, workspace: Workspace) -> dict[str, Decision]:
    """Record a file's decisions, and return them by hash. If one is wrong, record nothing.

    A decision that is already in force for the same reason is not recorded again, so that giving
    a file twice makes one version.
    """
    full: list[tuple[str, Mark]] = []
    for where, mark in read_marks(path):
        with _naming(path, where):
            full.append((where, mark._replace(row_hash=hash_from_prefix(mark.row_hash, workspace))))
    latest = _LatestVersion(history, [mark.row_hash for _, mark in full])
    first: dict[str, tuple[str, Decision]] = {}
    reasons: dict[str, dict[str, None]] = {}
    for where, (row_hash, decision, reason) in full:
        with _naming(path, where):
            latest.require_possible(row_hash[:12], row_hash, decision)
            earlier, other = first.setdefault(row_hash, (where, decision))
            if other != decision:
                raise InputError(f"It says {decision}, but {earlier} says {other} of the same row.")
        reasons.setdefault(row_hash, {})[reason] = None

    decisions = {row_hash: decision for row_hash, (_, decision) in first.items()}
    marks = [Mark(row, decision, "; ".join(reasons[row])) for row, decision in decisions.items()]
    key = history.dataset.key
    in_force = {Mark(r.row_hash, r.decision, r.reason) for r in workspace.reviews.latest(key)}
    latest.unpublish_if_it_keeps_removed(decisions)
    workspace.reviews.record_marks(key, [mark for mark in marks if mark not in in_force])
    return decisions


@contextmanager
def _naming(path: Path, where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, {where}: {error} Nothing was recorded.") from error


class _LatestVersion:
    """What a dataset's latest version holds on the rows that are about to be reviewed."""

    def __init__(self, history: History, row_hashes: Collection[str]) -> None:
        self._dataset, self._workspace = history.dataset, history.workspace
        filtered = history.find(None).filtered
        self._version = filtered.version
        with self._workspace.database.transaction() as db:
            query = (
                "SELECT row_hash, bool_and(status = 'invalid') FROM decisions "
                "WHERE version = ? AND row_hash IN (SELECT unnest(?)) GROUP BY row_hash"
            )
            self._is_invalid = dict(db.execute(query, [self._version, [*row_hashes]]).fetchall())
        # The version's own reviews include those that followed their record to a new hash.
        reviews = (*filtered.reviews, *self._workspace.reviews.latest(self._dataset.key))
        self._decided = {review.row_hash: review.decision for review in reviews}

    def require_possible(self, named: str, row_hash: str, decision: Decision) -> None:
        dataset = self._dataset.name
        if decision == "undo":
            if self._decided.get(row_hash, "undo") == "undo":
                raise InputError(f"Row {named} of {dataset!r} has no review to undo.")
        elif row_hash not in self._is_invalid:
            raise InputError(f"The latest version of {dataset!r} has no row {named}.")
        elif decision == "keep" and self._is_invalid[row_hash]:
            raise InputError(f"Row {named} is invalid, so nothing has scored it: mend it instead.")

    def unpublish_if_it_keeps_removed(self, decisions: Mapping[str, Decision]) -> None:
        """Call this before recording, so that the outbox never offers a row that was removed."""
        removed = [row_hash for row_hash, decision in decisions.items() if decision == "remove"]
        if removed and self._workspace.reviews.count_kept(self._version, removed):
            unpublish_outbox(self._dataset.key, self._workspace)


def describe_rows(
    history: History, decisions: Mapping[str, Decision], with_text: bool, workspace: Workspace
) -> Iterator[str]:
    """Describe each row as the latest version has it, so that a reviewer sees what they named."""
    version, artifacts = history.find(None), workspace.artifacts
    wanted = [("row_hash", "in", list(decisions))]
    table = pq.read_table(artifacts.path(version.filtered.scores_file), filters=wanted)
    lineage = history.lineage(history.first_pass(version))
    source = lineage.result(Source)
    openings = {}
    if with_text and len(table) and artifacts.path(source.file).exists():
        reading = lineage.result(Samples).reading
        rows = islice(source.read(reading, artifacts), max(table["row"].to_pylist()) + 1)
        openings = {row.hash: _opening(row) for row in rows if row.hash in decisions}
    for line in table.to_pylist():
        where = f"row {line['row']} of version {version.number} ({line['row_hash'][:12]})"
        decision, opening = decisions[line["row_hash"]], openings.get(line["row_hash"], "")
        yield f"{decision.capitalize()}: {where}, which was {line['status']}{opening}"


def _opening(row: Row) -> str:
    messages = row.interpretation.conversation.messages if row.interpretation else ()
    prompt = next((message.content for message in messages if message.role == "user"), "")
    words = " ".join(prompt.split())
    return f": {words[:_OPENING]}{'…' * (len(words) > _OPENING)}" if words else ""


def _hash_of(
    text: str, history: History, seen_in: str | None, decision: Decision, workspace: Workspace
) -> str:
    if not (text.isascii() and text.isdigit() and len(text) < _SHORTEST_HASH):
        return hash_from_prefix(text, workspace)
    if seen_in is None and (doubt := why_ambiguous(history, int(text), workspace)):
        advice = "name it by the hash that the report shows, or give that report's --version"
        if decision == "keep":  # the wrong one would be trained on, and nobody has read it
            raise InputError(f"{doubt}: {advice}.")
        note(f"Warning: {doubt}. If you meant that one, undo this, and {advice}.")
    return hash_at(history, seen_in, int(text), workspace)
