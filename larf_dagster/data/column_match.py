"""Tell whether a record has some value in a column, whatever type its format gave that value.

The value can be personal data, so nothing here puts it in a message.
"""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from larf_dagster.basics.errors import InputError, RowError
from larf_dagster.data.layouts.literals import decoded
from larf_dagster.data.names import normalize_name

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


@dataclass(frozen=True)
class ColumnValue:
    column: str
    """A column's name, or a path of names with dots between them."""
    value: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "ColumnValue":
        column, _, value = text.partition("=")
        return cls.of(column, value)

    @classmethod
    def of(cls, column: str, value: object) -> "ColumnValue":
        text = _as_text(value)
        if not (column.strip() and text):
            raise InputError("Give --where a column and its value, as in customer_id=VALUE.")
        return cls(column.strip(), text)

    def cells(self, record: object) -> list[Any]:
        """List the record's values in this column. It is empty if there is no such column."""
        return list(_at(record, self.column.split(".")))

    def is_among(self, cells: Sequence[Any]) -> bool:
        return any(self._equals(value) for cell in cells for value in (cell, *_items(cell)))

    def is_in_text(self, text: str, *, is_flat: bool) -> bool:
        """Search a record that cannot be parsed: for a cell of a table, or for a key of JSON."""
        value = rf"{re.escape(self.value)}(\.0+)?"
        if is_flat:
            return bool(re.search(rf'(^|[,;\t|])[" ]*{value}[" \r\n]*($|[,;\t|])', text))
        key = re.escape(self.column.rpartition(".")[2])
        pattern = rf"""["'.](?i:{key})["']\s*:[\s\[]*(["']{value}(["']|\s*$)|{value}(?![\w.]))"""
        return bool(re.search(pattern, text))

    def is_quoted_in(self, text: str) -> bool:
        pattern = rf"(?<!\w)(?<!\d[-./:]){re.escape(self.value)}(?!\w|[-./:]\d)"
        return bool(re.search(pattern, text, re.IGNORECASE))

    def _equals(self, value: object) -> bool:
        if isinstance(value, float | Decimal) and _NUMBER.fullmatch(self.value):
            return math.isfinite(value) and Decimal(str(value)) == Decimal(self.value)
        if isinstance(value, datetime) and value.time() == time():  # a sheet has no plain dates
            return self.value in (str(value), value.isoformat(), str(value.date()))
        if isinstance(value, datetime):
            return self.value in (str(value), value.isoformat())
        return _as_text(value) == self.value


def _as_text(value: object) -> str:
    """Write a single value as text. pandas saves 42 as 42.0 if its column has a gap."""
    if value is None or isinstance(value, dict | list):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = unicodedata.normalize("NFC", text.strip())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def _at(holder: Any, path: Sequence[str]) -> Iterator[Any]:
    """Follow a path through objects, lists and JSON in a cell. A key may itself have dots."""
    holder = _nested(holder)
    if isinstance(holder, list):
        for item in holder:
            yield from _at(item, path)
    elif isinstance(holder, dict):
        for length in range(1, len(path) + 1):
            wanted, rest = _name(".".join(path[:length])), path[length:]
            for value in (v for key, v in holder.items() if _name(str(key)) == wanted):
                yield from _at(value, rest) if rest else [value]


def _items(cell: object) -> list[Any]:
    return items if isinstance(items := _nested(cell), list) else []


def _nested(value: object) -> object:
    with suppress(RowError):
        return decoded(value)
    return value


def _name(key: str) -> tuple[bool, str]:
    """Match names as the layouts do, except that a database's `_id` is not `id`."""
    return key.lstrip().startswith("_"), normalize_name(key)
