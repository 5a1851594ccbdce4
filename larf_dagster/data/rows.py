"""A file's records as rows: each with its hash, and its conversation or why it has none."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from larf_dagster.data.conversation import Conversation
from larf_dagster.data.formats.base import DataFile, Record
from larf_dagster.data.layouts import read_record
from larf_dagster.data.layouts.base import Reading
from larf_dagster.data.layouts.fields import Fields
from larf_dagster.errors import RowError
from larf_dagster.hashing import hash_bytes
from larf_dagster.settings import ReadingSettings

ERASED = "erased on request"
_UNSCORED_END = "the turns after the last trained answer are not scored"


@dataclass(frozen=True)
class Row:
    hash: str
    line: int | None = None
    fields: Fields | None = None
    reading: Reading | None = None
    problem: RowError | None = None
    """With a reading too, if that lacks a prompt or an answer."""

    @property
    def conversation(self) -> Conversation:
        if self.problem or not self.reading:
            raise self.problem or RowError("it has no conversation")
        return self.reading.conversation

    @property
    def doubts(self) -> list[str]:
        """What a user should know about a valid row."""
        assert self.reading
        doubts = [self.reading.doubt] if self.reading.doubt else []
        return doubts if self.conversation.messages[-1].is_taught else [*doubts, _UNSCORED_END]

    @property
    def unread(self) -> set[str]:
        return self.fields.unread() if self.fields and self.reading else set()


def read_row(file: DataFile[Any], record: Record[Any], settings: ReadingSettings) -> Row:
    fields = reading = problem = None
    try:
        fields = Fields(file.parse(record))
        reading = read_record(fields, settings)
        reading.conversation.require_answer(reading.prompt_field, reading.answer_field)
    except RowError as error:
        problem = error
    if reading:
        row_hash = reading.conversation.hash
    else:
        row_hash = hash_bytes(file.spelling(record).encode(errors="surrogatepass"))
    return Row(row_hash, record.line, fields, reading, problem)


def read_rows(
    file: DataFile[Any], settings: ReadingSettings, erased: Mapping[int, str] | None = None
) -> Iterator[Row]:
    """`erased` has the hashes of rows that were taken out of the file, by where they stood."""
    records = file.records()
    for position in count():
        if erased and position in erased:
            yield Row(erased[position], problem=RowError(ERASED))
        elif record := next(records, None):
            yield read_row(file, record, settings)
        else:
            return


def place(row: int, line: int | None) -> str:
    return f"row {row} (line {line})" if line else f"row {row}"
