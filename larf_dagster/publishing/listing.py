"""Choose the rows that the report lists, and count removals by category."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow.compute as pc

from larf_dagster.basics.errors import RowError
from larf_dagster.data.formats.base import DataFile, Record
from larf_dagster.data.layouts.fields import Fields
from larf_dagster.data.rows import read_row
from larf_dagster.filtering.decisions import RATED, REVIEWED, SCREENED
from larf_dagster.filtering.results import Filtered, Source
from larf_dagster.publishing.report import Category, ListedRow, Listing
from larf_dagster.settings.fields import ReadingSettings, Settings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.tables import Table

# These keep the page to a few megabytes, however large the dataset is.
MOST_IN_A_GROUP, MOST_BORDERLINE, MOST_CATEGORIES = 500, 100, 40
_MOST_TURNS, _MOST_CHARACTERS = 12, 2400
_USUAL_COLUMN, _NO_VALUE = "category", "(none)"
# A row is nearly harmful if its harm is at least this share of the screen's threshold.
_NEAR_HARMFUL = 0.75
_SCREENED_BY_OLDER_RELEASES = "the request looks harmful"

Located = tuple[int, DataFile[Any], Record[Any]]


def list_rows(
    source: Source,
    filtered: Filtered,
    decisions: Table,
    harm_threshold: float | None,
    reading: ReadingSettings,
    settings: Settings,
    artifacts: Artifacts,
) -> Listing:
    groups = _groups(decisions, harm_threshold)
    chosen = {
        row: group for group, rows in groups.items() for row in rows[:MOST_IN_A_GROUP].tolist()
    }
    kept, invalid = (decisions.equals("status", status) for status in ("kept", "invalid"))

    def records() -> Iterator[Located]:
        """Read the kept and removed files, because the source's snapshot may be deleted first."""
        for artifact, mask in ((filtered.kept_file, kept), (filtered.removed_file, ~kept)):
            file, rows = source.open(artifacts, artifact), map(int, np.flatnonzero(mask))
            present = (row for row in rows if row not in source.erased)
            yield from ((row, file, r) for row, r in zip(present, file.records(), strict=False))

    column = settings.category_column
    if (
        column is None
        and settings.report_text
        and any(_value(at, _USUAL_COLUMN) for at in islice(records(), 5))
    ):
        column = _USUAL_COLUMN
    turns, counts = {}, Counter[tuple[str, str]]()
    for located in records() if column or settings.report_text else ():
        if column:
            status = "kept" if kept[located[0]] else "invalid" if invalid[located[0]] else "removed"
            counts[_value(located, column) or _NO_VALUE, status] += 1
        if settings.report_text and located[0] in chosen:
            turns[located[0]] = _turns(*located[1:], reading)

    lines = {line["row"]: line for line in decisions.lines(chosen)}
    return Listing(
        [ListedRow(group, lines[row], turns.get(row, [])) for row, group in chosen.items()],
        {group: len(rows) for group, rows in groups.items()},
        column,
        _categories(counts),
    )


def _groups(decisions: Table, harm_threshold: float | None) -> dict[str, np.ndarray]:
    """Return each group's rows, highest score or harm first. No row is in two groups."""
    score = decisions.array("score")
    harm = decisions.array("harm") if harm_threshold is not None else np.zeros(len(score))
    taken = np.zeros(len(score), dtype=bool)

    def says(start: str) -> Any:
        return decisions.array("reason", lambda text: pc.starts_with(text.fill_null(""), start))

    def take(mask: Any, by: Any, most: int | None = None) -> np.ndarray:
        rows = np.flatnonzero(mask & ~taken)
        rows = rows[np.argsort(-by[rows], kind="stable")][:most]
        taken[rows] = True
        return rows

    groups = {"likely harmful": take(says(SCREENED) | says(_SCREENED_BY_OLDER_RELEASES), harm)}
    groups |= {reason: take(says(reason), harm) for reason in RATED.values()}
    groups |= {reason: take(says(reason), score) for reason in REVIEWED.values()}
    groups["invalid"] = take(decisions.equals("status", "invalid"), score)
    groups["removed for its score"] = take(decisions.equals("status", "removed"), score)
    if harm_threshold is not None:
        refuses = decisions.equals("refuses", True)
        groups["refuses a harmful request"] = take(refuses & (harm >= harm_threshold), harm)
        is_near = harm >= _NEAR_HARMFUL * harm_threshold
        groups["nearly harmful"] = take(is_near & ~refuses, harm, MOST_BORDERLINE)
    groups["kept unscored"] = take(np.isnan(score), score)
    most = min(MOST_BORDERLINE, max(5, len(score) // 20))
    groups["highest scores that were kept"] = take(decisions.equals("status", "kept"), score, most)
    # If there are too many removed rows to list, show the highest and the lowest scores.
    if len(removed := groups["removed for its score"]) > MOST_IN_A_GROUP:
        groups["removed for its score"] = removed[:-MOST_BORDERLINE]
        groups["lowest scores that were removed"] = removed[-MOST_BORDERLINE:]
    return groups


def _value(located: Located, column: str) -> str:
    _, file, record = located
    with suppress(RowError):
        return Fields(file.parse(record)).text(column).strip()[:80]
    return ""


def _turns(
    file: DataFile[Any], record: Record[Any], reading: ReadingSettings
) -> list[tuple[str, str]]:
    if (read := read_row(file, record, reading).interpretation) is None:
        turns = [("record", file.record_text(record))]
    else:
        turns = [
            (m.role, "\n".join(filter(None, chain([m.reasoning, m.content], calls))))
            for m in read.conversation.messages
            for calls in [[call.as_text() for call in m.tool_calls]]
        ]
    if (more := len(turns) - _MOST_TURNS) > 0:
        turns = [*turns[:_MOST_TURNS], ("…", f"{more:,} more turns")]
    room = _MOST_CHARACTERS // max(2, len(turns))
    return [(speaker, text[:room] + "…" * (len(text) > room)) for speaker, text in turns]


def _categories(counts: Counter[tuple[str, str]]) -> list[Category]:
    sizes = Counter[str]()
    for (name, _), count in counts.items():
        sizes[name] += count
    if set(sizes) <= {_NO_VALUE}:
        return []
    found = [
        Category(n, size, counts[n, "removed"], counts[n, "invalid"])
        for n, size in sizes.most_common()
    ]
    if len(rest := found[MOST_CATEGORIES:]) > 1:
        _, *numbers = zip(*rest, strict=True)
        found[MOST_CATEGORIES:] = [Category(f"({len(rest):,} others)", *map(sum, numbers))]
    return found
