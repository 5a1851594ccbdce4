"""Caches of scores, scan trials, guards' verdicts and file hashes, so that no run repeats work."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from larf_dagster.basics.hashing import hash_file, hash_value
from larf_dagster.method.refusal import Reply
from larf_dagster.method.scan import Trial
from larf_dagster.safety.guard import Rating
from larf_dagster.store.database import Database


@dataclass(frozen=True)
class ScoreCache:
    database: Database
    scorer: str
    """A hash of all that a score depends on, apart from the row's tokens."""

    def look_up(self, tokens_hashes: pa.Array) -> pa.Array:
        """Return the cached score of each hash, in order, with null where there is none."""
        positions = pa.arange(0, len(tokens_hashes))
        with self.database.transaction() as db:
            db.register("wanted", pa.table({"place": positions, "tokens_hash": tokens_hashes}))
            found = db.sql(
                "SELECT score FROM wanted LEFT JOIN (FROM score_cache WHERE scorer = ?) "
                "USING (tokens_hash) ORDER BY place",
                params=[self.scorer],
            )
            return found.to_arrow_table()["score"].combine_chunks()

    def add(self, scores: Mapping[str, float]) -> None:
        """Cache new scores. A score that is already cached is kept, so that scores never change.

        A score that is not finite is left out, so that the next run tries its row again.
        """
        scores = {row: score for row, score in scores.items() if math.isfinite(score)}
        if not scores:
            return
        with self.database.transaction() as db:
            db.register("new", pa.table({"tokens_hash": [*scores], "score": [*scores.values()]}))
            db.execute(
                "INSERT INTO score_cache SELECT $1, tokens_hash, score FROM new "
                "ANTI JOIN (FROM score_cache WHERE scorer = $1) USING (tokens_hash)",
                [self.scorer],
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
