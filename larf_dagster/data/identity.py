"""A record's hash, and the marker that takes the place of a record that had to be erased."""

import json
import re
from collections.abc import Container, Iterable

from larf_dagster.data.conversation import Conversation
from larf_dagster.data.formats.base import Format, Record
from larf_dagster.data.layouts import read_conversation
from larf_dagster.errors import RowError
from larf_dagster.hashing import hash_bytes

ERASED = "erased on request"

_MARKER = re.compile(rb'\s*\{"larf_erased": "([0-9a-f]{64})"\}\s*')


def identify(record: Record, format: Format) -> tuple[str, Conversation | RowError]:
    """Its hash, and its conversation or why it has none."""
    if marker := _MARKER.fullmatch(record.raw):
        return marker[1].decode(), RowError(ERASED)
    try:
        conversation = read_conversation(format.parse(record))
    except RowError as error:
        return hash_bytes(record.raw.strip()), error
    return conversation.hash, conversation


def markers_for(
    records: Iterable[Record], format: Format, barred: Container[str]
) -> dict[int, bytes]:
    """By row, for those that still hold the text of a barred row."""
    hashes = (None if _MARKER.fullmatch(r.raw) else identify(r, format)[0] for r in records)
    return {
        row: json.dumps({"larf_erased": row_hash}).encode()
        for row, row_hash in enumerate(hashes)
        if row_hash and row_hash in barred
    }
