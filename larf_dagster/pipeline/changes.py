"""Compare a version of a filtered dataset with the one before it."""

import math
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from larf_dagster.pipeline.results import Changes, Drift
from larf_dagster.pipeline.versions import Version
from larf_dagster.store.workspace import Workspace

# Rows are matched by hash, so moving one changes nothing; the nth copy is matched with the nth.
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


def changed_rows(before: str, after: str, workspace: Workspace) -> pa.Table:
    with workspace.database.transaction() as db:
        return db.sql(_CHANGED_ROWS, params={"before": before, "after": after}).to_arrow_table()


def compare_versions(now: Version, before: Version | None, workspace: Workspace) -> Changes:
    after_hash, before_hash = now.filtered.version, before.filtered.version if before else ""
    rows = changed_rows(before_hash, after_hash, workspace)
    with workspace.database.transaction() as db:
        old, new = (
            db.sql(_SCORES, params=[version]).to_arrow_table()["score"]
            for version in (before_hash, after_hash)
        )
    added, gone, flipped = (
        rows.filter(pc.field("change") == change) for change in ("added", "gone", "flipped")
    )
    return Changes(
        number=now.number,
        previous=before.number if before else None,
        added=len(added),
        gone=len(gone),
        flipped=len(flipped),
        now_kept=len(flipped.filter(pc.field("status") == "kept")),
        drift=measure_drift(old, new),
        added_drift=measure_drift(old, added["score"].drop_null()),
        file=workspace.artifacts.save(".parquet", partial(pq.write_table, rows.combine_chunks())),
    )


def measure_drift(before: pa.ChunkedArray, after: pa.ChunkedArray) -> Drift | None:
    if not (len(before) and len(after)):
        return None
    from scipy.stats import ks_2samp

    sizes = 1 / len(before) + 1 / len(after)
    return Drift(
        distance=ks_2samp(before.to_numpy(), after.to_numpy(), method="asymp").statistic,
        chance=math.sqrt(-math.log(_FALSE_ALARMS / 2) / 2 * sizes),
    )
