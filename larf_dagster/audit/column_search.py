"""Find the rows that have some value in a column, such as a customer's id, wherever they are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from larf_dagster.audit.rows import once_used
from larf_dagster.basics.errors import InputError, RowError, reading
from larf_dagster.basics.progress import note
from larf_dagster.data.column_match import ColumnValue
from larf_dagster.data.earlier_hashes import all_hashes
from larf_dagster.data.formats import detect_file
from larf_dagster.data.formats.base import DataFile, Record
from larf_dagster.data.layouts import hints_for
from larf_dagster.data.sources import open_origin
from larf_dagster.data.sources.local import LocalFiles
from larf_dagster.filtering.results import Filtered, Samples, Source
from larf_dagster.settings.config import load_settings
from larf_dagster.settings.fields import ReadingSettings
from larf_dagster.store.artifacts import Artifact
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace

_MOST_COLUMNS_LISTED = 30


def hashes_where(
    conditions: Sequence[ColumnValue], datasets: Sequence[Dataset], workspace: Workspace
) -> tuple[list[str], int]:
    """Return the hashes of the rows that meet any condition, and how many different rows they are.

    Each condition must match, so that a typo among several is not passed over.
    """
    search = _Search(conditions)
    for dataset in datasets:
        for file, settings in _stored_files(dataset, workspace):
            with _warning_if_unreadable(file.path):
                search.read(file, settings)
        with _warning_if_unreadable(dataset.source):
            for file, settings in _source_files(dataset):
                search.read(file, settings)
    search.require_every_match()
    hashes = list(search.hashes)
    return hashes + once_used(search.aliases - {*hashes}, workspace), len(hashes)


@dataclass
class _Search:
    conditions: Sequence[ColumnValue]
    hashes: dict[str, None] = field(default_factory=dict)
    """The hashes of the rows that matched, in order."""
    aliases: set[str] = field(default_factory=set)
    """The hashes that an earlier release may have given the same records."""
    columns: dict[str, None] = field(default_factory=dict)
    """The first few names of columns that were seen, to offer after a typo."""
    with_column: set[ColumnValue] = field(default_factory=set)
    matched: set[ColumnValue] = field(default_factory=set)

    def read(self, file: DataFile[Any], settings: ReadingSettings) -> None:
        for record in file.records():
            if met := self._conditions_met(file, record):
                self.matched.update(met)
                row_hash, *others = all_hashes(file, record, settings)
                self.hashes[row_hash] = None
                self.aliases.update(others)

    def require_every_match(self) -> None:
        for number, condition in enumerate(self.conditions, 1):
            if condition in self.matched:
                continue
            if condition not in self.with_column:
                known = ", ".join(list(self.columns)[:_MOST_COLUMNS_LISTED]) or "none"
                raise InputError(
                    f"No row has a column {condition.column!r}. The columns are: {known}. Write a "
                    "nested one as OUTER.INNER."
                )
            which = f"the value of --where number {number}" if self.conditions[1:] else "that value"
            raise InputError(
                f"No row has {which} in {condition.column!r}. Case and leading zeros count."
            )

    def _conditions_met(self, file: DataFile[Any], record: Record[Any]) -> list[ColumnValue]:
        try:
            fields = dict(file.parse(record))
        except RowError:
            text = file.record_text(record)
            return [c for c in self.conditions if c.is_in_text(text, is_flat=file.is_flat)]
        if len(self.columns) < _MOST_COLUMNS_LISTED:
            self.columns |= dict.fromkeys(filter(None, (str(key).strip() for key in fields)))
        cells = {c: found for c in self.conditions if (found := c.cells(fields))}
        self.with_column.update(cells)
        return [condition for condition, found in cells.items() if condition.is_among(found)]


def _stored_files(
    dataset: Dataset, workspace: Workspace
) -> Iterator[tuple[DataFile[Any], ReadingSettings]]:
    """Yield each snapshot, once for each way in which it was read, even if its run failed.

    An earlier erasure may have deleted a snapshot, and left its kept or its removed file.
    """
    artifacts, records = workspace.artifacts, workspace.ledger.history(dataset.key)
    sources = {made.version: made.result_as(Source) for made in records if made.is_a(Source)}
    parts: dict[str, set[Artifact]] = {version: set() for version in sources}
    for made in records:
        if made.is_a(Filtered):
            filtered = made.result_as(Filtered)
            parts[made.input_version(Source)] |= {filtered.kept_file, filtered.removed_file}
    readings = dict.fromkeys(
        (made.inputs.get(Source.asset, made.version), ReadingSettings.among(made.settings))
        for made in records
        if made.is_a(Source, Samples)
    )
    gone = set()
    for version, settings in readings:
        source = sources[version]
        files = {source.file} if artifacts.path(source.file).exists() else parts[version]
        present = sorted((f for f in files if artifacts.path(f).exists()), key=lambda f: f.sha256)
        if not files or len(present) < len(files):
            gone.add(version)
        yield from ((source.open(artifacts, file), settings) for file in present)
    if gone:
        note(
            f"Warning: {len(gone):,} of the {len(sources):,} snapshots of {dataset.name!r} cannot "
            "be searched in full, because their files were freed or erased."
        )


def _source_files(dataset: Dataset) -> Iterator[tuple[DataFile[Any], ReadingSettings]]:
    """Yield a local source as it is now. It may have rows that no run has read, or stores now."""
    origin = open_origin(dataset.source)
    if isinstance(origin, LocalFiles) and origin.root.exists():
        settings = load_settings({}, dataset.name, dataset.flags).reading
        yield from ((detect_file(path, hints_for(settings)), settings) for path in origin.files())


@contextmanager
def _warning_if_unreadable(path: object) -> Iterator[None]:
    """One damaged file must not hold up a deletion request in all the others."""
    try:
        with reading(str(path)):
            yield
    except InputError as error:
        note(f"Warning: not all was searched. {error}")
