"""Record layouts. To add one, write its reading function here and list it in `LAYOUTS`."""

from collections.abc import Callable

from larf_dagster.data.conversation import Conversation
from larf_dagster.data.layouts.fields import Fields, refuse_unread
from larf_dagster.data.layouts.instruction import read_instruction
from larf_dagster.data.layouts.messages import read_messages
from larf_dagster.errors import RowError

# By the field that marks each. The first whose field a record fills reads it.
LAYOUTS: dict[str, Callable[[Fields], Conversation]] = {
    "messages": read_messages,
    "instruction": read_instruction,
}


def read_conversation(fields: Fields) -> Conversation:
    for marker, read in LAYOUTS.items():
        if fields.get(marker) is not None:
            refuse_unread(fields, "tools", "functions", "images")
            return read(fields)
    raise RowError(f"no known layout: it has no {' or '.join(f'`{m}`' for m in LAYOUTS)} field")
