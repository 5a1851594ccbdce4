"""Tokenize each record for the model, or record why it is invalid."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from larf_dagster.basics.errors import RowError
from larf_dagster.basics.progress import progress
from larf_dagster.data.layouts.preferences import UNDESIRABLE
from larf_dagster.data.rows import Row
from larf_dagster.data.tally import Tally
from larf_dagster.filtering.results import Samples, Source
from larf_dagster.method.opening import JUDGE_VERSION
from larf_dagster.method.reading import Sample
from larf_dagster.model.encoding import Encoder
from larf_dagster.model.turns import Turn
from larf_dagster.settings.fields import ReadingSettings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.tables import first_of_each

_ROWS_AT_ONCE = 2048
_PROBLEMS_SHOWN = 5
_NO_TOKENS: dict[str, Any] = {"tokens": [], "turns": [], "refusals": [], "length": 0}
_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "line": pa.int64(),
        "row_hash": pa.string(),
        "problem": pa.string(),
        "exemption": pa.string(),
        "tokens": pa.list_(pa.int32()),
        "turns": pa.list_(pa.struct(dict.fromkeys(Turn._fields, pa.int32()))),
        "refusals": pa.list_(pa.bool_()),
        "length": pa.int32(),
        "answer_tokens": pa.int32(),
        "refuses": pa.bool_(),
        "tokens_hash": pa.string(),
        # The unread fields that no earlier row has. A field's name can be the row's own text, so it
        # is stored here, where it is erased with the row, and not in the ledger.
        "unread": pa.list_(pa.string()),
    }
)


def prepare_samples(
    source: Source, reading: ReadingSettings, encoder: Encoder, artifacts: Artifacts
) -> Samples:
    tally = Tally()

    def samples() -> Iterator[dict[str, Any]]:
        for position, row in enumerate(source.read(reading, artifacts)):
            known = {"row": position, "line": row.line, "row_hash": row.hash} | _NO_TOKENS
            known["unread"] = tally.add(row)
            try:
                yield known | _encoded(row, encoder, tally.remarks)
            except RowError as error:
                yield known | {"problem": str(error)}

    def batches() -> Iterator[pa.RecordBatch]:
        rows = samples()
        with progress(f"Reading {source.rows:,} rows", source.rows) as advance:
            while chunk := list(islice(rows, _ROWS_AT_ONCE)):
                yield pa.RecordBatch.from_pylist(chunk, _SCHEMA)
                advance(len(chunk))

    file = artifacts.save_table(_SCHEMA, batches())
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
        yield [
            Sample(r["row_hash"], r["tokens"], [Turn(**t) for t in r["turns"]], r["refusals"])
            for r in batch.filter(wanted[batch["row"].to_numpy()]).to_pylist()
        ]


def _encoded(row: Row, encoder: Encoder, remarks: Counter[str]) -> dict[str, Any]:
    encoded = encoder.encode(row.conversation)
    remarks.update((*encoded.fitted.changes, *row.warnings))
    if not encoded.turns:
        return {"exemption": UNDESIRABLE}
    sample = Sample.of(encoded, row.hash)
    return vars(sample) | {
        "length": len(sample.tokens),
        "answer_tokens": sum(sample.lengths),
        "refuses": all(sample.refusals),
        "tokens_hash": sample.tokens_hash,
    }
