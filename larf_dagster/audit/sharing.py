"""Keep a workspace and the team's reviews file in step. With no such file, these do nothing."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pydantic import BaseModel

from larf_dagster.audit.forget import Erasure, forget_rows
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import note
from larf_dagster.filtering.versions import passed_versions
from larf_dagster.publishing.outbox import unpublish_outbox
from larf_dagster.settings.config import Config
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.reviews_file import FORGET, SEAL, Line, ReviewsFile
from larf_dagster.store.shared_reviews import REASON, lines_to_add, record_arrivals
from larf_dagster.store.workspace import Workspace


class Tally(BaseModel, frozen=True):
    reviews: int = 0
    bars: int = 0

    @classmethod
    def of(cls, lines: Collection[Line]) -> "Tally":
        return cls(
            reviews=sum(line.word not in (FORGET, SEAL) for line in lines),
            bars=len({line.hash for line in lines if line.word == FORGET}),
        )

    def __bool__(self) -> bool:
        return bool(self.reviews or self.bars)

    def __str__(self) -> str:
        counts = {"review": self.reviews, "bar": self.bars}
        parts = [f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]
        return " and ".join(parts) or "nothing"


def take_in(config: Config, workspace: Workspace) -> Tally:
    """Record the file's new reviews and bars, and erase the barred rows. Return what was new.

    An erasure waits for the runs that are under way, so the caller must hold no dataset's lock.
    """
    if not (path := config.reviews_file):
        return Tally()
    file = ReviewsFile.read(path)
    arrived = record_news(file, workspace)
    if rows := sorted(workspace.ledger.unerased_rows() & file.barred_rows):
        _report(forget_rows(rows, REASON, False, workspace, is_barred=True))
    if lacking := Tally.of(lines_to_add(file, workspace.ledger)):
        note(
            f"Warning: {path} lacks {lacking} of this workspace. They hold here, but would not in "
            "a fresh one: run `larf sync`, and commit the file."
        )
    return arrived


def record_news(file: ReviewsFile, workspace: Workspace) -> Tally:
    """Do the part of `take_in` that never waits. No outbox is left offering a withdrawn row."""
    if arrived := Tally.of(record_arrivals(file, workspace.ledger)):
        note(f"Recorded {arrived} from {file.path}.")
        for dataset in with_withdrawn_rows(workspace):
            unpublish_outbox(dataset.key, workspace)
    return arrived


def with_withdrawn_rows(workspace: Workspace) -> Iterator[Dataset]:
    """Yield the datasets whose latest version holds a barred row, or keeps a removed one."""
    for dataset in workspace.datasets.all().values():
        for latest in passed_versions(dataset.key, workspace.ledger)[-1:]:
            version = latest.filtered.version
            barred = workspace.ledger.barred_rows_in(version)
            if barred or workspace.reviews.pending_removals(dataset.key, version):
                yield dataset


def share(config: Config, workspace: Workspace, *, create: bool = False) -> Tally:
    """Add to the file the workspace's reviews and bars that it lacks. Return what was added."""
    if not (path := config.reviews_file):
        return Tally()
    with workspace.writing_to(path):
        is_new = create and not (path.exists() and path.stat().st_size)
        file = ReviewsFile(path) if is_new else ReviewsFile.read_unchecked(path)
        added = lines_to_add(file, workspace.ledger)
        file = replace(file, lines=file.lines | added)
        file.require_every_bar()
        try:
            if added or is_new:
                file.write()
        except OSError as error:
            raise InputError(
                f"Cannot write {path}: {str(error.strerror).lower()}. This workspace has recorded "
                f"{Tally.of(added)} that no other will see until you run `larf sync`."
            ) from error
    if tally := Tally.of(added):
        note(f"Added {tally} to {path}: commit it.")
    return tally


@contextmanager
def shared(config: Config, workspace: Workspace) -> Iterator[None]:
    """Take the file in before the block, and add to it what the block has recorded."""
    take_in(config, workspace)
    yield
    share(config, workspace)


def _report(erasure: Erasure) -> None:
    if erasure.erased:
        note(f"Erased the stored files that held a barred row ({len(erasure.erased):,}).")
    for adapter in erasure.adapters:
        name = f"{adapter.kind} {adapter.adapter[:12]} of {adapter.dataset}"
        note(f"Warning: {name} was trained on a barred row, and is left as it is.")
    for place in erasure.out_of_reach:
        note(f"Warning: {place} may still hold a barred row, and is for you to deal with.")
