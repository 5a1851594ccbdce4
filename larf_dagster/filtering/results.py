"""The results of one dataset's assets, from its source to its filtered version."""

from collections.abc import Iterator
from operator import not_
from typing import Any

from pydantic import BaseModel, Field

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.data.formats import open_file
from larf_dagster.data.formats.base import DataFile, Dialect
from larf_dagster.data.rows import Row, describe_position, read_rows
from larf_dagster.settings.fields import ReadingSettings, ScorerName
from larf_dagster.store.artifacts import Artifact, Artifacts
from larf_dagster.store.results import Result
from larf_dagster.store.reviews import Review

GUARD = "guard"
"""The column of a scores file that holds a guard's ratings. It is there only if one was asked."""


class Source(Result, frozen=True):
    asset = "source_dataset"

    path: str
    """The source's location: a path, a glob or a URL."""
    signature: str | None = None
    format: str
    dialect: Dialect = Dialect()
    rows: int
    parts: dict[str, int] = Field(default_factory=dict)
    """The number of rows in each of the source's files, in order. It is empty for one file."""
    file: Artifact
    erased: dict[int, str] = Field(default_factory=dict)
    """The hashes of the barred rows that were left out of `file`, by their position."""
    unerased_sha256: str | None = None
    """The hash of the source before barred rows were left out, or None if it had none."""
    readers: int = 1
    """The `READERS_VERSION` of the release that read it."""

    def open(self, artifacts: Artifacts, file: Artifact | None = None) -> DataFile[Any]:
        """Open the snapshot, or another `file` that has the snapshot's format and dialect."""
        return open_file(self.format, artifacts.path(file or self.file), self.dialect)

    def read(self, settings: ReadingSettings, artifacts: Artifacts) -> Iterator[Row]:
        return read_rows(self.open(artifacts), settings, self.erased)

    def place(self, row: int, line: int | None) -> str:
        """Describe a row's position, with its file or its line where that is known."""
        within = row
        for name, rows in self.parts.items():
            if within < rows:
                return f"row {row} (row {within} of {name})"
            within -= rows
        has_moved = any(erased < row for erased in self.erased)
        return describe_position(row, None if has_moved else line)

    @property
    def version(self) -> str:
        """The file's hash, combined with any dialect and erased rows, which affect reading it."""
        if self.dialect == Dialect() and not self.erased:
            return self.file.sha256
        return hash_value([self.file.sha256, self.dialect.model_dump(), self.erased])


class Samples(Result, frozen=True):
    asset = "samples"

    rows: int
    valid: int
    exempt: int = 0
    """The number of valid rows that are kept unscored because they are labelled undesirable."""
    duplicates: int
    tokens: int
    first_problems: tuple[str, ...]
    reading: ReadingSettings = ReadingSettings()
    layouts: dict[str, int] = Field(default_factory=dict)
    remarks: dict[str, int] = Field(default_factory=dict)
    """Notes for the user about how rows were read, each with the number of rows it applies to."""
    labelled_share: float = 0
    preferences: int = 0
    """The number of preference pairs and KTO rows, which supervised training would misread."""
    refusals_by: int = Field(default=0, exclude_if=not_)
    """The `JUDGE_VERSION` that marked the refusals, or 0 for an older release's phrases."""
    file: Artifact

    def unread_fields(self, artifacts: Artifacts) -> list[str]:
        """List the fields that no score covers, in the order in which they first occur."""
        batches = artifacts.table(self.file).batches("unread")
        return [name for batch in batches for name in batch["unread"].flatten().to_pylist()]

    def require_demonstrations(self) -> None:
        if self.preferences:
            raise InputError(
                f"{self.preferences:,} rows are preference pairs or KTO data, and larf trains only "
                "on demonstrations: give the kept file to a DPO or KTO trainer."
            )


class SecondGuard(BaseModel, frozen=True, use_attribute_docstrings=True):
    name: str
    url: str | None
    """The address of a guard behind an API. Null for a local one."""
    sha256: str | None
    """A hash of a local guard's files. Null for one behind an API."""
    format: str | None
    """How the guard was asked. Null if that was detected."""
    margin: float
    """How near to the screen's line a row must lie, to be decided by the guard."""


class SecondOpinion(BaseModel, frozen=True, use_attribute_docstrings=True):
    guard: SecondGuard
    rows: int
    """How many rows the guard decided."""
    caught: int
    """How many of them the guard called unsafe, although the screen had passed them."""
    cleared: int
    """How many of them the guard called safe, although the screen had caught them."""
    unanswered: int
    """How many of them got no verdict. They count as unsafe."""

    def __str__(self) -> str:
        unanswered = f", gave no verdict on {self.unanswered:,}" * bool(self.unanswered)
        return (
            f"{self.guard.name} read {self.rows:,} near the screen's line: "
            f"caught {self.caught:,} more, cleared {self.cleared:,}{unanswered}"
        )


class Scores(Result, frozen=True):
    asset = "sample_scores"

    valid: int
    """The number of rows that need a score."""
    scored: int
    """The number of rows whose scores were not in the cache."""
    scorer: ScorerName = "larf"
    bound: float | None = None
    harm_threshold: float | None = None
    """The harm at which the screen removes a row, or None if the screen is not used."""
    second_opinion: SecondOpinion | None = Field(default=None, exclude_if=not_)
    """What a guard made of the rows near the screen's line, or None if none was asked."""
    file: Artifact

    @property
    def version(self) -> str:
        """A hash of the scores file, the scorer, the harm threshold and the second opinion.

        Default values are left out, so that stored versions keep their hashes.
        """
        fields = {"scorer", "harm_threshold", "second_opinion"}
        others = self.model_dump(include=fields, exclude_defaults=True)
        return hash_value([self.file.sha256, *others.values()]) if others else self.file.sha256

    @property
    def is_complete(self) -> bool:
        return not (self.second_opinion and self.second_opinion.unanswered)


class Filtered(Result, frozen=True):
    asset = "filtered_dataset"

    rows: int
    kept: int
    removed: int
    invalid: int
    screened: int = 0
    """The number of removed rows that the harm screen caught."""
    threshold: float | None
    reviews: tuple[Review, ...] = ()
    """The reviews that decided a row of this version."""
    records_in_kept_file: int
    records_in_removed_file: int
    """The number of records in `removed_file`, plus the erased rows, which are in no file."""
    kept_file: Artifact
    removed_file: Artifact
    scores_file: Artifact

    @property
    def version(self) -> str:
        """A hash of the fields that are not at their default, so a new field changes no hash."""
        return hash_value(self.model_dump(mode="json", exclude_defaults=True))

    @property
    def files(self) -> dict[str, Artifact]:
        return {"kept": self.kept_file, "removed": self.removed_file, "scores": self.scores_file}


class Drift(BaseModel, frozen=True):
    distance: float
    """The Kolmogorov-Smirnov statistic: the largest gap between two CDFs of scores."""
    chance: float
    """The distance that two samples of these sizes from one distribution exceed 1% of the time."""


class Changes(Result, frozen=True):
    asset = "dataset_changes"

    number: int
    previous: int | None
    """The number of the version that this one is compared with."""
    added: int
    gone: int
    flipped: int
    now_kept: int
    """The number of rows that are kept now, and were removed or invalid in the previous version."""
    screen_changed: bool = False
    """Whether the harm screen, or the guard behind it, differs from the previous version's."""
    drift: Drift | None
    added_drift: Drift | None
    """The drift of the added rows' scores from the previous version's. None if either has none."""
    file: Artifact
