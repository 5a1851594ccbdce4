"""What the audit commands and `larf gc` do. Each returns whether it passed."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from larf_dagster.audit import lookups, rollback, rows, sharing
from larf_dagster.audit.dossier import dossier_of
from larf_dagster.audit.findings import Findings
from larf_dagster.audit.forget import forget_rows
from larf_dagster.audit.gc import collect_garbage
from larf_dagster.audit.history import History
from larf_dagster.audit.lookups import existing_workspace, history_of
from larf_dagster.audit.row_text import read_texts
from larf_dagster.audit.signing import private_key
from larf_dagster.audit.verify_folder import verify_folder
from larf_dagster.basics.errors import GateError, InputError
from larf_dagster.basics.files import write_whole
from larf_dagster.basics.hashing import hash_bytes, hash_file
from larf_dagster.basics.progress import note
from larf_dagster.basics.terminal import print_document, print_json, print_lines
from larf_dagster.cli.audit import text
from larf_dagster.data.column_match import ColumnValue
from larf_dagster.notifications.triggers import notify_of_erasure, notifying
from larf_dagster.publishing.out_folder import MANIFEST, SIGNATURE
from larf_dagster.settings.config import Config
from larf_dagster.store.workspace import Workspace

RowChoice = tuple[Sequence[str], Path | None, str | None, Sequence[int], str | None, Sequence[str]]
"""Hashes, a file of records, a dataset, positions in it, its version, and each COLUMN=VALUE."""


def show(name: str, version: str | None, as_json: bool) -> bool:
    history = history_of(name, existing_workspace())
    dossier = dossier_of(history, history.find(version))
    return _print(lookups.lineage_report(dossier), text.tree(dossier), as_json)


def roll_back(
    name: str, adapter: str | None, reason: str, approver: str | None, as_json: bool
) -> bool:
    workspace = existing_workspace(approver=approver)
    sharing.take_in(Config.read(), existing_workspace())
    with notifying(workspace):
        rollback.roll_back(workspace.datasets.named(name), adapter, reason, workspace)
    return _print_releases(history_of(name, workspace), as_json)


def withdraw(name: str, reason: str, approver: str | None, as_json: bool) -> bool:
    workspace = existing_workspace(approver=approver)
    with notifying(workspace):
        rollback.withdraw(workspace.datasets.named(name), reason, workspace)
    return _print_releases(history_of(name, workspace), as_json)


def _print_releases(history: History, as_json: bool) -> bool:
    events = history.release_log.events(history.dataset.key)
    report = {"live": history.live, "releases": [e.model_dump(mode="json") for e in events]}
    return _print(report, text.releases(history.live, events), as_json)


def list_versions(name: str | None, as_json: bool) -> bool:
    versions = lookups.list_versions(name, existing_workspace())
    return _print({"versions": versions}, text.versions(versions), as_json)


def diff(name: str, old: str | None, new: str | None, as_json: bool) -> bool:
    difference = lookups.compare(name, old, new, existing_workspace())
    return _print(difference.model_dump(mode="json"), text.diff(difference), as_json)


def row(choice: RowChoice, with_text: bool, as_json: bool) -> bool:
    workspace = existing_workspace()
    row_hashes, matched = lookups.choose_rows(*choice[:-1], _conditions(choice), workspace)
    report = rows.trace_rows(row_hashes, workspace)
    fields = report.model_dump(mode="json") | {"matched": matched}
    lines = [*text.matches(matched), *text.rows(report)]
    if with_text:
        fields["texts"] = texts = read_texts(report, workspace)
        lines += text.row_texts(report, texts)
    return _print(fields, lines, as_json)


def forget(
    choice: RowChoice, reason: str, dry_run: bool, approver: str | None, as_json: bool
) -> bool:
    workspace, where = existing_workspace(approver=approver), _conditions(choice)
    if any(condition.is_quoted_in(reason) for condition in where):
        raise InputError("The reason is recorded for good: leave the value of --where out of it.")
    row_hashes, matched = lookups.choose_rows(*choice[:-1], where, workspace, to_erase=True)
    if not reason.strip():
        raise InputError("Give a --reason, such as the request's reference.")
    with nullcontext() if dry_run else sharing.shared(Config.read(), workspace):
        erasure = forget_rows(row_hashes, reason, dry_run, workspace)
    if not dry_run:
        notify_of_erasure(erasure, workspace)
    for row_hash in erasure.unseen:
        note(f"Warning: no version has held {row_hash}. Is it the row that you mean?")
    report = erasure.model_dump(mode="json") | {"dry_run": dry_run, "matched": matched}
    return _print(report, [*text.matches(matched), *text.erasure(erasure, dry_run)], as_json)


def _conditions(choice: RowChoice) -> list[ColumnValue]:
    return list(map(ColumnValue.parse, choice[-1]))


def gc(keep: int, dry_run: bool, approver: str | None, as_json: bool) -> bool:
    from larf_dagster.runner.old_runs import prune_runs  # this imports Dagster

    workspace = existing_workspace(approver=approver)
    freed = collect_garbage(keep, dry_run, workspace)  # first, as it works on a full disk
    pruned = prune_runs(keep, dry_run, workspace)
    report = freed.model_dump(mode="json") | {"dagster": pruned.model_dump(), "dry_run": dry_run}
    return _print(report, text.freed(freed, pruned, dry_run), as_json)


def verify(
    folder: Path | None,
    public_key: Path | None,
    against_ledger: bool,
    rescore: int,
    trust_remote_code: bool,
    as_json: bool,
) -> bool:
    found = lookups.verify(folder, public_key, against_ledger, rescore, trust_remote_code)
    report = {"failed_checks": ["verify"] * bool(found.problems), **vars(found)}
    return _print(report, text.findings(found), as_json, passed=not found.problems)


def sign(folder: Path, key: Path) -> bool:
    if folder.resolve().is_relative_to(Workspace().artifacts.folder.resolve()):
        raise InputError(f"{folder} must not change: sign a copy, or set signing_key.")
    signer, found = private_key(key), Findings()
    verify_folder(folder, None, found)
    if found.problems:
        raise GateError("verify", " ".join(found.problems))
    write_whole(folder / SIGNATURE, signer.sign((folder / MANIFEST).read_bytes()))
    print_lines([str(folder / SIGNATURE)])
    return True


def copy(file: Path) -> bool:
    existing_workspace().database.copy_to(file)
    return True


def export(
    name: str, version: str | None, format: str, out: Path | None, approver: str | None
) -> bool:
    from larf_dagster.audit.exports import EXPORTS

    history = history_of(name, workspace := existing_workspace(approver=approver))
    content, ledger = EXPORTS[format](dossier_of(history, history.find(version))), workspace.ledger
    if out is None:
        print_document(content)
    elif os.path.lexists(out) and not (
        out.is_file() and ledger.has_event("exported", hash_file(out))
    ):
        raise InputError(
            f"{out} is not an export, or has been edited: give another file with --out."
        )
    else:
        details = {"dataset": name, "format": format, **workspace.actor}
        ledger.record_event("exported", hash_bytes(content.encode()), details)
        write_whole(out, content.encode())
    return True


def _print(
    report: dict[str, Any], lines: Iterable[str], as_json: bool, passed: bool = True
) -> bool:
    if as_json:
        print_json({"passed": passed, "failed_checks": [], **report})
    else:
        print_lines(lines)
    return passed
