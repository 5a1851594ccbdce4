"""What goes beside a filtered version's files: its report, its manifest and perhaps a signature."""

from larf_dagster.audit.describe import version_manifest
from larf_dagster.audit.history import History
from larf_dagster.audit.manifest import Manifest
from larf_dagster.audit.signing import manifest_attachments
from larf_dagster.audit.since_previous import since_previous
from larf_dagster.basics.hashing import hash_bytes, hash_value
from larf_dagster.basics.progress import note
from larf_dagster.calibration.results import Screen
from larf_dagster.filtering.results import Samples, Source
from larf_dagster.filtering.versions import Version
from larf_dagster.publishing.listing import list_rows
from larf_dagster.publishing.out_folder import REPORT, Attachments, OutFolder
from larf_dagster.publishing.report import REPORT_VERSION, render_report
from larf_dagster.settings.fields import Settings
from larf_dagster.store.workspace import Workspace


def attachments_of(
    history: History, version: Version, settings: Settings, workspace: Workspace
) -> Attachments:
    """Make the report and the manifest that are published beside a version's files.

    The report is not stored as an artifact, so that changing its options makes no new version.
    """
    manifest = version_manifest(history, version)
    options = [settings.category_column, settings.id_column, settings.report_text]
    key = hash_value([REPORT_VERSION, manifest.checksum, options])
    outbox = OutFolder(workspace.outbox_link(history.dataset.key), workspace.artifacts)
    report = outbox.read(REPORT) or b""
    if key.encode() not in report[:500]:
        report = _report(history, version, manifest, key, settings, workspace)
    files = manifest.files | {REPORT: hash_bytes(report)}
    manifest = manifest.model_copy(update={"files": files}).with_checksum()
    return {REPORT: report, **manifest_attachments(manifest, settings.signing_key)}


def _report(
    history: History,
    version: Version,
    manifest: Manifest,
    key: str,
    settings: Settings,
    workspace: Workspace,
) -> bytes:
    lineage, screen = history.lineage(history.first_pass(version)), manifest.screen
    decisions = workspace.artifacts.table(version.filtered.scores_file)
    since = since_previous(history, version, manifest)
    listing = list_rows(
        lineage.result(Source),
        version.filtered,
        decisions,
        screen.calibration.threshold if screen and screen.is_used else None,
        lineage.result(Samples).reading,
        settings,
        workspace.artifacts,
        since,
    )
    if settings.category_column and not listing.categories:
        note(f"Warning: no row has a value in the category column {settings.category_column!r}.")
    columns = {column for row in listing.rows for column, _ in row.labels}
    if settings.id_column and listing.rows and settings.id_column not in columns:
        note(f"Warning: no listed row has a value in the id column {settings.id_column!r}.")
    # The browser keeps marks under this. Two workspaces can each have a dataset of the same name.
    dataset_id = hash_value([history.dataset.key, history.records[0].run_id])[:16]
    facts = {"manifest": manifest, "since": since, "dataset_id": dataset_id, "key": key}
    reads_answers = lineage.has(Screen) and lineage.result(Screen).reads_answers
    return render_report(
        decisions, listing, manifest.layer.scan, reads_answers=reads_answers, **facts
    )
