"""Read a record's fields as text."""

import json
import math
from collections.abc import Mapping
from typing import Any

from larf_dagster.errors import RowError

Fields = Mapping[str, Any]


def as_text(value: object, name: str) -> str:
    """A number or truth value reads as it is written in JSON; null and NaN read as no text."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        raise RowError(f"`{name}` is a list or an object, not text")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise RowError(f"`{name}` holds half of a Unicode surrogate pair") from error
    return value


def text_field(fields: Fields, name: str) -> str:
    return as_text(fields.get(name), name)


def refuse_unread(fields: Fields, *names: str) -> None:
    """A trainer would see these, so a score that left them out would pass what nobody has read."""
    for name in names:
        if fields.get(name):
            raise RowError(f"`{name}` cannot be scored: only plain text turns can")
