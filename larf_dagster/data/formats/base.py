"""What a file format must provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BaseModel

from larf_dagster.data.names import plain_name
from larf_dagster.errors import DamagedFileError

Raw = TypeVar("Raw")

# Lines or rows of titles and notes may come before a table's header.
HEADER_WITHIN = 50


class Dialect(BaseModel, frozen=True):
    """How a file was saved. It is found once, and then holds for every copy of the file's rows."""

    compression: Literal["gzip", "zstd"] | None = None
    encoding: str = "utf-8"
    byte_order_mark: bool = False
    delimiter: str | None = None
    sheet: str | None = None
    header_line: int | None = None
    multiline_cells: bool = True

    @property
    def is_code_page(self) -> bool:
        return not self.encoding.startswith("utf")

    def describe(self, format: str) -> str:
        """With whatever is out of the ordinary."""
        details = (
            self.compression,
            self.encoding != "utf-8" and self.encoding,
            self.delimiter not in (None, ",", "\t") and f"separated by {self.delimiter}",
            self.sheet and f"sheet {self.sheet!r}",
            (self.header_line or 1) > 1 and f"header at line {self.header_line}",
        )
        return ", ".join((format, *(detail for detail in details if detail)))


@dataclass(frozen=True)
class Hints:
    """What a file's content alone may not tell."""

    columns: frozenset[str]
    """Plain names, of which a table's header has at least one."""
    wanted: str
    """The same in a user's words, and what to do without them."""
    sufficient: frozenset[str] = frozenset()
    """Those that need no second one beside them."""
    encoding: str | None = None
    sheet: str | None = None

    def evidence(self, cells: Iterable[object]) -> int:
        """2 for a row that could be a whole header. More is no better: data has such words too."""
        names = {plain_name(cell[:100]) for cell in cells if isinstance(cell, str)}
        return 2 if names & self.sufficient else min(2, len(names & self.columns))

    def header_among(self, rows: Sequence[Sequence[object]]) -> int | None:
        """Counted from 1."""
        evidence = list(map(self.evidence, rows))
        return evidence.index(max(evidence)) + 1 if any(evidence) else None

    def require_only_title_before(self, header: int, rows: Sequence[Sequence[object]]) -> None:
        """What comes before the header is copied unscored, so it must not be another table."""
        width = max(2, _width(rows[header - 1]))
        if sum(_width(row) >= width for row in rows[: header - 1]) > 1:
            raise DamagedFileError(
                f"has full rows above line {header}, the first with {self.wanted}; or remove them"
            )


@dataclass(frozen=True)
class Record(Generic[Raw]):
    line: int | None
    """Where it starts, counted from 1, in a format that has lines."""
    raw: Raw
    """Whatever its format needs to write it again, unchanged."""


@dataclass(frozen=True)
class DataFile(ABC, Generic[Raw]):
    format: ClassVar[str]
    path: Path
    dialect: Dialect

    @abstractmethod
    def records(self) -> Iterator[Record[Raw]]:
        """Stream every record, sound or not."""

    @abstractmethod
    def parse(self, record: Record[Raw]) -> Mapping[str, Any]:
        """The record's fields, or a RowError."""

    @abstractmethod
    def write(self, target: Path, records: Iterable[Record[Raw]]) -> None:
        """Write records, unchanged and in order, as a file in the manner of this one."""

    @abstractmethod
    def spelling(self, record: Record[Raw]) -> str:
        """The record as text, to identify one that has no conversation."""

    @property
    def shape(self) -> object:
        """Files of one format and shape can take each other's records."""
        return None


def named_cells(header: Iterable[str], cells: Iterable[object]) -> dict[str, Any]:
    """Columns that share a name get trailing spaces, so that neither hides the other."""
    fields: dict[str, Any] = {}
    for name, cell in zip(header, cells, strict=False):
        while name in fields:
            name += " "
        fields[name] = cell
    return fields


def _width(cells: Iterable[object]) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in cells)
