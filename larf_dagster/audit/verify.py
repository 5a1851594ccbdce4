"""Check a whole workspace: its ledger, its artifacts, and what it has published."""

import os
from pathlib import Path

from larf_dagster.audit.describe import manifest_of
from larf_dagster.audit.findings import Findings
from larf_dagster.audit.gc import freeing_mark
from larf_dagster.audit.history import History
from larf_dagster.audit.inventory import StoredFile, take_inventory
from larf_dagster.audit.manifest import Manifest
from larf_dagster.audit.verify_folder import verify_folder
from larf_dagster.audit.verify_ledger import verify_ledger
from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.basics.hashing import hash_path
from larf_dagster.gating.exceptions import not_set_aside
from larf_dagster.gating.release_log import ReleaseLog
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace


def verify_workspace(workspace: Workspace, public_key: Path | None, found: Findings) -> None:
    verify_ledger(workspace, found)
    try:
        inventory = take_inventory(workspace).values()
    except (ValueError, LookupError, TypeError):
        if not found.problems:
            raise
        found.notes.append("The artifacts were not checked: the ledger's records cannot be read.")
    else:
        for stored in inventory:
            _verify_artifact(stored, workspace, found)

    for dataset in workspace.datasets.all().values():
        for link in (workspace.outbox_link(dataset.key), workspace.release_link(dataset.key)):
            if os.path.lexists(link) and (manifest := verify_folder(link, public_key, found)):
                _verify_published(link, manifest, dataset, workspace, found)
        try:
            _verify_live(dataset, workspace, found)
        except GateError:
            found.problems.append(f"The history of {dataset.name}'s releases cannot be read.")


def verify_against_ledger(
    manifest: Manifest, where: str, workspace: Workspace, found: Findings
) -> bool:
    """Rebuild a manifest from the ledger event that it names, and tell whether the two match.

    A ledger that was truncated or rewritten is consistent in itself. Only an event hash that was
    kept elsewhere, as in a manifest, can reveal that.
    """
    with workspace.database.transaction() as db:
        query = "SELECT subject FROM events WHERE sequence = ? AND hash = ?"
        subjects = db.execute(query, [manifest.ledger.sequence, manifest.ledger.hash]).fetchall()
    if not subjects:
        found.problems.append(
            f"The ledger lacks event {manifest.ledger.sequence} as {where} has it."
        )
        return False
    try:
        history = History(workspace.datasets.named(manifest.dataset), workspace)
        top = next(made for made in history.records if (str(made.id),) in subjects)
        # Version 0.1.0 listed the last run's settings, and each step's differences from those.
        settings = top.settings if manifest.settings == top.settings else None
        expected = manifest_of(history, top, released=top.passed, settings=settings)
    except (InputError, ValueError, LookupError, StopIteration):
        found.problems.append(f"The ledger has no record that would give the manifest of {where}.")
        return False
    if manifest.export:  # its files are in no asset's record, so an event vouches for them
        written = [event.details.get("checksum") for event in workspace.ledger.events("written")]
        if manifest.checksum in written:
            expected = expected.model_copy(update={"export": manifest.export, "files": {}})
    # An older manifest lacks later fields, but these must not be dropped. `verdict` came with the
    # setting `repair`.
    required = ["exceptions", "candidate", "repair", "imported"]
    required += ["verdict"] * ("repair" in top.settings)
    fields = sorted({*manifest.model_fields_set, *required} - {"files", "checksum"})
    differing = [name for name in fields if getattr(manifest, name) != getattr(expected, name)]
    # A release adds its card to the adapter's own files.
    differing += ["files"] * (not expected.files.items() <= manifest.files.items())
    if differing:
        found.problems.append(
            f"The manifest of {where} differs from the ledger in {', '.join(differing)}."
        )
    return not differing


def _verify_published(
    link: Path, manifest: Manifest, dataset: Dataset, workspace: Workspace, found: Findings
) -> None:
    if (
        verify_against_ledger(manifest, str(link), workspace, found)
        and link.parent == workspace.outbox
    ):
        latest = [version.filtered.version for version in History(dataset, workspace).versions[-1:]]
        if manifest.dataset != dataset.name or [manifest.version] != latest:
            found.problems.append(f"{link} is not what {dataset.name} last published there.")


def _verify_live(dataset: Dataset, workspace: Workspace, found: Findings) -> None:
    """Compare the link to the live adapter with the history of releases."""
    log, link = ReleaseLog(workspace.ledger), workspace.release_link(dataset.key)
    live = log.live(dataset.key)
    if link.exists() and not (live and live.folder.sha256 == hash_path(link)):
        found.problems.append(f"{link} is not what {dataset.name} last published there.")
    elif live and not os.path.lexists(link):
        found.notes.append(
            f"Adapter {live.adapter[:12]} is on record as released, but {link} is missing: a run "
            "was killed, or the link was deleted. Train or gate it again, or run `larf withdraw`."
        )
    elif live:  # only an adapter that version 0.1.0 released can be live with such a failure
        for failure in not_set_aside(log.failures(live.evaluation.subject), live.evaluation.result):
            found.notes.append(f"The weights at {link} {failure.description}.")


def _verify_artifact(stored: StoredFile, workspace: Workspace, found: Findings) -> None:
    path = workspace.artifacts.path(stored.artifact)
    if not path.exists():
        if stored.removed_as:
            found.counts[f"{stored.removed_as} artifacts"] += 1
        elif freeing_mark(stored.artifact, workspace).exists():
            found.problems.append(f"{path} is freed, but not recorded ({stored}): run `larf gc`.")
        else:
            found.problems.append(f"{path} is missing ({stored}).")
    elif stored.removed_as == "erased":
        found.problems.append(f"{path} should have been erased ({stored}): forget the row again.")
    elif workspace.artifacts.is_intact(stored.artifact):
        found.counts["artifacts"] += 1
    else:
        found.problems.append(f"{path} is damaged ({stored}).")
