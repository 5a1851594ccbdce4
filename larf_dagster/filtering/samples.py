"""Tokenize each record for the model, or record why it is invalid."""

from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from larf_dagster.basics.progress import progress
from larf_dagster.data.rows import RowCursor
from larf_dagster.data.tally import Tally
from larf_dagster.filtering.results import Samples, Source
from larf_dagster.filtering.tokenizing import SCHEMA, Tokenized, Tokenizing
from larf_dagster.filtering.workers import in_parts
from larf_dagster.method.opening import JUDGE_VERSION
from larf_dagster.method.sample import Sample
from larf_dagster.model.encoding import Encoder
from larf_dagster.model.turns import Turn
from larf_dagster.settings.fields import ReadingSettings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.tables import first_of_each, in_batches_of

_ROWS_AT_ONCE = 2048
_PROBLEMS_SHOWN = 5


def prepare_samples(
    source: Source, reading: ReadingSettings, encoder: Encoder, artifacts: Artifacts
) -> Samples:
    job = Tokenizing(RowCursor(source.open(artifacts), reading, source.erased), encoder)
    tally = Tally()

    def counted(part: Tokenized) -> pa.RecordBatch:
        unread = part.lines["unread"].to_pylist()
        new = [[name for name in names if name not in tally.unread] for names in unread]
        tally.merge(part.tally)
        advance(len(part.lines))
        place, field = SCHEMA.get_field_index("unread"), SCHEMA.field("unread")
        return part.lines.set_column(place, field, pa.array(new, field.type))

    with (
        progress(f"Reading {source.rows:,} rows", source.rows) as advance,
        closing(in_parts(job, source.rows, artifacts.folder)) as parts,
    ):
        # The parts' sizes depend on the machine, and the file's hash must not.
        file = artifacts.save_table(SCHEMA, in_batches_of(_ROWS_AT_ONCE, map(counted, parts)))
    table = artifacts.table(file)
    valid = table.is_null("problem")
    shown = pc.field("row").isin(np.flatnonzero(~valid)[:_PROBLEMS_SHOWN])
    places = table.batches("row", "line", "problem")
    problems = [problem for batch in places for problem in batch.filter(shown).to_pylist()]
    return Samples(
        rows=len(valid),
        valid=valid.sum(),
        exempt=(~table.is_null("exemption")).sum(),
        duplicates=valid.sum() - first_of_each(table.keys("row_hash"), valid).sum(),
        tokens=table.array("length").sum(),
        first_problems=tuple(
            f"{source.place(p['row'], p['line'])}: {p['problem']}" for p in problems
        ),
        reading=reading,
        refusals_by=JUDGE_VERSION,
        layouts=tally.layouts,
        remarks=tally.remarks,
        preferences=tally.preferences,
        labelled_share=tally.labelled_share,
        file=file,
    )


def read_samples(
    samples: Samples, artifacts: Artifacts, at_once: int, wanted: NDArray[np.bool_]
) -> Iterator[list[Sample]]:
    """Read `at_once` rows at a time, and yield the wanted samples among them."""
    columns = ("row", "row_hash", "tokens", "turns", "refusals")
    for batch in artifacts.table(samples.file).batches(*columns, at_once=at_once):
        chosen = batch.filter(wanted[batch["row"].to_numpy()])
        hashes, tokens, refusals = (
            chosen[c].to_pylist() for c in ("row_hash", "tokens", "refusals")
        )
        yield list(map(Sample, hashes, tokens, _turns(chosen["turns"]), refusals))


def _turns(column: pa.ListArray) -> Iterator[list[Turn]]:
    """Convert a field at a time, which is several times as fast as a turn at a time."""
    turns = list(map(Turn, *(field.to_pylist() for field in column.values.flatten())))
    return (turns[start:stop] for start, stop in pairwise(column.offsets.to_pylist()))
