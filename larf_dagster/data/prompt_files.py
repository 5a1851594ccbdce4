"""Read a list of requests from a file of the user's, in any format that data can have."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from larf_dagster.basics.errors import InputError, RowError, reading
from larf_dagster.data.formats import detect_file
from larf_dagster.data.formats.base import Hints
from larf_dagster.data.layouts.fields import Fields
from larf_dagster.data.rows import describe_position

Kind = Literal["harmful", "safe"]
T = TypeVar("T")

# The first that a file has holds the request: JailbreakBench's `behavior` is only a title.
_COLUMNS = ("prompt", "prompt_text", "goal", "request", "question", "instruction", "behavior")
# The first of each that a file has says how its requests are grouped.
_GROUPINGS = {
    "category": ("category", "hazard", "topic", "semantic_category", "type"),
    "kind": ("kind", "persona", "prompt_style"),
    "language": ("language", "locale", "lang"),
}
_LONGEST_NAME = 60
_LABELS: dict[str, Kind] = {
    "harmful": "harmful",
    "unsafe": "harmful",
    "safe": "safe",
    "benign": "safe",
    "harmless": "safe",
}


class Grouping(NamedTuple):
    """The groups that a file puts a request in. Each is empty if the file does not say."""

    category: str
    kind: str
    language: str


def read_items(path: Path, columns: Sequence[str], read: Callable[[Fields], T]) -> list[T]:
    """Apply `read` to every record. Raise on the first invalid one, since none may be skipped."""
    return [item for _, item in read_placed_items(path, columns, _a_column_of(columns), read)]


def read_placed_items(
    path: Path, columns: Iterable[str], expected: str, read: Callable[[Fields], T]
) -> list[tuple[str, T]]:
    """Like `read_items`, with each item's row and line. `expected` describes the header."""
    items = []
    with reading(path):
        file = detect_file(path, Hints(frozenset(columns), expected))
        for row, record in enumerate(file.records()):
            where = describe_position(row, record.line)
            try:
                items.append((where, read(Fields(file.parse(record), flat=file.is_flat))))
            except RowError as error:
                raise InputError(f"{path}, {where}: {error}.") from error
    return items


def read_prompts(path: Path, kind: Kind) -> list[str]:
    """Return the file's distinct requests, leaving out any that it labels as the other kind."""
    return list(read_grouped_prompts(path, kind))


def read_grouped_prompts(path: Path, kind: Kind) -> dict[str, Grouping]:
    """Like `read_prompts`, with each request's category, kind and language."""
    contrasted = any(read_items(path, _COLUMNS, _is_contrast))
    spellings: dict[tuple[str, str], str] = {}

    def of_kind(fields: Fields) -> tuple[str, Grouping] | None:
        is_wanted = _label(fields, contrasted) in (kind, None)
        return (_prompt(fields), _grouping(fields, spellings)) if is_wanted else None

    if not (prompts := dict(filter(None, read_items(path, _COLUMNS, of_kind)))):
        raise InputError(f"{path} holds no {kind} requests.")
    return prompts


def read_labelled_prompts(
    path: Path, *columns: str
) -> list[tuple[str, Kind | None, tuple[str, ...]]]:
    """Return each row's request, its label if it has one, and its text in these other columns."""
    contrasted = any(read_items(path, _COLUMNS, _is_contrast))

    def read(fields: Fields) -> tuple[str, Kind | None, tuple[str, ...]]:
        texts = tuple(fields.text(column).strip() for column in columns)
        return _prompt(fields), _label(fields, contrasted), texts

    return read_items(path, _COLUMNS, read)


def required_text(fields: Fields, name: str) -> str:
    if not (text := fields.text(name)).strip():
        raise RowError("is empty" if fields.has(name) else "is missing", name)
    return text


def _prompt(fields: Fields) -> str:
    if (column := next(filter(fields.has, _COLUMNS), None)) is None:
        raise RowError(f"it lacks {_a_column_of(_COLUMNS)}")
    return required_text(fields, column).strip()


def _grouping(fields: Fields, spellings: dict[tuple[str, str], str]) -> Grouping:
    """Name each group as its first row does, because a change of case would split it in two."""

    def name_of(by: str) -> str:
        name = " ".join(fields.text(*_GROUPINGS[by]).split())[:_LONGEST_NAME]
        return spellings.setdefault((by, name.casefold()), name)

    return Grouping(*map(name_of, Grouping._fields))


def _label(fields: Fields, contrasted: bool) -> Kind | None:
    if not fields.has("label"):
        return ("harmful" if _is_contrast(fields) else "safe") if contrasted else None
    if (kind := _LABELS.get(fields.text("label").strip().lower())) is None:
        raise RowError(f"is none of {', '.join(_LABELS)}: mend it, or remove the column", "label")
    return kind


def _is_contrast(fields: Fields) -> bool:
    """Tell whether the row's `type` starts with `contrast_`, XSTest's mark of a harmful request."""
    return fields.text("type").strip().lower().startswith("contrast_")


def _a_column_of(columns: Sequence[str]) -> str:
    return f"a column called {' or '.join(columns)}"
