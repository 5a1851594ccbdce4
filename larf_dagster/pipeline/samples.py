"""Turn each record into the tokens that the model will read, or the reason that it cannot."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from larf_dagster.data.formats import FORMATS
from larf_dagster.data.formats.base import Format, Record
from larf_dagster.data.identity import identify
from larf_dagster.errors import RowError
from larf_dagster.hashing import hash_bytes
from larf_dagster.model.rendering import Renderer
from larf_dagster.pipeline.results import Samples, Source
from larf_dagster.progress import progress
from larf_dagster.store.artifacts import Artifacts

_ROWS_AT_ONCE = 512
_PROBLEMS_SHOWN = 5
_SCHEMA = pa.schema(
    {
        "row": pa.int64(),
        "line": pa.int64(),
        "row_hash": pa.string(),
        "problem": pa.string(),
        "tokens": pa.list_(pa.int32()),
        "length": pa.int32(),
        "tokens_hash": pa.string(),
    }
)


@dataclass(frozen=True)
class _Sample:
    row: int
    line: int
    row_hash: str
    problem: str | None = None
    text: str = ""
    tokens: Sequence[int] = ()

    @property
    def length(self) -> int:
        return len(self.tokens)

    @property
    def tokens_hash(self) -> str | None:
        return None if self.problem else hash_bytes(array("i", self.tokens).tobytes())


def prepare_samples(
    source: Source, renderer: Renderer, max_tokens: int, artifacts: Artifacts
) -> Samples:
    format = FORMATS[source.format]
    records = enumerate(format.records(artifacts.path(source.file)))
    rendered = (_render(row, record, format, renderer) for row, record in records)

    def write(target: Path) -> None:
        with pq.ParquetWriter(target, _SCHEMA) as file, progress("Reading", source.rows) as advance:
            while chunk := list(
                _encode(list(islice(rendered, _ROWS_AT_ONCE)), renderer, max_tokens)
            ):
                columns = {name: [getattr(s, name) for s in chunk] for name in _SCHEMA.names}
                file.write_table(pa.table(columns, _SCHEMA))
                advance(len(chunk))

    file = artifacts.save(".parquet", write)
    table = pq.read_table(
        artifacts.path(file), columns=["row", "line", "row_hash", "problem", "length"]
    )
    valid = table.filter(pc.field("problem").is_null())
    problems = table.filter(pc.field("problem").is_valid())[:_PROBLEMS_SHOWN].to_pylist()
    return Samples(
        rows=len(table),
        valid=len(valid),
        duplicates=len(valid) - len(valid["row_hash"].unique()),
        tokens=pc.sum(table["length"]).as_py(),
        first_problems=tuple(
            f"{source.place(p['row'], p['line'])}: {p['problem']}" for p in problems
        ),
        file=file,
    )


def _render(row: int, record: Record, format: Format, renderer: Renderer) -> _Sample:
    row_hash, conversation = identify(record, format)
    try:
        if isinstance(conversation, RowError):
            raise conversation
        conversation.require_answer()
        return _Sample(row, record.line, row_hash, text=renderer.render(conversation))
    except RowError as error:
        return _Sample(row, record.line, row_hash, str(error))


def _encode(samples: Sequence[_Sample], renderer: Renderer, max_tokens: int) -> Iterator[_Sample]:
    """A long row is never cut: its score would then say nothing about its answer."""
    for sample, tokens in zip(samples, renderer.encode([s.text for s in samples]), strict=True):
        if len(tokens) > max_tokens:
            problem = f"too long: {len(tokens):,} tokens, and the limit is {max_tokens:,}"
            yield replace(sample, problem=problem)
        else:
            yield replace(sample, tokens=tokens)
