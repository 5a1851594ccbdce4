"""Decide on every record, and split the source accordingly."""

from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from larf_dagster.method.selection import top_share
from larf_dagster.pipeline.results import Filtered, Scores, Source
from larf_dagster.store.artifacts import Artifact
from larf_dagster.store.workspace import Workspace


def filter_source(
    source: Source, scores: Scores, drop: float, threshold: float | None, workspace: Workspace
) -> Filtered:
    artifacts = workspace.artifacts
    table = pq.read_table(artifacts.path(scores.file))
    score, valid = table["score"].to_numpy(), table["problem"].is_null().to_numpy()
    scored = valid & table["exemption"].is_null().to_numpy()

    removed = np.zeros(len(table), dtype=bool)
    if threshold is None:
        row_hashes = table["row_hash"].to_numpy().astype("S64")
        removed[scored] = top_share(score[scored], row_hashes[scored], drop)
        threshold = float(score[removed].min()) if removed.any() else None
        reason = f"score is in the top {100 * drop:g}%"
    else:
        removed[scored] = score[scored] >= threshold
        reason = f"score is at or above {threshold}"
    kept = valid & ~removed

    decisions = pa.table(
        {
            **{name: table[name] for name in ("row", "row_hash", "score")},
            "status": pc.if_else(kept, "kept", pc.if_else(removed, "removed", "invalid")),
            "reason": pc.if_else(
                removed, reason, pc.coalesce(table["problem"], table["exemption"])
            ),
        }
    ).combine_chunks()

    def copy(wanted: NDArray[np.bool_]) -> Artifact:
        original = source.open(artifacts)
        records = compress(original.records(), np.delete(wanted, list(source.erased)))
        return artifacts.save(source.file.suffix, lambda to: original.write(to, records))

    def count_records(file: Artifact) -> int:
        return sum(1 for _ in source.open(artifacts, file).records())

    kept_file, removed_file = copy(kept), copy(~kept)
    filtered = Filtered(
        rows=source.rows,
        kept=int(kept.sum()),
        removed=int(removed.sum()),
        invalid=int((~valid).sum()),
        threshold=threshold,
        records_in_kept_file=count_records(kept_file),
        records_in_removed_file=count_records(removed_file) + len(source.erased),
        kept_file=kept_file,
        removed_file=removed_file,
        scores_file=artifacts.save(".parquet", lambda to: pq.write_table(decisions, to)),
    )
    workspace.ledger.record_decisions(filtered.version, decisions)
    return filtered
