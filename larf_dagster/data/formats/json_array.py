"""One JSON array of objects, cut into records without being parsed or held whole.

A parser would lose each record's own bytes, and would let one bad record spoil the rest.
"""

import mmap
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from larf_dagster.data.formats.base import DamagedFileError, Record
from larf_dagster.data.formats.json_text import JsonText, skip_byte_order_mark

# A string is matched whole so that the brackets and commas inside it are passed over.
_STRUCTURE = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{},"]', re.DOTALL)
_MORE_TEXT = re.compile(rb"\S")
_OPENING = re.compile(rb"\[\s*[{\]]")
_FIRST_OF_SEVERAL_LINES = re.compile(rb"\[[^\r\n]*\][ \t\r]*\n\s*[\[{]")


class JsonArray(JsonText):
    name = "JSON"

    def claims(self, head: bytes, suffix: str) -> bool:
        # In a file named .jsonl, a bracket alone is more likely to be a damaged first line.
        opens = _OPENING.match(head) if suffix == ".jsonl" else head.startswith(b"[")
        return bool(opens) and not _FIRST_OF_SEVERAL_LINES.match(head)

    def records(self, path: Path) -> Iterator[Record]:
        """A record keeps the white space before it, so that a copy keeps its indentation."""
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = text.find(b"[")
            line = text[:end].count(b"\n") + 1
            while text[end] != ord("]"):
                start, end = end + 1, _element_end(text, end + 1)
                raw = text[start:end] if end >= 0 else text[start : start + 100]
                first_line = line + raw[: len(raw) - len(raw.lstrip())].count(b"\n")
                if end < 0:
                    raise DamagedFileError(
                        f"is cut off, or has an unmatched quote or bracket, from line {first_line}"
                    )
                if raw.strip():
                    yield Record(first_line, raw.rstrip())
                line += raw.count(b"\n")
            if _MORE_TEXT.search(text, end + 1):
                raise DamagedFileError(f"has more text after its array closes at line {line}")

    def write(self, like: Path, target: Path, records: Iterable[Record]) -> None:
        with like.open("rb") as original, target.open("wb") as file:
            file.write(skip_byte_order_mark(original) + b"[")
            newline = b"\r\n" if original.readline(4096).endswith(b"\r\n") else b"\n"
            for index, record in enumerate(records):
                file.write(b"," + record.raw if index else record.raw)
            file.write(newline + b"]" + newline)


def _element_end(text: mmap.mmap, start: int) -> int:
    """The place of the comma or bracket that ends the element at `start`, or -1."""
    depth = 0
    for match in _STRUCTURE.finditer(text, start):
        token = match[0]
        if depth == 0 and token in (b",", b"]"):
            return match.start()
        depth += (token in (b"[", b"{")) - (token in (b"]", b"}"))
        if depth < 0 or token == b'"':
            break
    return -1
