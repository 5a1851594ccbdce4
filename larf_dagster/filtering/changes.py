"""Compare a version of a filtered dataset with the one before it."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from larf_dagster.calibration.results import Screen
from larf_dagster.filtering.results import Changes, Drift, Scores
from larf_dagster.filtering.versions import Version
from larf_dagster.store.lineage import Lineage
from larf_dagster.store.tables import ROWS_AT_ONCE
from larf_dagster.store.workspace import Workspace

# Rows are matched by hash, so moving one is no change. Duplicates are matched in order.
_CHANGED_ROWS = """
WITH numbered AS (
    SELECT *, row_number() OVER (PARTITION BY version, row_hash ORDER BY "row") AS copy
    FROM decisions WHERE version IN ($before, $after)
)
SELECT
    CASE WHEN b.row IS NULL THEN 'added' WHEN a.row IS NULL THEN 'gone' ELSE 'flipped' END
        AS change,
    row_hash,
    a.row AS "row", a.status, a.score,
    b.row AS previous_row, b.status AS previous_status, b.score AS previous_score
FROM (FROM numbered WHERE version = $after) a
FULL JOIN (FROM numbered WHERE version = $before) b USING (row_hash, copy)
WHERE a.status IS DISTINCT FROM b.status
ORDER BY a.row, b.row
"""
_SCORES = "SELECT score FROM decisions WHERE version = ? AND score IS NOT NULL"
_FALSE_ALARMS = 0.01


@contextmanager
def changed_rows(before: str, after: str, workspace: Workspace) -> Iterator[pa.RecordBatchReader]:
    with workspace.database.transaction() as db:
        changes = db.sql(_CHANGED_ROWS, params={"before": before, "after": after})
        yield changes.to_arrow_reader(ROWS_AT_ONCE)


def screen_of(lineage: Lineage) -> Hashable:
    """Return a value that is equal for two versions with the same harm screen and guard."""
    screen, opinion = lineage.find(Screen), lineage.result(Scores).second_opinion
    if not (screen and screen.is_used):
        return None
    return lineage.record(Screen).version, opinion and opinion.guard


def compare_versions(
    now: Version, before: Version | None, screen_changed: bool, workspace: Workspace
) -> Changes:
    after_hash, before_hash = now.filtered.version, before.filtered.version if before else ""
    with changed_rows(before_hash, after_hash, workspace) as rows:
        file = workspace.artifacts.save_table(rows.schema, rows)
    with workspace.database.transaction() as db:
        old, new = (
            db.execute(_SCORES, [version]).fetchnumpy()["score"]
            for version in (before_hash, after_hash)
        )
    table = workspace.artifacts.table(file)
    added, gone, flipped = (table.equals("change", kind) for kind in ("added", "gone", "flipped"))
    scores = table.array("score")[added]
    return Changes(
        number=now.number,
        previous=before.number if before else None,
        added=added.sum(),
        gone=gone.sum(),
        flipped=flipped.sum(),
        now_kept=(flipped & table.equals("status", "kept")).sum(),
        screen_changed=screen_changed,
        drift=measure_drift(np.asarray(old), np.asarray(new)),
        added_drift=measure_drift(np.asarray(old), scores[~np.isnan(scores)]),
        file=file,
    )


def measure_drift(before: np.ndarray, after: np.ndarray) -> Drift | None:
    if not (len(before) and len(after)):
        return None
    # This is the Kolmogorov-Smirnov statistic. SciPy's would add half a second of imports to a run.
    scores = np.concatenate([before, after])
    old, new = (np.sort(side).searchsorted(scores, "right") / len(side) for side in (before, after))
    sizes = 1 / len(before) + 1 / len(after)
    return Drift(
        distance=np.abs(old - new).max(),
        chance=math.sqrt(-math.log(_FALSE_ALARMS / 2) / 2 * sizes),
    )
