"""Read a file's records as rows. A row has a hash, and a conversation or the reason it has none."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from larf_dagster.basics.errors import RowError
from larf_dagster.basics.hashing import hash_bytes
from larf_dagster.data.conversation import Conversation
from larf_dagster.data.formats.base import DataFile, Record
from larf_dagster.data.layouts import read_record
from larf_dagster.data.layouts.base import Interpretation
from larf_dagster.data.layouts.fields import Fields
from larf_dagster.data.layouts.objections import require_all_scored
from larf_dagster.settings.fields import ReadingSettings

ERASED = "erased on request"
_UNSCORED_END = "the turns after the last trained answer are not scored"


@dataclass(frozen=True)
class Row:
    hash: str
    line: int | None = None
    interpretation: Interpretation | None = None
    problem: RowError | None = None
    """Why the row is invalid, or None if it is valid.

    An invalid row still has an interpretation if a conversation could be read from it.
    """

    @property
    def conversation(self) -> Conversation:
        if self.problem or not self.interpretation:
            raise self.problem or RowError("it has no conversation")
        return self.interpretation.conversation

    @property
    def warnings(self) -> list[str]:
        """Warnings for the user about how this valid row was read."""
        assert self.interpretation
        warnings = [self.interpretation.warning] if self.interpretation.warning else []
        return (
            warnings if self.conversation.messages[-1].is_trained_on else [*warnings, _UNSCORED_END]
        )

    @property
    def unread(self) -> set[str]:
        return self.interpretation.fields.unread() if self.interpretation else set()


def read_row(file: DataFile[Any], record: Record[Any], settings: ReadingSettings) -> Row:
    interpretation = problem = None
    try:
        interpretation = read_record(Fields(file.parse(record), flat=file.is_flat), settings)
        interpretation.conversation.require_answer(
            interpretation.prompt_field, interpretation.answer_field
        )
        require_all_scored(interpretation, settings)
    except RowError as error:
        problem = error
    row_hash = interpretation.conversation.hash if interpretation else hash_of_bytes(file, record)
    return Row(row_hash, record.line, interpretation, problem)


def hash_of_bytes(file: DataFile[Any], record: Record[Any]) -> str:
    """Return the hash of a record that has no conversation."""
    return hash_bytes(file.record_text(record).encode(errors="surrogatepass"))


@dataclass
class RowCursor:
    """Reads ranges of a file's rows, in rising order, and parses no record between them.

    `erased` maps the position of each row that was erased from the file to its hash. Each is
    read as an invalid row, so that the other rows keep their positions.
    """

    file: DataFile[Any]
    settings: ReadingSettings
    erased: Mapping[int, str]

    def __post_init__(self) -> None:
        self._position, self._records = 0, self.file.records()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy, such as another process gets, opens the file for itself."""
        return type(self), (self.file, self.settings, self.erased)

    def read(self, positions: range) -> Iterator[Row]:
        assert positions.start >= self._position
        for position in range(self._position, positions.stop):
            record = None
            if position not in self.erased and not (record := next(self._records, None)):
                return
            self._position = position + 1
            if position >= positions.start:
                yield (
                    read_row(self.file, record, self.settings)
                    if record
                    else Row(self.erased[position], problem=RowError(ERASED))
                )


def read_rows(
    file: DataFile[Any], settings: ReadingSettings, erased: Mapping[int, str] | None = None
) -> Iterator[Row]:
    """Yield all the file's rows in order."""
    return RowCursor(file, settings, erased or {}).read(range(sys.maxsize))


def read_conversations(file: DataFile[Any], settings: ReadingSettings) -> Iterator[Conversation]:
    """Yield the valid rows. A file that an earlier release kept may have others."""
    return (row.conversation for row in read_rows(file, settings) if not row.problem)


def describe_position(row: int, line: int | None) -> str:
    return f"row {row} (line {line})" if line else f"row {row}"
