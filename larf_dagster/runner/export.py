"""Write a version that passed its checks to a folder."""

from pathlib import Path

from larf_dagster.audit.history import History
from larf_dagster.audit.manifest import Manifest
from larf_dagster.checks.inputs import require_intact
from larf_dagster.checks.policy import require_within_policy
from larf_dagster.checks.strict import warn
from larf_dagster.exporting.folder import write_export
from larf_dagster.filtering.trainable import trainable_version
from larf_dagster.filtering.versions import Version
from larf_dagster.publishing.out_folder import MANIFEST
from larf_dagster.runner.datasets import write_out
from larf_dagster.runner.invocation import Invocation
from larf_dagster.runner.preflight import out_folder
from larf_dagster.settings.approvals import note_exceptions

# The settings of each kind of export that a policy can hold.
_OF_FILES = ("report_text", "signing_key", "strict")
_OF_A_TRAINER = ("replay", "replay_prompts", "signing_key", "strict")


def export_version(
    name: str, wanted: str | None, out: Path, invocation: Invocation
) -> tuple[Version, dict[str, Path]]:
    """Write the wanted version, or else the latest. Return it and the files that were written."""
    workspace = invocation.workspace
    dataset = workspace.datasets.named(name)
    history = History(dataset, workspace)
    version = history.find(wanted)
    require_intact([version.filtered], workspace.artifacts)
    if wanted is None:  # a version that is asked for is written as it was, despite later reviews
        last_pass = history.passes(version)[-1]
        require_within_policy(history.lineage(last_pass).values(), invocation.config.policy)
        workspace.reviews.require_applied(dataset.key, version.filtered.version)
    folder = out_folder(out, dataset.source, workspace)
    run_settings = invocation.settings_for(dataset.name, dataset.flags)
    settings, exceptions = run_settings.effective, run_settings.exceptions_among(_OF_FILES)
    note_exceptions(exceptions)
    if count := workspace.reviews.pending_removals(dataset.key, version.filtered.version):
        message = f"this version still keeps rows that a review has removed ({count:,})."
        warn("reviews_applied", message, settings)
    files = write_out(history, version.filtered.version, folder, settings, workspace, exceptions)
    return version, files


def export_for_trainer(
    name: str, wanted: str | None, trainer: str, out: Path, invocation: Invocation
) -> tuple[Manifest, dict[str, Path]]:
    """Write a version that may be trained on. Return its manifest, and its files by name."""
    trainable = trainable_version(name, wanted, invocation.workspace)
    dataset = trainable.dataset
    run_settings = invocation.settings_for(dataset.name, dataset.flags)
    exceptions = run_settings.exceptions_among(_OF_A_TRAINER)
    note_exceptions(exceptions)
    folder = out_folder(out, dataset.source, invocation.workspace)
    manifest = write_export(trainable, trainer, folder, run_settings.effective, exceptions)
    return manifest, {file: folder.folder / file for file in (*manifest.files, MANIFEST)}
