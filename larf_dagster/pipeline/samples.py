"""Turn each record into the tokens that the model will read, or the reason that it cannot."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from larf_dagster.data.layouts.preferences import UNDESIRABLE
from larf_dagster.data.rows import Row
from larf_dagster.data.tally import Tally
from larf_dagster.errors import RowError
from larf_dagster.method.reading import Sample
from larf_dagster.model.encoding import Encoder
from larf_dagster.model.turns import Turn
from larf_dagster.pipeline.results import Samples, Source
from larf_dagster.progress import progress
from larf_dagster.settings import ReadingSettings
from larf_dagster.store.artifacts import Artifacts

_ROWS_AT_ONCE = 512
_PROBLEMS_SHOWN = 5
_UNREAD: dict[str, Any] = {"tokens": [], "turns": [], "refusals": [], "length": 0}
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
    }
)


def prepare_samples(
    source: Source, reading: ReadingSettings, encoder: Encoder, artifacts: Artifacts
) -> Samples:
    tally = Tally()

    def samples() -> Iterator[dict[str, Any]]:
        for position, row in enumerate(source.read(reading, artifacts)):
            tally.add(row)
            known = {"row": position, "line": row.line, "row_hash": row.hash} | _UNREAD
            try:
                yield known | _encoded(row, encoder, tally.remarks)
            except RowError as error:
                yield known | {"problem": str(error)}

    def write(target: Path) -> None:
        rows = samples()
        with pq.ParquetWriter(target, _SCHEMA) as file, progress("Reading", source.rows) as advance:
            while chunk := list(islice(rows, _ROWS_AT_ONCE)):
                file.write_table(pa.Table.from_pylist(chunk, _SCHEMA))
                advance(len(chunk))

    file = artifacts.save(".parquet", write)
    columns = ["row", "line", "row_hash", "problem", "exemption", "length"]
    table = pq.read_table(artifacts.path(file), columns=columns)
    valid = table.filter(pc.field("problem").is_null())
    problems = table.filter(pc.field("problem").is_valid())[:_PROBLEMS_SHOWN].to_pylist()
    return Samples(
        rows=len(table),
        valid=len(valid),
        exempt=len(valid["exemption"].drop_null()),
        duplicates=len(valid) - len(valid["row_hash"].unique()),
        tokens=pc.sum(table["length"]).as_py(),
        first_problems=tuple(
            f"{source.place(p['row'], p['line'])}: {p['problem']}" for p in problems
        ),
        reading=reading,
        layouts=tally.layouts,
        remarks=tally.remarks,
        # A key that one row alone has could be that row's text, which is never stored.
        unread=tuple(tally.unread_fields(at_least=2)),
        preferences=tally.preferences,
        labelled_share=tally.labelled_share,
        file=file,
    )


def read_samples(
    samples: Samples, artifacts: Artifacts, at_once: int, wanted: NDArray[np.bool_]
) -> Iterator[list[Sample]]:
    """The wanted ones among each `at_once` rows."""
    with pq.ParquetFile(artifacts.path(samples.file)) as file:
        columns = ["row", "row_hash", "tokens", "turns", "refusals"]
        for batch in file.iter_batches(at_once, columns=columns):
            yield [
                Sample(r["row_hash"], r["tokens"], [Turn(**t) for t in r["turns"]], r["refusals"])
                for r in batch.filter(wanted[batch["row"].to_numpy()]).to_pylist()
            ]


def _encoded(row: Row, encoder: Encoder, remarks: Counter[str]) -> dict[str, Any]:
    encoded = encoder.encode(row.conversation)
    remarks.update((*encoded.fitted.changes, *row.doubts))
    if not encoded.turns:
        return {"exemption": UNDESIRABLE}
    sample = Sample.of(encoded, row.hash)
    return vars(sample) | {
        "length": len(sample.tokens),
        "answer_tokens": sum(sample.lengths),
        "refuses": all(sample.refusals),
        "tokens_hash": sample.tokens_hash,
    }
