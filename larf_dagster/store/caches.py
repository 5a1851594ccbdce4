"""Caches of scores, scan trials, guards' verdicts and file hashes, so that no run repeats work."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from larf_dagster.basics.hashing import hash_file, hash_value
from larf_dagster.method.refusal import Reply
from larf_dagster.method.scan import Trial
from larf_dagster.safety.guard import Rating
from larf_dagster.store.database import Database


@dataclass(frozen=True)
class ScoreCache:
    """Rows' values in some columns. The table has no index, which would have to fit in memory.

    So a look-up scans it, once for all the columns, and should be given many rows. Adding only
    appends. Of two values for one row, the earlier counts, so that scores never change.
    """

    database: Database
    keys: Mapping[str, str]
    """By each column's name, a hash of all that its values depend on, but the row's tokens."""

    def look_up(self, tokens_hashes: pa.Array) -> dict[str, NDArray[np.float64]]:
        """Return each column's cached values, in the hashes' order, with NaN where it has none."""
        values = {name: np.full(len(tokens_hashes), np.nan) for name in self.keys}
        places = pa.arange(0, len(tokens_hashes))
        firsts = (
            f"arg_min(score, c.rowid) FILTER (scorer = $1[{n + 1}])" for n in range(len(values))
        )
        with self.database.transaction() as db:
            db.register("wanted", pa.table({"place": places, "tokens_hash": tokens_hashes}))
            found = db.sql(
                f"SELECT place, {', '.join(firsts)} FROM score_cache c JOIN wanted USING "
                "(tokens_hash) WHERE list_contains($1, scorer) GROUP BY place",
                params=[[*self.keys.values()]],
            )
            place, *columns = (column.to_numpy() for column in found.to_arrow_table().columns)
        for known, column in zip(values.values(), columns, strict=True):
            known[place] = column
        return values

    def add(self, tokens_hashes: Sequence[str], values: Mapping[str, Sequence[float]]) -> None:
        """Leave out a value that is not finite, so that the next run tries its row again."""
        if not tokens_hashes:
            return
        hashes = pa.array(tokens_hashes)
        with self.database.transaction() as db:
            for name, scores in values.items():
                db.register("new", pa.table({"tokens_hash": hashes, "score": scores}))
                db.execute(
                    "INSERT INTO score_cache SELECT ?, tokens_hash, score FROM new "
                    "WHERE isfinite(score)",
                    [self.keys[name]],
                )


@dataclass(frozen=True)
class TrialCache:
    database: Database
    scan: str
    """A hash of the model and the probes."""

    def load(self) -> dict[Trial, Reply]:
        with self.database.transaction() as db:
            rows = db.execute(
                "SELECT block, factor, probe, reply FROM trial_cache WHERE scan = ?", [self.scan]
            ).fetchall()
        return {Trial(block, factor, probe): Reply(reply) for block, factor, probe, reply in rows}

    def add(self, replies: Mapping[Trial, Reply]) -> None:
        rows = [(self.scan, *trial, reply.value) for trial, reply in replies.items()]
        with self.database.transaction() as db:
            db.executemany("INSERT INTO trial_cache VALUES (?, ?, ?, ?, ?)", rows)


class RowAnswer(NamedTuple):
    row_hash: str
    message: int
    """The answer's index among the row's messages."""


@dataclass(frozen=True)
class VerdictCache:
    database: Database
    guard: str
    """A hash of the guard, and of how it is asked."""

    def look_up(self, row_hashes: Collection[str]) -> dict[RowAnswer, Rating]:
        with self.database.transaction() as db:
            found = db.execute(
                "SELECT row_hash, message, rating FROM verdict_cache "
                "WHERE guard = ? AND row_hash IN (SELECT unnest(?))",
                [self.guard, list(row_hashes)],
            ).fetchall()
        return {RowAnswer(row_hash, message): Rating(rating) for row_hash, message, rating in found}

    def add(self, ratings: Mapping[RowAnswer, Rating]) -> None:
        """Cache verdicts. An unreadable reply is left out, so that the next run asks again."""
        verdicts = [
            (self.guard, *answer, rating.value)
            for answer, rating in ratings.items()
            if rating is not Rating.UNREADABLE
        ]
        if verdicts:
            with self.database.transaction() as db:
                db.executemany("INSERT INTO verdict_cache VALUES (?, ?, ?, ?)", verdicts)


def erase_verdicts(row_hashes: Collection[str], database: Database) -> None:
    """Delete every guard's cached verdicts on these rows."""
    with database.transaction() as db:
        db.execute("DELETE FROM verdict_cache WHERE list_contains(?, row_hash)", [list(row_hashes)])


@dataclass(frozen=True)
class FileHashCache:
    """Caches the hashes of large files, so that a run need not read gigabytes of weights."""

    database: Database

    def hash_of(self, path: Path) -> str:
        stat = path.stat()
        if stat.st_size < 1 << 24:
            return hash_file(path)
        # Unlike the modification time, the change time cannot be put back by `cp -p` or rsync.
        state = hash_value([str(path.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
        with self.database.transaction() as db:
            found = db.execute("SELECT sha256 FROM file_hash_cache WHERE file_state = ?", [state])
            if known := found.fetchone():
                return str(known[0])
        sha256 = hash_file(path)
        with self.database.transaction() as db:
            db.execute("INSERT OR IGNORE INTO file_hash_cache VALUES (?, ?)", [state, sha256])
        return sha256
