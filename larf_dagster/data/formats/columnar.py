"""Parquet and Arrow. A copy has the same schema, so every value keeps its type."""

import json
import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from larf_dagster.data import limits
from larf_dagster.data.formats.base import DataFile, Record, named_cells
from larf_dagster.errors import DamagedFileError, RowError, gist

# Few, because a dictionary of one huge value takes its size again in every row that is decoded.
_ROWS_AT_ONCE = 256
_ROW_GROUP_BYTES = 32 << 20


class Place(NamedTuple):
    batch: pa.RecordBatch
    row: int


class Columnar(DataFile[Place]):
    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def _batches(self) -> Iterator[pa.RecordBatch]: ...

    @abstractmethod
    def _writer(self, target: Path) -> Any: ...

    def records(self) -> Iterator[Record[Place]]:
        rows = size = 0
        with self._reading():
            for batch in self._batches():
                if not batch.schema.names:  # this also finds a name that is not UTF-8
                    raise DamagedFileError("has no columns")
                limits.require_expanded_size(size := size + batch.nbytes, self.path)
                may_be_large = batch.nbytes > limits.RECORD_SIZE
                for row in range(len(batch)):
                    record = Record(None, Place(batch, row))
                    # A slice's size takes in any dictionary or buffer that it shares.
                    if may_be_large and batch.slice(row, 1).nbytes > limits.RECORD_SIZE:
                        limits.require_record_size(len(self.spelling(record)), f"at row {rows}")
                    rows += 1
                    yield record

    def parse(self, record: Record[Place]) -> dict[str, Any]:
        batch, row = record.raw
        try:
            return named_cells(batch.schema.names, (_plain(c[row]) for c in batch.columns))
        except (ValueError, OverflowError) as error:
            raise RowError("it has text that is not UTF-8, or a value out of range") from error

    def write(self, target: Path, records: Iterable[Record[Place]]) -> None:
        with self._writer(target) as writer:
            pending, size = [], 0
            for _, group in groupby((r.raw for r in records), lambda place: id(place.batch)):
                places = list(group)
                pending.append(_rows_of(places[0].batch, [place.row for place in places]))
                if (size := size + pending[-1].nbytes) > self._bytes_at_once:
                    writer.write_table(pa.Table.from_batches(pending, self.schema))
                    pending, size = [], 0
            writer.write_table(pa.Table.from_batches(pending, self.schema))

    def spelling(self, record: Record[Place]) -> str:
        try:
            return repr(self.parse(record))
        except RowError:
            return str(record.raw.batch.slice(record.raw.row, 1).serialize().hex())

    @property
    def shape(self) -> object:
        return self.schema.remove_metadata()

    @property
    def _bytes_at_once(self) -> float:
        return _ROW_GROUP_BYTES

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise DamagedFileError(f"is cut off or damaged ({gist(error)})") from error


class Parquet(Columnar):
    format = "Parquet"

    @cached_property
    def schema(self) -> pa.Schema:
        with self._reading(), self._open() as file:
            return file.schema_arrow

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            limits.require_expanded_size(sum(group.total_byte_size for group in groups), self.path)
            yield from file.iter_batches(_ROWS_AT_ONCE, use_threads=False)

    def _open(self) -> Any:
        return pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False)

    def _writer(self, target: Path) -> Any:
        return pq.ParquetWriter(target, self.schema)


class ArrowStream(Columnar):
    """As `datasets` caches it."""

    format = "Arrow stream"

    @cached_property
    def schema(self) -> pa.Schema:
        with self._reading(), pa.memory_map(str(self.path)) as file:
            return pa.ipc.open_stream(file).schema

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with pa.memory_map(str(self.path)) as file:
            yield from map(_validated, pa.ipc.open_stream(file))

    def _writer(self, target: Path) -> Any:
        return pa.ipc.new_stream(str(target), self.schema)


class ArrowFile(Columnar):
    """Also called Feather."""

    format = "Arrow file"

    @cached_property
    def schema(self) -> pa.Schema:
        with self._reading(), pa.memory_map(str(self.path)) as file:
            return pa.ipc.open_file(file).schema

    def _batches(self) -> Iterator[pa.RecordBatch]:
        with pa.memory_map(str(self.path)) as file:
            reader = pa.ipc.open_file(file)
            yield from map(_validated, map(reader.get_batch, range(reader.num_record_batches)))

    def _writer(self, target: Path) -> Any:
        options = pa.ipc.IpcWriteOptions(unify_dictionaries=True)
        return pa.ipc.new_file(str(target), self.schema, options=options)

    @property
    def _bytes_at_once(self) -> float:
        """A file has one dictionary for each column, so it must be written in one go."""
        return math.inf if "dictionary<" in str(self.schema.types) else _ROW_GROUP_BYTES


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts a file's offsets, and a bad one would crash the process."""
    batch.validate(full=True)
    return batch


def _rows_of(batch: pa.RecordBatch, rows: list[int]) -> pa.RecordBatch:
    # These would bring along the text of the rows that were left out.
    columns = [
        pa.array([column[row].as_py() for row in rows], column.type)
        if re.search("_view|ordered=0", str(column.type))
        else column.take(rows)
        for column in batch.columns
    ]
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _plain(scalar: pa.Scalar) -> Any:
    """A struct has every key that any row has, so its nulls are no part of this row."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        return {name: _plain(member) for name, member in scalar.items() if member.is_valid}
    if isinstance(scalar, pa.MapScalar):
        return {str(entry[0].as_py()): _plain(entry[1]) for entry in scalar.values}
    if isinstance(scalar, pa.ListScalar):
        return list(map(_plain, scalar.values))
    return json.loads(scalar.as_py()) if isinstance(scalar.type, pa.JsonType) else scalar.as_py()
