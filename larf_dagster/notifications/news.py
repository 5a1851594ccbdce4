"""Find the failed gates, drift, releases and withdrawals that the ledger has gained.

They are read from the record, so it does not matter which command, run or process caused them.
"""

from collections.abc import Iterator

from larf_dagster.audit.sharing import with_withdrawn_rows
from larf_dagster.basics.hashing import hash_value
from larf_dagster.filtering.results import Changes
from larf_dagster.gating.release_log import ReleaseLog
from larf_dagster.gating.results import EVALUATIONS, RELEASES
from larf_dagster.notifications import wording
from larf_dagster.notifications.backlog import Backlog
from larf_dagster.notifications.message import Message
from larf_dagster.store.records import Recorded
from larf_dagster.store.workspace import Workspace


def add_news(backlog: Backlog, workspace: Workspace) -> None:
    ledger, after = workspace.ledger, backlog.sequence
    last = ledger.last_sequence()
    if after is not None and after < last:
        names = {dataset.key: dataset.name for dataset in workspace.datasets.all().values()}
        records = ledger.recorded_between(after, last)
        messages = [
            *(m for made in records for m in _of_checks(made, names, backlog.standing)),
            *_of_releases(range(after + 1, last + 1), records, names, workspace),
            *_of_the_reviews_file(range(after + 1, last + 1), workspace),
        ]
        for message in sorted(messages, key=lambda message: message.at):
            backlog.add(message)
    backlog.sequence = last


def _of_checks(made: Recorded, names: dict[str, str], standing: dict[str, str]) -> list[Message]:
    """Describe a failure or drift, unless the run before found the same in the same result."""
    place, dataset = f"{made.partition_key}/{made.asset}", names.get(made.partition_key)
    failed = [verdict for verdict in made.verdicts if verdict.blocks]
    drifted = [v for v in made.verdicts if v.outcome == "warned" and made.is_a(Changes)]
    before = standing.pop(place, None)
    if not (failed or drifted):
        return []
    standing[place] = hash_value([made.recipe, [verdict.check for verdict in failed]])
    if standing[place] == before:
        return []
    describe = wording.gate_failed if failed else wording.drift
    return [describe(dataset, made, failed or drifted)]


def _of_releases(
    sequences: range, records: list[Recorded], names: dict[str, str], workspace: Workspace
) -> Iterator[Message]:
    ledger = workspace.ledger
    gated = (made for made in records if made.is_a(*EVALUATIONS, *RELEASES))
    runs = {ledger.link_to(made).sequence: made.run_id for made in gated}
    if runs or any(e.sequence in sequences for e in ledger.events("rolled_back", "withdrawn")):
        log = ReleaseLog(ledger)
        for key, name in names.items():
            for change in log.events(key):
                if change.sequence in sequences and change.event not in ("passed", "failed"):
                    yield wording.release_changed(name, change, runs.get(change.sequence))


def _of_the_reviews_file(sequences: range, workspace: Workspace) -> list[Message]:
    events = workspace.ledger.events("barred", "reviewed")
    if not any(event.sequence in sequences and "file" in event.details for event in events):
        return []
    return [wording.withdrawn_by_file(d.name) for d in with_withdrawn_rows(workspace)]
