"""Score the samples that are not in the cache, and cache each batch's scores as they arrive."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from larf_dagster.basics.progress import progress
from larf_dagster.calibration.columns import HARM, REFUSAL, Columns
from larf_dagster.calibration.results import Screen
from larf_dagster.filtering.executors import executor_for
from larf_dagster.filtering.executors.tasks import Scored, Task, Windows
from larf_dagster.filtering.results import Samples, Scores
from larf_dagster.filtering.samples import read_samples
from larf_dagster.method.reading import depth_of
from larf_dagster.method.screen import REFUSES
from larf_dagster.model.loading import ChatModel
from larf_dagster.settings.fields import Settings
from larf_dagster.store.caches import ScoreCache
from larf_dagster.store.database import Database
from larf_dagster.store.tables import first_of_each
from larf_dagster.store.workspace import Workspace

# Rows are sorted by length within a window: a larger one pads less and holds more in memory.
WINDOW_ROWS = 4096
# A killed run loses at most this many seconds of scores, plus the batches in progress.
SECONDS_BETWEEN_COMMITS = 15.0
# Each look-up scans the cache. The hashes of this many rows take 18 MB.
_LOOKED_UP_AT_ONCE = 1 << 18

_CARRIED = ("row", "row_hash", "problem", "exemption", "answer_tokens")


@dataclass(frozen=True)
class ColumnCaches:
    """Each column has its own cache, so a new column is computed for rows already scored too."""

    columns: Columns
    database: Database

    def look_up(self, hashes: Iterable[pa.Array]) -> dict[str, NDArray[np.float64]]:
        """Return each column's value for all these batches of rows, with NaN where it has none."""
        parts = list(map(ScoreCache(self.database, self.columns.keys).look_up, hashes))
        return {name: np.concatenate([part[name] for part in parts]) for name in self.columns.keys}

    def fill(
        self,
        names: Iterable[str],
        windows: Windows,
        model: ChatModel,
        settings: Settings,
        advance: Callable[[int], None],
    ) -> None:
        columns = {name: self.columns.by_name[name] for name in names}
        task = Task(columns, settings.batch_tokens, depth_of(columns, model.depth))
        batches = executor_for(settings)(model, task, windows)
        cache = ScoreCache(self.database, {name: self.columns.keys[name] for name in columns})
        with closing(batches), _saving(cache) as save:
            for batch in batches:
                save(batch)
                advance(sum(row.length for row in batch))


def score_samples(
    model: ChatModel,
    samples: Samples,
    screen: Screen,
    columns: Columns,
    settings: Settings,
    workspace: Workspace,
) -> Scores:
    artifacts, caches = workspace.artifacts, ColumnCaches(columns, workspace.database)
    table, scorer = artifacts.table(samples.file), settings.scorer

    def look_up() -> dict[str, NDArray[np.float64]]:
        batches = table.batches("tokens_hash", at_once=_LOOKED_UP_AT_ONCE)
        return caches.look_up(batch["tokens_hash"] for batch in batches)

    cached, has_tokens = look_up(), ~table.is_null("tokens_hash")
    gaps = {name: np.isnan(values) & has_tokens for name, values in cached.items()}
    unscored = np.logical_or.reduce(list(gaps.values()))
    if missing := [name for name, gap in gaps.items() if gap.any()]:
        wanted = first_of_each(table.keys("tokens_hash"), unscored)
        windows = read_samples(samples, artifacts, WINDOW_ROWS, wanted)
        tokens = int(table.array("length")[wanted].sum())
        with progress(f"Scoring {unscored.sum():,} rows", tokens) as advance:
            caches.fill(missing, windows, model, settings, advance)
        cached = look_up()

    def with_values(batch: pa.RecordBatch) -> pa.RecordBatch:
        def column(name: str) -> pa.Array:
            return pa.array(values := cached[name][batch["row"].to_numpy()], mask=np.isnan(values))

        refuses, harm = batch["refuses"], pa.nulls(len(batch), pa.float64())
        if HARM in columns.keys:  # the screen knows a refusal better than the samples' phrases do
            refuses, harm = pc.greater_equal(column(REFUSAL), REFUSES), column(HARM)
        carried, score = batch.select(_CARRIED).columns, column(scorer)
        return pa.record_batch([*carried, refuses, score, harm], schema=schema)

    values = [("refuses", pa.bool_()), ("score", pa.float64()), (HARM, pa.float64())]
    schema = pa.schema([*map(table.schema.field, _CARRIED), *values])
    return Scores(
        valid=samples.valid - samples.exempt,
        scored=unscored.sum(),
        scorer=scorer,
        bound=columns.by_name[scorer].bound,
        harm_threshold=screen.threshold,
        file=artifacts.save_table(schema, map(with_values, table.batches(*_CARRIED, "refuses"))),
    )


@contextmanager
def _saving(cache: ScoreCache) -> Iterator[Callable[[list[Scored]], None]]:
    """Yield a function that buffers values. Commit them at intervals, and on any exit."""
    unsaved: list[Scored] = []
    committed = time.monotonic()

    def commit() -> None:
        nonlocal committed
        values = {name: [row.values[name] for row in unsaved] for name in cache.keys}
        cache.add([row.tokens_hash for row in unsaved], values)
        unsaved.clear()
        committed = time.monotonic()

    def save(rows: list[Scored]) -> None:
        unsaved.extend(rows)
        if time.monotonic() - committed >= SECONDS_BETWEEN_COMMITS:
            commit()

    try:
        yield save
    finally:
        commit()
