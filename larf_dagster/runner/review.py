"""Record a person's decisions on some rows, and filter the dataset again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from larf_dagster.audit.history import History
from larf_dagster.audit.review import describe_rows, review_from_file, review_rows
from larf_dagster.audit.sharing import share
from larf_dagster.basics.progress import note
from larf_dagster.runner.command_lock import hold_command_lock
from larf_dagster.runner.datasets import filter_into
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.outcome import Outcome
from larf_dagster.runner.preflight import check_settings, out_folder
from larf_dagster.store.reviews import Decision


def review_and_filter(
    name: str,
    rows: Sequence[str],
    seen_in: str | None,
    decision: Decision,
    reason: str,
    out: Path | None,
    invocation: Invocation,
) -> tuple[Outcome, Sequence[str]]:
    """Return the outcome of the new run, and the hashes of the reviewed rows."""

    def record(history: History) -> Mapping[str, Decision]:
        return review_rows(history, rows, seen_in, decision, reason, invocation.workspace)

    return _filter_after(record, name, reason, out, invocation)


def review_file_and_filter(
    name: str, file: Path, override_reason: str, out: Path | None, invocation: Invocation
) -> tuple[Outcome, Sequence[str]]:
    """Like `review_and_filter`, with each row's decision and reason taken from a file."""

    def record(history: History) -> Mapping[str, Decision]:
        return review_from_file(history, file, invocation.workspace)

    return _filter_after(record, name, override_reason, out, invocation)


def _filter_after(
    record: Callable[[History], Mapping[str, Decision]],
    name: str,
    reason: str,
    out: Path | None,
    invocation: Invocation,
) -> tuple[Outcome, Sequence[str]]:
    workspace = invocation.workspace
    if "override" in invocation.flags:  # the review's reason also explains the override
        invocation = replace(invocation, flags={**invocation.flags, "reason": reason})
    with hold_command_lock(name, workspace):
        dataset = workspace.datasets.named(name)
        settings = check_settings(invocation, dataset.name, dataset.flags, tune=False)
        folder = out_folder(out, dataset.source, workspace) if out else None
        history = History(dataset, workspace)
        decisions = record(history)
        share(invocation.config, workspace)
        for row in describe_rows(history, decisions, settings.report_text, workspace):
            note(row)
        note("The review is recorded. It reaches the outbox with the next run that passes.")
        return filter_into(folder, dataset, invocation), list(decisions)
