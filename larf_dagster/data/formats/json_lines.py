"""JSON Lines: one object on each line. A blank line is not a record."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from larf_dagster.data.formats.base import DamagedFileError, Record
from larf_dagster.data.formats.json_text import JsonText, skip_byte_order_mark


class JsonLines(JsonText):
    name = "JSON Lines"

    def claims(self, head: bytes, suffix: str) -> bool:
        if re.match(rb'\{[ \t\r]*\n\s*"', head):
            raise DamagedFileError(
                "starts with an object that is spread over several lines: put the records in one "
                "top-level array, or each on a line of its own"
            )
        if re.match(rb"[^\n]*\}\r\{", head):
            raise DamagedFileError("ends its lines with CR alone: save it with LF or CRLF")
        # The suffix counts too, so that a damaged first line costs one row and not the file.
        return head.startswith(b"{") or suffix in {".jsonl", ".ndjson", ".json"}

    def records(self, path: Path) -> Iterator[Record]:
        with path.open("rb") as file:
            skip_byte_order_mark(file)
            yield from (Record(line, raw) for line, raw in enumerate(file, 1) if raw.strip())

    def write(self, like: Path, target: Path, records: Iterable[Record]) -> None:
        with like.open("rb") as original, target.open("wb") as file:
            mark = skip_byte_order_mark(original)
            for record in records:  # a mark with nothing after it is a bad line to other tools
                file.write(mark + record.raw)
                mark = b""
