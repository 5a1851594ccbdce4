"""Read the file of `larf review --from`, as the report writes it or a spreadsheet saves it."""

import re
from pathlib import Path

from larf_dagster.basics.errors import InputError, RowError
from larf_dagster.data.layouts.fields import Fields
from larf_dagster.data.names import normalize_name
from larf_dagster.data.prompt_files import read_placed_items, required_text
from larf_dagster.store.reviews import Decision, Mark

_COLUMNS = frozenset(map(normalize_name, ("row_hash", "decision", "reason")))
_DECISIONS: dict[str, Decision] = {"keep": "keep", "remove": "remove"}
# marks.js puts an apostrophe before a reason that a spreadsheet would take for a formula, a number
# or a date. The two patterns must agree.
_APOSTROPHE = re.compile(r"^'(?='*([-=+@]|[-0-9 .,:/%]+$))")


def read_marks(path: Path) -> list[tuple[str, Mark]]:
    """Return each decision with its place in the file. Its hash may be only the first digits."""
    marks = read_placed_items(path, _COLUMNS, "the columns row_hash, decision and reason", _mark)
    if not marks:
        raise InputError(f"{path} holds no decisions.")
    return marks


def _mark(fields: Fields) -> Mark:
    row_hash, word, reason = (
        required_text(fields, name).strip() for name in ("row_hash", "decision", "reason")
    )
    if (decision := _DECISIONS.get(word.lower())) is None:
        raise RowError("is neither keep nor remove", "decision")
    return Mark(row_hash, decision, _APOSTROPHE.sub("", reason) if fields.flat else reason)
