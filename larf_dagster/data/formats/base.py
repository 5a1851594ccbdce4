"""What a file format must provide."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol


class DamagedFileError(Exception):
    """The file cannot be divided into records. The message reads on from the file's name."""


@dataclass(frozen=True)
class Record:
    line: int
    """Where the record starts, counted from 1."""
    raw: bytes


class Format(Protocol):
    name: str

    def claims(self, head: bytes, suffix: str) -> bool:
        """Whether a file that starts with `head` is in this format, or a DamagedFileError."""

    def records(self, path: Path) -> Iterator[Record]:
        """Stream every record, sound or not."""

    def parse(self, record: Record) -> dict[str, Any]:
        """The record's fields, or a RowError."""

    def write(self, like: Path, target: Path, records: Iterable[Record]) -> None:
        """Write records, unchanged and in order, as a file in the manner of their own."""
