"""The file of reviews and bars that a team commits, which `reviews_file` in larf.toml names.

    ROW_HASH keep|remove|undo TIME DATASET
    ROW_HASH forget TIME
    CHECKSUM seal TIME

Lines are only ever added, and their order means nothing, so a merge that keeps both sides is right.
They are sorted by hash, which spreads two branches' additions apart. A seal is the checksum of the
rows that were barred at one time: with it, even a fresh workspace notices a deleted bar.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from larf_dagster.basics.errors import InputError, reading
from larf_dagster.basics.files import write_whole
from larf_dagster.basics.hashing import hash_value

FORGET, SEAL = "forget", "seal"
_HEADER = "# larf reviews, format 1"
_ADVICE = "# Written by larf. Delete no line; in a merge, keep both sides."
_CONFLICT_MARKS = ("<<<<<<<", "|||||||", "=======", ">>>>>>>")
_LINE = re.compile(
    r"(?P<hash>[0-9a-f]{64}) (?:(?P<bar>forget|seal)|(?P<review>keep|remove|undo)) "
    r"(?P<at>[0-9T:.-]+Z)(?(review) (?P<dataset>[a-z0-9._-]+))"
)
# Of two reviews with the same time, the one that is later here wins.
_CAUTION = ("keep", "undo", "remove")

Bars = Mapping[datetime, Collection[str]]
"""The hashes of barred rows, by the time of their deletion request."""


class Line(NamedTuple):
    hash: str
    word: str
    at: datetime
    dataset: str = ""
    """The partition key of a review's dataset. A bar holds for every dataset."""

    @property
    def rank(self) -> tuple[datetime, int]:
        """Of two reviews of a row, the one with the higher rank holds."""
        return self.at, _CAUTION.index(self.word)

    def __str__(self) -> str:
        time = f"{self.at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        return f"{self.hash} {self.word} {time} {self.dataset}".rstrip()


def newer(reviews: Iterable[Line], others: Iterable[Line]) -> list[Line]:
    """Return the reviews whose row has only an earlier review among `others`, or none."""
    ranks = {(line.dataset, line.hash): line.rank for line in others}
    return [
        line
        for line in reviews
        if (rank := ranks.get((line.dataset, line.hash))) is None or rank < line.rank
    ]


def seal_of(rows: Collection[str], at: datetime) -> Line:
    return Line(hash_value(sorted(rows)), SEAL, at)


@dataclass(frozen=True)
class ReviewsFile:
    path: Path
    lines: frozenset[Line] = frozenset()
    comments: tuple[str, ...] = (_HEADER, _ADVICE)

    @classmethod
    def read(cls, path: Path) -> "ReviewsFile":
        """Read the file. Raise if it is missing, damaged, or has lost a bar."""
        file = cls.read_unchecked(path)
        file.require_every_bar()
        return file

    @classmethod
    def read_unchecked(cls, path: Path) -> "ReviewsFile":
        """Read the file without checking its seals, in order to restore what it has lost."""
        if not path.exists():
            raise InputError(
                f"{path} is missing, and without it forgotten rows would come back. Restore it, "
                "or start it from this workspace with `larf sync --create`."
            )
        try:
            with reading(path):
                texts = [" ".join(t.split()) for t in path.read_text("utf-8-sig").split("\n")]
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text: restore it, or save it so.") from error
        comments = tuple(dict.fromkeys(text for text in texts if text.startswith("#")))
        if _HEADER not in comments:
            raise InputError(
                f"{path} lacks the line `{_HEADER}`, so it was emptied, is another kind of file, "
                "or needs a newer larf-dagster. Restore it, or start one with `larf sync --create`."
            )
        lines = frozenset(
            _parse(text, f"{path}, line {number}")
            for number, text in enumerate(texts, start=1)
            if text and not text.startswith("#")
        )
        return cls(path, lines, comments)

    @property
    def bars(self) -> Bars:
        bars: dict[datetime, set[str]] = {}
        for line in self.lines:
            if line.word == FORGET:
                bars.setdefault(line.at, set()).add(line.hash)
        return bars

    @property
    def barred_rows(self) -> set[str]:
        return {line.hash for line in self.lines if line.word == FORGET}

    @property
    def reviews(self) -> list[Line]:
        """The latest review of each row in each dataset, which may be an undoing."""
        reviews = (line for line in self.lines if line.word in _CAUTION)
        in_order = sorted(reviews, key=lambda line: line.rank)
        return list({(line.dataset, line.hash): line for line in in_order}.values())

    def require_every_bar(self) -> None:
        bars = self.bars
        for line in sorted(line for line in self.lines if line.word == SEAL):
            if line != seal_of(bars.get(line.at, ()), line.at):
                raise InputError(
                    f"{self.path} has lost or changed a `forget` line of {line.at:%Y-%m-%d %H:%M} "
                    "UTC, and a bar cannot be lifted. Restore the line from the file's history, "
                    "or with `larf sync` in a workspace that has the bar."
                )

    def lacking(self, reviews: Iterable[Line], bars: Bars) -> Iterator[Line]:
        """Yield the lines that would bring the file up to date with these reviews and bars."""
        yield from newer(reviews, self.reviews)
        barred = self.barred_rows
        for at, rows in bars.items():
            # A request that only repeats others adds nothing.
            if (seal := seal_of(rows, at)) in self.lines or not barred.issuperset(rows):
                yield from {seal, *(Line(row, FORGET, at) for row in rows)} - self.lines
                barred.update(rows)

    def write(self) -> None:
        text = "".join(f"{line}\n" for line in (*self.comments, *sorted(map(str, self.lines))))
        write_whole(self.path.resolve(), text.encode())


def _parse(text: str, where: str) -> Line:
    """The message never quotes the line, which may be anything."""
    if text.startswith(_CONFLICT_MARKS):
        raise InputError(
            f"{where} is the mark of a merge conflict. Delete the marks, and keep the lines of "
            "both sides."
        )
    try:
        if found := _LINE.fullmatch(text):
            at = datetime.fromisoformat(found["at"])
            return Line(found["hash"], found["bar"] or found["review"], at, found["dataset"] or "")
    except ValueError:
        pass
    raise InputError(
        f"{where} is damaged: it is neither `HASH keep|remove|undo TIME DATASET` nor "
        "`HASH forget|seal TIME`. Restore it from the file's history."
    )
