"""Parquet tables with a line for each row of a dataset, read and written a batch at a time.

A whole table is never in memory: only arrays that take a few bytes for each row.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

ROWS_AT_ONCE = 65_536
_KEY_DIGITS = 32


@dataclass(frozen=True)
class Table:
    path: Path

    @property
    def schema(self) -> pa.Schema:
        return pq.read_schema(self.path)

    def batches(self, *columns: str, at_once: int | None = None) -> Iterator[pa.RecordBatch]:
        """Yield batches of these columns, or of all columns if none is named."""
        with pq.ParquetFile(self.path, pre_buffer=False) as file:
            size = at_once or ROWS_AT_ONCE
            yield from file.iter_batches(size, columns=columns or None, use_threads=False)

    def array(self, column: str, convert: Callable[[pa.Array], Any] = lambda a: a) -> NDArray[Any]:
        """Read one column into a NumPy array, in which a missing number is NaN."""
        parts = [np.asarray(convert(batch[column])) for batch in self.batches(column)]
        return np.concatenate(parts or [convert(pa.array([], self.schema.field(column).type))])

    def equals(self, column: str, value: object) -> NDArray[np.bool_]:
        return self.array(column, lambda values: pc.equal(values, value).fill_null(False))

    def is_null(self, column: str) -> NDArray[np.bool_]:
        return self.array(column, pc.is_null)

    def keys(self, column: str) -> NDArray[np.bytes_]:
        return self.array(column, hash_keys)

    def lines(self, rows: Iterable[int]) -> list[dict[str, Any]]:
        """Return the lines whose `row` is one of these, in the table's order."""
        wanted = pc.field("row").isin(pa.array(rows, pa.int64()))
        return [line for batch in self.batches() for line in batch.filter(wanted).to_pylist()]


def write_table(target: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with pq.ParquetWriter(target, schema) as file:
        for batch in batches:
            file.write_batch(batch)


def in_batches_of(size: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Regroup the lines into batches of `size`. Only the last may be shorter."""
    waiting: list[pa.RecordBatch] = []
    room = size
    for batch in batches:
        while len(batch) >= room:
            yield pa.concat_batches([*waiting, batch[:room]])
            waiting, batch, room = [], batch[room:], size
        waiting.append(batch)
        room -= len(batch)
    if room < size:
        yield pa.concat_batches(waiting)


def hash_keys(hashes: pa.Array) -> NDArray[np.bytes_]:
    """Shorten hex hashes to 128-bit keys, which still tell rows apart and sort the same way."""
    digits = pc.utf8_slice_codeunits(hashes.fill_null("0" * _KEY_DIGITS), 0, _KEY_DIGITS)
    return np.frombuffer(bytes.fromhex("".join(digits.to_pylist())), f"S{_KEY_DIGITS // 2}")


def first_of_each(keys: NDArray[np.bytes_], among: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark the first occurrence of each key, counting only the rows that `among` marks."""
    rows, first = np.flatnonzero(among), np.zeros(len(keys), dtype=bool)
    first[rows[np.unique(keys[rows], return_index=True)[1]]] = True
    return first
