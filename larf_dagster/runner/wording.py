"""Wording that the commands and their runs share."""

from collections.abc import Iterator, Mapping, Sequence

from larf_dagster.data.formats.base import Dialect
from larf_dagster.settings.fields import ReadingSettings

_MOST_FIELDS_LISTED = 100


def line(label: str, text: str) -> str:
    return f"{label:<11}{text}"


def part_lines(parts: Sequence[tuple[str, str]]) -> list[str]:
    """Lay out a conversation's parts, with each label on the first line of its text."""
    return [
        line("" if number else label, piece)
        for label, content in parts
        for number, piece in enumerate(content.split("\n"))
    ]


def rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def listed_fields(names: Sequence[str]) -> str:
    listed = ", ".join(name or '""' for name in names[:_MOST_FIELDS_LISTED])
    more = len(names) - _MOST_FIELDS_LISTED
    return f"{listed} and {more:,} more, which --json lists" if more > 0 else listed


def describe_layouts(layouts: Mapping[str, int]) -> str:
    if len(layouts) > 1:
        return ", ".join(f"{name} ({rows(count)})" for name, count in layouts.items())
    return next(iter(layouts), "no known layout")


def reading_notes(
    dialect: Dialect, settings: ReadingSettings, remarks: Mapping[str, int]
) -> Iterator[str]:
    """Yield a note for each guess that was made in reading a file, for the user to check."""
    if dialect.is_code_page and not settings.encoding:
        yield (
            f"Note: it is not UTF-8, and was read as {dialect.encoding}. If `larf check --show` "
            "shows wrong letters, give --encoding."
        )
    for remark, count in remarks.items():
        yield f"Note: in {rows(count)}, {remark}."
