"""Check a whole workspace: its ledger, its artifacts, and what it has published."""

from pathlib import Path

from larf_dagster.audit.findings import Findings
from larf_dagster.audit.inventory import Holding, take_inventory
from larf_dagster.audit.verify_folder import verify_folder
from larf_dagster.audit.verify_ledger import verify_anchor, verify_ledger
from larf_dagster.store.workspace import Workspace


def verify_workspace(workspace: Workspace, public_key: Path | None, found: Findings) -> None:
    verify_ledger(workspace, found)
    try:
        holdings = take_inventory(workspace).values()
    except (ValueError, LookupError, TypeError):
        if not found.problems:
            raise
        found.notes.append("The artifacts were not checked: the ledger's records cannot be read.")
    else:
        for holding in holdings:
            _verify_artifact(holding, workspace, found)

    for link in sorted([*workspace.outbox.glob("[!.]*"), *workspace.released.glob("[!.]*")]):
        if link.is_symlink() and (manifest := verify_folder(link, public_key, found)):
            verify_anchor(manifest, str(link), workspace, found)


def _verify_artifact(holding: Holding, workspace: Workspace, found: Findings) -> None:
    path = workspace.artifacts.path(holding.artifact)
    if not path.exists():
        if holding.removed_as:
            found.counts[f"{holding.removed_as} artifacts"] += 1
        else:
            found.problems.append(f"{path} is missing ({holding}).")
    elif holding.removed_as == "erased":
        found.problems.append(f"{path} should have been erased ({holding}): forget the row again.")
    elif workspace.artifacts.is_intact(holding.artifact):
        found.counts["artifacts"] += 1
    else:
        found.problems.append(f"{path} is damaged ({holding}).")
