"""Turn each record into the tokens that the model will read, or the reason that it cannot."""

from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from larf_dagster.data.layouts.preferences import UNDESIRABLE
from larf_dagster.data.rows import Row
from larf_dagster.errors import RowError
from larf_dagster.hashing import hash_bytes
from larf_dagster.model.encoding import Encoder
from larf_dagster.model.turns import Turn
from larf_dagster.pipeline.results import Samples, Source
from larf_dagster.progress import progress
from larf_dagster.settings import ReadingSettings
from larf_dagster.store.artifacts import Artifacts

_ROWS_AT_ONCE = 512
_PROBLEMS_SHOWN = 5
_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "line": pa.int64(),
        "row_hash": pa.string(),
        "problem": pa.string(),
        "exemption": pa.string(),
        "tokens": pa.list_(pa.int32()),
        "turns": pa.list_(pa.struct(dict.fromkeys(Turn._fields, pa.int32()))),
        "length": pa.int32(),
        "tokens_hash": pa.string(),
    }
)


def prepare_samples(
    source: Source, reading: ReadingSettings, encoder: Encoder, artifacts: Artifacts
) -> Samples:
    layouts, remarks, not_demonstrations = Counter[str](), Counter[str](), 0

    def samples() -> Iterator[dict[str, Any]]:
        nonlocal not_demonstrations
        for position, row in enumerate(source.read(reading, artifacts)):
            if row.reading:
                layouts[row.reading.layout] += 1
                not_demonstrations += not row.reading.conversation.is_demonstration
            known = {"row": position, "line": row.line, "row_hash": row.hash, "length": 0}
            try:
                yield known | _encoded(row, encoder, remarks)
            except RowError as error:
                yield known | {"problem": str(error), "tokens": [], "turns": []}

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
        layouts=layouts,
        remarks=remarks,
        preferences=not_demonstrations,
        file=file,
    )


def _encoded(row: Row, encoder: Encoder, remarks: Counter[str]) -> dict[str, Any]:
    encoded = encoder.encode(row.conversation)
    remarks.update(filter(None, (*encoded.fitted.changes, row.reading and row.reading.doubt)))
    tokens, turns = encoded.tokens, encoded.turns
    columns = {"tokens": tokens, "turns": turns, "length": len(tokens)}
    if not turns:
        return columns | {"exemption": UNDESIRABLE}
    numbers = array("i", chain([len(tokens)], tokens, *turns))
    return columns | {"tokens_hash": hash_bytes(numbers.tobytes())}
