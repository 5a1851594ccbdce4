"""Work out what the report says has changed since the version before."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from larf_dagster.audit.describe import version_manifest
from larf_dagster.audit.history import History
from larf_dagster.audit.manifest import Manifest
from larf_dagster.filtering.changes import changed_rows, screen_of
from larf_dagster.filtering.versions import Version
from larf_dagster.publishing.report import EARLIER_STATUSES, Since
from larf_dagster.settings.fields import REPORT_SETTINGS, SETTINGS_OF_ASSET


def since_previous(history: History, version: Version, manifest: Manifest) -> Since | None:
    """Compare with the version that was the latest when this one first passed, if there was one."""
    if not (earlier := history.versions_before(history.first_pass(version).at)):
        return None
    previous, gone = earlier[-1], 0
    was = np.zeros(version.filtered.rows, dtype=np.int8)
    now_kept = now_left_out = 0
    versions = previous.filtered.version, version.filtered.version
    with changed_rows(*versions, history.workspace) as batches:
        for batch in batches:
            present = batch.filter(batch["row"].is_valid())
            gone += len(batch) - len(present)
            before = present["previous_status"]
            for code, status in enumerate(EARLIER_STATUSES[1:], start=1):
                had_it = pc.equal(before.fill_null("absent"), status)
                was[present["row"].filter(had_it).to_numpy()] = code
            now_kept += pc.and_(pc.equal(present["status"], "kept"), before.is_valid()).true_count
            now_left_out += pc.equal(before, "kept").true_count
    changed = _changed(version_manifest(history, previous), manifest)
    screens = {screen_of(history.lineage(history.first_pass(v))) for v in (previous, version)}
    return Since(previous.number, gone, now_kept, now_left_out, was, changed, len(screens) > 1)


def _changed(old: Manifest, new: Manifest) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value of each setting, or fact of the model, that differs."""
    governing = {name for step in new.steps for name in SETTINGS_OF_ASSET.get(step.asset, ())}
    before, after = (
        {name: value for name, value in manifest.settings.items() if name in governing}
        | {"layer": manifest.layer.layer, "the model's weights": manifest.model.weights_sha256[:12]}
        for manifest in (old, new)
    )
    return {
        name: (before[name], value)
        for name, value in after.items()
        if name not in REPORT_SETTINGS and before.get(name, value) != value
    }
