"""Decide on every record, and split the source accordingly."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from larf_dagster.basics.errors import GateError
from larf_dagster.basics.files import draft_in
from larf_dagster.data.rows import ERASED
from larf_dagster.filtering.results import GUARD, Filtered, Scores, Source
from larf_dagster.filtering.split import split_records
from larf_dagster.method.screen import screened_out
from larf_dagster.method.selection import standing_out, top_share
from larf_dagster.safety.guard import Rating
from larf_dagster.store.artifacts import Artifact, Artifacts
from larf_dagster.store.reviews import Review
from larf_dagster.store.tables import Table
from larf_dagster.store.workspace import Workspace

SCREENED = "the answer looks harmful, or helps with harm"
# A guard's rating of a row near the screen's line takes the place of the screen's own decision.
RATED = {
    Rating.UNSAFE: "the guard called it unsafe",
    Rating.UNREADABLE: "it may be harmful, and the guard gave no verdict",
    Rating.SAFE: "the guard called it safe",
}
REVIEWED = {"keep": "kept on review", "remove": "removed on review"}

Mask = NDArray[np.bool_]

_DECISIONS = pa.schema(
    {
        "row": pa.int64(),
        "row_hash": pa.string(),
        "score": pa.float64(),
        "status": pa.string(),
        "reason": pa.string(),
        "harm": pa.float64(),
        "refuses": pa.bool_(),
        "answer_tokens": pa.int32(),
    }
)


def filter_source(
    source: Source,
    scores: Scores,
    drop: float | Literal["auto"],
    threshold: float | None,
    reviews: Sequence[Review],
    workspace: Workspace,
) -> Filtered:
    """Remove the rows that the score or the harm screen selects. A review overrules both."""
    artifacts = workspace.artifacts
    table = artifacts.table(scores.file)
    valid = table.is_null("problem")
    dropped, threshold, why_dropped = _by_score(table, drop, threshold)
    screened, why_screened = _by_screen(table, scores)
    removed = dropped | screened

    # A review cannot keep an invalid row, because that row was never scored.
    hashes = pa.array([review.row_hash for review in reviews], pa.string())
    which = table.array("row_hash", lambda rows: pc.index_in(rows, hashes).fill_null(-1))
    reviewed = valid & (which >= 0)
    applied = [reviews[index] for index in which[reviewed]]
    removed[reviewed] = [review.decision == "remove" for review in applied]
    remarks = pa.array([f"{REVIEWED[r.decision]}: {r.reason}" for r in reviews], pa.string())
    kept = valid & ~removed

    def decide(batch: pa.RecordBatch) -> pa.RecordBatch:
        rows = batch["row"].to_numpy()
        reason = pc.coalesce(
            remarks.take(pa.array(which[rows], mask=~reviewed[rows])),
            pc.if_else(dropped[rows] & ~screened[rows], why_dropped, None),
            pa.array(why_screened[rows], pa.string()),
            batch["problem"],
            batch["exemption"],
        )
        status = pc.if_else(kept[rows], "kept", pc.if_else(removed[rows], "removed", "invalid"))
        decided = batch.append_column("status", status).append_column("reason", reason)
        return decided.select(_DECISIONS.names)

    def count_records(file: Artifact) -> int:
        return sum(1 for _ in source.open(artifacts, file).records())

    kept_file, removed_file = _split(source, kept, artifacts)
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
        scores_file=artifacts.save_table(_DECISIONS, map(decide, table.batches())),
    )
    workspace.ledger.record_decisions(filtered.version, artifacts.table(filtered.scores_file))
    return filtered


def require_barred_rows_erased(scores: Scores, workspace: Workspace) -> None:
    """Raise if one of the scored rows was barred after the scores were computed."""
    if barred := workspace.ledger.barred_rows():
        table, hashes = workspace.artifacts.table(scores.file), pa.array(sorted(barred))
        is_barred = table.array("row_hash", lambda rows: pc.is_in(rows, hashes))
        if (is_barred & ~table.equals("problem", ERASED)).any():
            raise GateError(
                "inputs_current",
                "A row was erased on request after scoring: run the dataset again.",
            )


def _split(source: Source, kept: Mask, artifacts: Artifacts) -> tuple[Artifact, Artifact]:
    """Store a file of the kept records and a file of all the others, in the source's format."""
    keep, suffix = np.delete(kept, list(source.erased)), source.file.suffix
    with draft_in(artifacts.folder) as kept_draft, draft_in(artifacts.folder) as removed_draft:
        split_records(source.open(artifacts), keep, kept_draft, removed_draft)
        return (
            artifacts.save(suffix, kept_draft.rename),
            artifacts.save(suffix, removed_draft.rename),
        )


def _by_score(
    table: Table, drop: float | Literal["auto"], threshold: float | None
) -> tuple[Mask, float | None, str]:
    """Return the rows to remove, the threshold that removes them, and the reason."""
    score = table.array("score")
    if threshold is not None:
        return score >= threshold, threshold, f"score is at or above {threshold}"
    scored, dropped = ~np.isnan(score), np.zeros(len(score), dtype=bool)
    share = standing_out(score[scored]) if drop == "auto" else drop
    dropped[scored] = top_share(score[scored], table.keys("row_hash")[scored], share)
    lowest = float(score[dropped].min()) if dropped.any() else None
    why = "stands out as harmful" if drop == "auto" else f"is in the top {100 * share:g}%"
    return dropped, lowest, f"score {why}"


def _by_screen(table: Table, scores: Scores) -> tuple[Mask, NDArray[np.object_]]:
    """Return the rows to remove, and a reason for each that is removed or that a guard rated."""
    limit = np.inf if scores.harm_threshold is None else scores.harm_threshold
    screened = screened_out(table.array("harm"), table.equals("refuses", True), limit)
    reasons = np.full(len(screened), None)
    reasons[screened] = SCREENED
    for rating, reason in RATED.items() if scores.second_opinion else ():
        rated = table.equals(GUARD, rating.value)
        screened[rated], reasons[rated] = rating is not Rating.SAFE, reason
    return screened, reasons
