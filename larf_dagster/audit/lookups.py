"""The look-ups that `larf audit` and the Python API share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from larf_dagster.audit import rows
from larf_dagster.audit.column_search import hashes_where
from larf_dagster.audit.diff import Diff, diff_versions
from larf_dagster.audit.dossier import Dossier
from larf_dagster.audit.findings import Findings
from larf_dagster.audit.history import History
from larf_dagster.audit.verify import verify_against_ledger, verify_workspace
from larf_dagster.audit.verify_folder import verify_folder
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.people import declared_approver
from larf_dagster.basics.progress import note
from larf_dagster.data.column_match import ColumnValue
from larf_dagster.settings.config import load_settings
from larf_dagster.store.workspace import Workspace


def existing_workspace(home: Path | None = None, approver: str | None = None) -> Workspace:
    """Open an existing workspace. Creating an empty one would make every check pass."""
    if not (workspace := Workspace(home, declared_approver(approver))).database.path.exists():
        raise InputError(f"There is no workspace at {workspace.home}: set LARF_HOME.")
    return workspace


def history_of(name: str, workspace: Workspace) -> History:
    return History(workspace.datasets.named(name), workspace)


def lineage_report(dossier: Dossier) -> dict[str, Any]:
    fields = dossier.model_dump(mode="json")
    return {
        **fields["manifest"],
        "exceptions": [{"adapter": a, **e.model_dump(mode="json")} for a, e in dossier.exceptions],
        "data_exceptions": [e.model_dump(mode="json") for e in dossier.data_exceptions],
        "adapters": [a | {"status": dossier.statuses[a["version"]]} for a in fields["adapters"]],
        "not_run": dossier.not_run,
        **{key: fields[key] for key in ("live", "releases", "deletions")},
    }


def list_versions(name: str | None, workspace: Workspace) -> list[dict[str, Any]]:
    """List the versions that passed, of one dataset or of all."""
    versions = []
    for dataset in sorted(workspace.datasets.all()) if name is None else [name]:
        history = history_of(dataset, workspace)
        for version in sorted(history.versions, key=lambda version: version.number):
            filtered = version.filtered
            adapters = [adapter.version for adapter in history.adapters(filtered.version)]
            versions.append(
                {
                    "dataset": dataset,
                    "number": version.number,
                    "version": filtered.version,
                    "latest": version is history.versions[-1],
                    "recorded_at": f"{history.first_pass(version).recorded_at:%Y-%m-%dT%H:%M:%SZ}",
                    **filtered.model_dump(include={"rows", "kept", "removed", "invalid"}),
                    "adapters": adapters,
                    "live": history.live if history.live in adapters else None,
                    "erased": len(workspace.ledger.barred_rows_in(filtered.version)),
                }
            )
    return versions


def compare(name: str, old: str | None, new: str | None, workspace: Workspace) -> Diff:
    """Compare two versions: by default the latest, and the one before it."""
    history = history_of(name, workspace)
    after = history.find(new)
    if old is None and not (place := history.versions.index(after)):
        raise InputError(f"{name!r} has no version before {after.number}.")
    before = history.versions[place - 1] if old is None else history.find(old)
    return diff_versions(history, before, after, workspace)


def choose_rows(
    hashes: Sequence[str],
    file: Path | None,
    dataset: str | None,
    positions: Sequence[int],
    version: str | None,
    where: Sequence[ColumnValue],
    workspace: Workspace,
    *,
    to_erase: bool = False,
) -> tuple[list[str], int | None]:
    """Return the hashes of the named rows and, with `where`, the number of rows that it matched."""
    if (positions and not dataset) or (version and not positions):
        raise InputError("Give --position with --dataset, and --version only with both.")
    chosen = [rows.hash_from_prefix(text, workspace) for text in hashes]
    flags = {}
    if dataset:
        history = history_of(dataset, workspace)
        flags = history.dataset.flags
        for position in positions:
            if version is None and (doubt := rows.why_ambiguous(history, position, workspace)):
                if to_erase:
                    raise InputError(f"{doubt}: give its hash, or the --version that you mean.")
                note(f"Warning: {doubt}.")
            chosen.append(rows.hash_at(history, version, position, workspace))
    if file:
        chosen += rows.hashes_in(file, load_settings({}, dataset or "", flags), workspace)
    matched = None
    if where:
        known = workspace.datasets.all()
        searched = [known[dataset]] if dataset else list(known.values())
        found, matched = hashes_where(where, searched, workspace)
        chosen += found
    if not chosen:
        raise InputError(
            "Name a row: by its hash, with --file or --where, or with --dataset and --position."
        )
    return chosen, matched


def verify(
    folder: Path | None,
    public_key: Path | None,
    against_ledger: bool,
    rescore: int,
    trust_remote_code: bool,
    home: Path | None = None,
) -> Findings:
    """Verify a folder with a manifest, or a workspace: by default the one at `home`."""
    found, workspace = Findings(), None
    if folder is None or Workspace(folder).database.path.exists():
        verify_workspace(workspace := existing_workspace(folder or home), public_key, found)
    elif not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    elif (manifest := verify_folder(folder, public_key, found)) and against_ledger:
        verify_workspace(workspace := existing_workspace(home), None, found)
        verify_against_ledger(manifest, str(folder), workspace, found)
    if rescore and not found.problems:
        if workspace is None:
            raise InputError("--rescore needs the workspace: add --against-ledger.")
        _rescore_latest(rescore, trust_remote_code, workspace, found)
    return found


def _rescore_latest(count: int, trust: bool, workspace: Workspace, found: Findings) -> None:
    from larf_dagster.audit.rescore import rescore

    for dataset in workspace.datasets.all().values():
        if (history := History(dataset, workspace)).versions:
            rescore(history, history.find(None), count, trust, workspace, found)
