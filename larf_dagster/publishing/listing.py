"""Choose the rows that the report lists, and count removals by category."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from larf_dagster.basics.errors import RowError
from larf_dagster.data.display import Part, labelled_parts
from larf_dagster.data.formats.base import DataFile, Record
from larf_dagster.data.layouts.fields import Fields
from larf_dagster.data.rows import read_row
from larf_dagster.filtering.decisions import RATED, REVIEWED, SCREENED
from larf_dagster.filtering.results import Filtered, Source
from larf_dagster.publishing.excerpts import Excerpt, fit_in_page
from larf_dagster.publishing.report import Category, ListedRow, Listing, Since
from larf_dagster.settings.fields import ReadingSettings, Settings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.tables import Table

# These limit the size of the page, however large the dataset is.
MOST_IN_A_GROUP, MOST_BORDERLINE, MOST_CATEGORIES = 500, 100, 40
_LONGEST_CATEGORY, _LONGEST_ID = 80, 200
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
    since: Since | None = None,
) -> Listing:
    groups = _groups(decisions, harm_threshold, since)
    chosen = {
        row: group for group, rows in groups.items() for row in rows[:MOST_IN_A_GROUP].tolist()
    }
    kept, invalid = (decisions.equals("status", status) for status in ("kept", "invalid"))

    def records() -> Iterator[Located]:
        return stored_records(source, filtered, kept, artifacts)

    column = settings.category_column
    if (
        column is None
        and settings.report_text
        and any(_value(at, _USUAL_COLUMN) for at in islice(records(), 5))
    ):
        column = _USUAL_COLUMN
    texts: dict[int, Excerpt] = {}
    labels: dict[int, list[tuple[str, str]]] = {}
    counts = Counter[tuple[str, str]]()
    labelling = [(settings.id_column, _LONGEST_ID), (column, _LONGEST_CATEGORY)]
    for located in records() if column or settings.id_column or settings.report_text else ():
        row = located[0]
        if column:
            status = "kept" if kept[row] else "invalid" if invalid[row] else "removed"
            counts[_value(located, column) or _NO_VALUE, status] += 1
        if row in chosen:
            values = ((name, _value(located, name, most)) for name, most in labelling if name)
            labels[row] = [(name, value) for name, value in values if value]
            if settings.report_text:
                texts[row] = Excerpt.of(parts_of(*located[1:], reading))

    lines, texts = {line["row"]: line for line in decisions.lines(chosen)}, fit_in_page(texts)
    return Listing(
        [
            ListedRow(g, lines[row], texts.get(row), labels.get(row, []))
            for row, g in chosen.items()
        ],
        {group: len(rows) for group, rows in groups.items()},
        column,
        _categories(counts),
    )


def stored_records(
    source: Source, filtered: Filtered, kept: NDArray[np.bool_], artifacts: Artifacts
) -> Iterator[Located]:
    """Read the kept and removed files, because the source's snapshot may be deleted first."""
    for artifact, mask in ((filtered.kept_file, kept), (filtered.removed_file, ~kept)):
        file, rows = source.open(artifacts, artifact), map(int, np.flatnonzero(mask))
        present = (row for row in rows if row not in source.erased)
        yield from ((row, file, r) for row, r in zip(present, file.records(), strict=False))


def parts_of(file: DataFile[Any], record: Record[Any], reading: ReadingSettings) -> list[Part]:
    """Return a record's whole conversation, or its raw text if it has none."""
    if (read := read_row(file, record, reading).interpretation) is None:
        return [("record", file.record_text(record))]
    return labelled_parts(read.conversation)


def _groups(
    decisions: Table, harm_threshold: float | None, since: Since | None
) -> dict[str, np.ndarray]:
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
    if since:
        groups["kept now, and not before"] = take(since.rows_that_were("removed", "invalid"), score)
    most = min(MOST_BORDERLINE, max(5, len(score) // 20))
    groups["highest scores that were kept"] = take(decisions.equals("status", "kept"), score, most)
    # If there are too many removed rows to list, show the highest and the lowest scores.
    if len(removed := groups["removed for its score"]) > MOST_IN_A_GROUP:
        groups["removed for its score"] = removed[:-MOST_BORDERLINE]
        groups["lowest scores that were removed"] = removed[-MOST_BORDERLINE:]
    return groups


def _value(located: Located, column: str, longest: int = _LONGEST_CATEGORY) -> str:
    _, file, record = located
    with suppress(RowError):
        return Fields(file.parse(record)).text(column).strip()[:longest]
    return ""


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
