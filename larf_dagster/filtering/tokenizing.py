"""Turn records into the lines of the samples table. Workers run this, so it imports no torch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from larf_dagster.basics.errors import RowError
from larf_dagster.data.layouts.preferences import UNDESIRABLE
from larf_dagster.data.rows import Row, RowCursor
from larf_dagster.data.tally import Tally
from larf_dagster.method.sample import Sample
from larf_dagster.model.encoding import Encoder
from larf_dagster.model.turns import Turn

_NO_TOKENS: dict[str, Any] = {"tokens": [], "turns": [], "refusals": [], "length": 0}
SCHEMA = pa.schema(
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


class Tokenized(NamedTuple):
    """Consecutive lines of the table, as if the file had no other rows."""

    lines: pa.RecordBatch
    tally: Tally


@dataclass(frozen=True)
class Tokenizing:
    rows: RowCursor
    encoder: Encoder

    def __call__(self, positions: range) -> Tokenized:
        tally = Tally()
        lines = list(self._lines(positions, tally))
        return Tokenized(pa.RecordBatch.from_pylist(lines, SCHEMA), tally)

    def _lines(self, positions: range, tally: Tally) -> Iterator[dict[str, Any]]:
        for position, row in enumerate(self.rows.read(positions), positions.start):
            known = {"row": position, "line": row.line, "row_hash": row.hash} | _NO_TOKENS
            known["unread"] = tally.add(row)
            try:
                yield known | self._encoded(row, tally.remarks)
            except RowError as error:
                yield known | {"problem": str(error)}

    def _encoded(self, row: Row, remarks: Counter[str]) -> dict[str, Any]:
        encoded = self.encoder.encode(row.conversation)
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
