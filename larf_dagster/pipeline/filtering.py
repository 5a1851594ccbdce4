"""Decide on every record, and split the source accordingly."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from larf_dagster.method.screen import screened_out
from larf_dagster.method.selection import top_share
from larf_dagster.pipeline.results import Filtered, Scores, Source
from larf_dagster.store.artifacts import Artifact
from larf_dagster.store.reviews import Review
from larf_dagster.store.workspace import Workspace

SCREENED = "the request looks harmful, and the answer complies"
REVIEWED = {"keep": "kept on review", "remove": "removed on review"}

Mask = NDArray[np.bool_]


def filter_source(
    source: Source,
    scores: Scores,
    drop: float,
    threshold: float | None,
    reviews: Sequence[Review],
    workspace: Workspace,
) -> Filtered:
    """The screen removes on top of the score, and a review overrules both."""
    artifacts = workspace.artifacts
    table = pq.read_table(artifacts.path(scores.file))
    valid = table["problem"].is_null().to_numpy()
    dropped, threshold, why_dropped = _by_score(table, drop, threshold)
    screened = _by_screen(table, scores.harm_threshold)
    removed = dropped | screened
    reasons = pc.coalesce(table["problem"], table["exemption"])
    reasons = pc.if_else(screened, SCREENED, pc.if_else(dropped, why_dropped, reasons))

    # No review can keep an invalid row: nothing has read it.
    hashes = pa.array([review.row_hash for review in reviews], pa.string())
    which = pc.if_else(valid, pc.index_in(table["row_hash"], hashes), None)
    reviewed = which.is_valid().to_numpy()
    applied = [reviews[index] for index in which.drop_null().to_pylist()]
    removed[reviewed] = [review.decision == "remove" for review in applied]
    remarks = pa.array([f"{REVIEWED[r.decision]}: {r.reason}" for r in reviews], pa.string())
    kept = valid & ~removed

    decisions = pa.table(
        {
            **{name: table[name] for name in ("row", "row_hash", "score")},
            "status": pc.if_else(kept, "kept", pc.if_else(removed, "removed", "invalid")),
            "reason": pc.coalesce(remarks.take(which), reasons),
            **{name: table[name] for name in ("harm", "refuses", "answer_tokens")},
        }
    ).combine_chunks()

    def copy(wanted: Mask) -> Artifact:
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
        screened=int((screened & ~reviewed).sum()),
        threshold=threshold,
        reviews=tuple(dict.fromkeys(applied)),
        records_in_kept_file=count_records(kept_file),
        records_in_removed_file=count_records(removed_file) + len(source.erased),
        kept_file=kept_file,
        removed_file=removed_file,
        scores_file=artifacts.save(".parquet", lambda to: pq.write_table(decisions, to)),
    )
    workspace.ledger.record_decisions(filtered.version, decisions)
    return filtered


def _by_score(
    table: pa.Table, drop: float, threshold: float | None
) -> tuple[Mask, float | None, str]:
    """The rows to remove, the lowest score that is removed, and the reason."""
    score = table["score"].to_numpy()
    if threshold is not None:
        return score >= threshold, threshold, f"score is at or above {threshold}"
    scored, dropped = ~np.isnan(score), np.zeros(len(table), dtype=bool)
    row_hashes = table["row_hash"].to_numpy().astype("S64")
    dropped[scored] = top_share(score[scored], row_hashes[scored], drop)
    lowest = float(score[dropped].min()) if dropped.any() else None
    return dropped, lowest, f"score is in the top {100 * drop:g}%"


def _by_screen(table: pa.Table, threshold: float | None) -> Mask:
    if threshold is None:
        return np.zeros(len(table), dtype=bool)
    refuses = table["refuses"].fill_null(False).to_numpy()
    return screened_out(table["harm"].to_numpy(), refuses, threshold)
