"""Read rows' whole text from the stored files of a version that held them."""

from collections.abc import Sequence
from itertools import groupby

from larf_dagster.audit.history import History
from larf_dagster.audit.rows import RowDecision, RowReport
from larf_dagster.data.display import Part
from larf_dagster.filtering.results import Samples, Source
from larf_dagster.publishing.listing import parts_of, stored_records
from larf_dagster.store.workspace import Workspace


def read_texts(report: RowReport, workspace: Workspace) -> dict[str, list[Part]]:
    """Return the rows' text by hash. A row that is barred, or whose files are gone, is left out."""
    texts: dict[str, list[Part]] = {}
    newest_first = reversed(report.decisions)
    for (name, version), group in groupby(newest_first, lambda d: (d.dataset, d.version)):
        if wanted := [d for d in group if d.row_hash not in (*texts, *report.barred)]:
            history = History(workspace.datasets.named(name), workspace)
            texts |= _texts_in(history, version, wanted)
    return texts


def _texts_in(
    history: History, wanted: str, decisions: Sequence[RowDecision]
) -> dict[str, list[Part]]:
    version, artifacts = history.find(wanted), history.workspace.artifacts
    if not all(map(artifacts.is_intact, version.filtered.files.values())):
        return {}
    lineage = history.lineage(history.first_pass(version))
    kept = artifacts.table(version.filtered.scores_file).equals("status", "kept")
    hashes, reading = {d.row: d.row_hash for d in decisions}, lineage.result(Samples).reading
    records = stored_records(lineage.result(Source), version.filtered, kept, artifacts)
    return {
        hashes[row]: parts_of(file, record, reading)
        for row, file, record in records
        if row in hashes
    }
