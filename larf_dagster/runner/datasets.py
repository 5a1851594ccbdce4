"""Filter a dataset, and write the result to a folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from larf_dagster.audit.history import History
from larf_dagster.audit.publication import attachments_of
from larf_dagster.automation.jobs import filter_dataset
from larf_dagster.basics.progress import note
from larf_dagster.filtering.results import Filtered
from larf_dagster.publishing.filter_result import workspace_files
from larf_dagster.publishing.out_folder import OutFolder
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.launch import launch
from larf_dagster.runner.notices import note_problems
from larf_dagster.runner.outcome import Outcome
from larf_dagster.settings.approvals import GateException
from larf_dagster.settings.fields import Settings
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace


def filter_into(folder: OutFolder | None, dataset: Dataset, invocation: Invocation) -> Outcome:
    """Filter the dataset. If it passes and there is a folder, write the result there."""
    workspace = invocation.workspace
    outcome = launch_on(dataset, filter_dataset.name, invocation).or_raise()
    filtered = outcome.made.find(Filtered)
    if not (filtered and outcome.passed):
        if folder:
            with workspace.writing_to(folder.folder):
                if aside := folder.set_aside():
                    note(f"The earlier files in {folder.folder} were moved to {aside}.")
        return outcome
    if folder:
        settings = Settings(**outcome.made.record(Filtered).settings)
        history = History(dataset, workspace)
        files = write_out(history, filtered.version, folder, settings, workspace)
    else:
        files = workspace_files(filtered, dataset.key, workspace)
    return replace(outcome, files=files)


def write_out(
    history: History,
    wanted: str,
    folder: OutFolder,
    settings: Settings,
    workspace: Workspace,
    exceptions: Sequence[GateException] = (),
) -> dict[str, Path]:
    """Write a version to a folder, and record where, so that `audit forget` can name the copy."""
    version = history.find(wanted)
    workspace.ledger.require_no_barred_rows(version.filtered.version)
    details = {"folder": str(folder.folder.absolute()), **workspace.actor}
    allowed = {"exceptions": [e.model_dump(mode="json") for e in exceptions]} if exceptions else {}
    workspace.ledger.record_event("written", version.filtered.version, details | allowed)
    attachments = attachments_of(history, version, settings, workspace)
    with workspace.writing_to(folder.folder):
        return folder.write(version.filtered, attachments)


def launch_on(
    dataset: Dataset, job: str, invocation: Invocation, after: str | None = None
) -> Outcome:
    """Store the flags, and then run the job, so that a waiting run cannot use the old flags."""
    datasets = invocation.workspace.datasets
    known = datasets.get(dataset.key).flags
    exceptions = invocation.settings_for(dataset.name, known).exceptions
    flags = invocation.config.to_remember(invocation.flags, dataset.name, known, exceptions)
    datasets.remember(dataset.key, flags)
    outcome = launch(job, dataset.key, invocation, after)
    note_problems(outcome)
    return outcome
