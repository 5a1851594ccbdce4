"""All that the audit says about one version: its manifests, and what has happened since."""

from datetime import datetime
from operator import not_
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field

from larf_dagster.audit.before_review import FilterDecision, decisions_before
from larf_dagster.audit.describe import adapter_manifest, version_manifest
from larf_dagster.audit.history import History
from larf_dagster.audit.manifest import Manifest
from larf_dagster.basics.people import describe_actor
from larf_dagster.checks.policy import distinct
from larf_dagster.filtering.versions import Version
from larf_dagster.gating.candidate import Kind
from larf_dagster.gating.release_log import ReleaseEvent
from larf_dagster.settings.approvals import GateException
from larf_dagster.store.records import Recorded

Status = Literal[
    "live", "replaced", "withdrawn", "link missing", "failed", "not released", "not evaluated"
]
STATUS_IN_WORDS: dict[Status, str] = {
    "live": "released",
    "replaced": "live earlier, and replaced since",
    "withdrawn": "live earlier, and withdrawn since",
    "link missing": "on record as released, but its link is missing",
    "failed": "stopped by the safety gate",
    "not released": "passed the safety gate, but never released",
    "not evaluated": "not evaluated, and not released",
}


class Deletion(BaseModel, frozen=True):
    """A request to erase a row that a version held."""

    row_hash: str
    status: str
    """What the version had done with the row: kept, removed or invalid."""
    trained: list[str]
    """The version's adapters that were trained on the row. Their weights are unchanged."""
    by: str
    at: AwareDatetime
    reason: str
    finished: bool
    """False while stored copies of the row may remain."""
    approver: str | None = Field(default=None, exclude_if=not_)

    @property
    def who(self) -> str:
        return describe_actor(self.by, self.approver)

    def __str__(self) -> str:
        done = "erased" if self.finished else "barred, but not yet erased,"
        when = f"{self.at:%Y-%m-%d %H:%M} UTC"
        return (
            f"row {self.row_hash[:12]} ({self.status}) {done} by {self.who}, {when}: {self.reason}"
        )


class Dossier(BaseModel, frozen=True):
    """One version of a dataset, and every adapter that was trained on it, the oldest first."""

    manifest: Manifest
    adapters: list[Manifest]
    statuses: dict[str, Status] = {}
    """What has become of each of those adapters, by its version."""
    live: str | None = None
    """The version of the dataset's live adapter, which may be trained on other data, or None."""
    releases: list[ReleaseEvent] = []
    """The whole dataset's releases, failures and withdrawals, in order."""
    deletions: list[Deletion] = []
    before_review: dict[str, FilterDecision] = {}
    """What the filter had decided on each of the version's reviewed rows, by the row's hash."""
    data_exceptions: tuple[GateException, ...] = Field(default=(), exclude_if=not_)
    """The exceptions to the policy under which any run has made this version."""

    @property
    def manifests(self) -> list[Manifest]:
        return [self.manifest, *self.adapters]

    @property
    def exceptions(self) -> list[tuple[str, GateException]]:
        """The exceptions for the live adapter and for this version's adapters.

        Each is paired with its adapter's version. The live adapter's come first.
        """
        found = dict.fromkeys(
            (event.adapter, exception)
            for event in self.releases
            if event.adapter == self.live or event.adapter in self.statuses
            for exception in event.exceptions
        )
        return sorted(found, key=lambda pair: pair[0] != self.live)

    def kind_of(self, version: str) -> Kind:
        """Say whether an adapter of this version, or one in the releases, is really one."""
        known = {event.adapter: event.kind for event in self.releases}
        return (known | {manifest.version: manifest.kind for manifest in self.adapters})[version]

    @property
    def last_recorded(self) -> datetime:
        steps = (step.recorded_at for manifest in self.manifests for step in manifest.steps)
        return max(*steps, *(e.at for e in self.releases), *(d.at for d in self.deletions))

    @property
    def not_run(self) -> list[str]:
        """The checks that had nothing to measure, in any of the manifests."""
        verdicts = (verdict for manifest in self.manifests for verdict in manifest.checks)
        return sorted({verdict.check for verdict in verdicts if verdict.outcome == "not run"})


def dossier_of(history: History, version: Version) -> Dossier:
    adapters = history.adapters(version.filtered.version)
    return Dossier(
        manifest=version_manifest(history, version),
        adapters=[adapter_manifest(history, adapter) for adapter in adapters],
        statuses={adapter.version: status_of(history, adapter) for adapter in adapters},
        live=history.live,
        releases=history.release_log.events(history.dataset.key),
        deletions=_deletions(history, version.filtered.version),
        before_review=decisions_before(version.filtered.reviews, history),
        data_exceptions=distinct(
            e for made in history.passes(version) for e in made.environment.exceptions
        ),
    )


def status_of(history: History, adapter: Recorded) -> Status:
    """Say what has become of an adapter."""
    log, key = history.release_log, history.dataset.key
    events = [event.event for event in log.events(key) if event.adapter == adapter.version]
    moves = [event for event in events if event not in ("failed", "passed")]
    if adapter.version == history.live:
        return "live"
    if (on_record := log.live(key)) and on_record.adapter == adapter.version:
        return "link missing"
    if moves[-1:] == ["withdrawn"]:
        return "withdrawn"
    if (evaluation := history.evaluation_of(adapter)) is None:
        return "not evaluated"
    if not evaluation.passed:
        return "failed"
    return "replaced" if moves else "not released"


def _deletions(history: History, version: str) -> list[Deletion]:
    """List the rows of a version that were erased on request after it was made."""
    if not (statuses := history.workspace.ledger.barred_rows_in(version)):
        return []
    uses = {
        made.version: history.uses_of(made, list(statuses)) for made in history.adapters(version)
    }
    unfinished, requests = (
        history.workspace.ledger.unerased_rows(),
        history.workspace.ledger.events("barred"),
    )
    first_request = {row: event for event in requests[::-1] for row in event.details["rows"]}
    return [
        Deletion(
            row_hash=row,
            status=status,
            trained=[adapter for adapter, used in uses.items() if used.get(row) == "trained"],
            by=first_request[row].details["by"],
            approver=first_request[row].details.get("approver"),
            at=first_request[row].at,
            reason=first_request[row].details["reason"],
            finished=row not in unfinished,
        )
        for row, status in sorted(statuses.items())
    ]
