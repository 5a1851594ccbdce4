"""Let a person withdraw the live adapter, or go back to an earlier one, on the record."""

from datetime import UTC, datetime
from typing import Any

from larf_dagster.audit.history import History
from larf_dagster.audit.live_release import require_releasable, shortfalls
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.files import point_link
from larf_dagster.gating.exceptions import not_set_aside
from larf_dagster.gating.release_log import Published
from larf_dagster.settings.approvals import GateException, require_signature
from larf_dagster.settings.config import Config
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace


def withdraw(dataset: Dataset, reason: str, workspace: Workspace) -> None:
    """Withdraw the live adapter. Releasing its weights here again takes a person's decision."""
    details = _signed(reason, workspace)
    with workspace.dataset_lock(dataset.key).held("a run of this dataset"):
        history = History(dataset, workspace)
        if not (history.live or history.release_log.live(dataset.key)):
            raise InputError(f"{dataset.name!r} has no live adapter to withdraw.")
        workspace.release_link(dataset.key).unlink(missing_ok=True)
        workspace.ledger.record_event("withdrawn", dataset.key, details)


def roll_back(dataset: Dataset, wanted: str | None, reason: str, workspace: Workspace) -> None:
    """Make an adapter that was released earlier the live one again, if it could be released now."""
    details = _signed(reason, workspace)
    with workspace.dataset_lock(dataset.key).held("a run of this dataset"):
        history = History(dataset, workspace)
        target = _named(history, wanted) if wanted else _previous(history)
        require_releasable(target, history)
        exceptions = [
            GateException(what=what, at=datetime.now(UTC), **details).model_dump(mode="json")
            for what in shortfalls(target, history)
        ]
        if exceptions and Config.read().policy.exists:
            require_signature(exceptions[0]["what"].rstrip("."), reason, workspace.approver)
        recorded = {**details, "folder": target.folder.sha256, "exceptions": exceptions}
        workspace.ledger.record_event("rolled_back", dataset.key, recorded)
        point_link(workspace.release_link(dataset.key), workspace.artifacts.path(target.folder))


def _signed(reason: str, workspace: Workspace) -> dict[str, Any]:
    if not reason.strip():
        raise InputError("Give a --reason, which the audit will show.")
    return {**workspace.actor, "reason": reason.strip()}


def _named(history: History, wanted: str) -> Published:
    adapter = history.find_adapter(wanted)
    releases = history.release_log.published(history.dataset.key)
    for release in reversed(releases):
        if adapter and release.adapter == adapter.version:
            return release
    known = ", ".join(dict.fromkeys(release.adapter[:12] for release in releases)) or "none"
    raise InputError(
        f"{wanted!r} is not an adapter that {history.dataset.name!r} has released. It has: {known}."
    )


def _previous(history: History) -> Published:
    """Find the last adapter to be live before this one, unless it failed or was withdrawn."""
    log, key = history.release_log, history.dataset.key
    latest = {release.adapter: release for release in log.published(key)}
    was_live = (e.adapter for e in log.events(key)[::-1] if e.event in ("released", "rolled back"))
    for release in map(latest.__getitem__, was_live):
        objections = log.objections(release.evaluation.subject, key)
        if release.adapter != history.live and not not_set_aside(
            objections, release.evaluation.result
        ):
            return release
    raise InputError(
        f"{history.dataset.name!r} has no earlier adapter to go back to, other than those that "
        "failed or were withdrawn: see `larf audit show`."
    )
