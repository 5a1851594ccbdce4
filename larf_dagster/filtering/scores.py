"""Score the samples that are not in the cache, and cache each batch's scores as they arrive."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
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

_CARRIED = ("row", "row_hash", "problem", "exemption", "answer_tokens")


@dataclass(frozen=True)
class ColumnCaches:
    """Each column has its own cache, so a new column is computed for rows already scored too."""

    columns: Columns
    database: Database

    def __getitem__(self, name: str) -> ScoreCache:
        return ScoreCache(self.database, self.columns.keys[name])

    def gaps(self, hashes: Iterable[pa.Array]) -> dict[str, NDArray[np.bool_]]:
        """Return, for each column, a mask of the tokenized rows that have no cached value."""
        parts: dict[str, list[NDArray[np.bool_]]] = {name: [] for name in self.columns.keys}
        for batch in hashes:
            for name, found in parts.items():
                found.append(np.isnan(self[name].look_up(batch)) & np.asarray(batch.is_valid()))
        return {name: np.concatenate(found) for name, found in parts.items()}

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
        with closing(batches), _saving({name: self[name] for name in task.columns}) as save:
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
    gaps = caches.gaps(batch["tokens_hash"] for batch in table.batches("tokens_hash"))
    unscored = np.logical_or.reduce(list(gaps.values()))
    if missing := [name for name, gap in gaps.items() if gap.any()]:
        wanted = first_of_each(table.keys("tokens_hash"), unscored)
        windows = read_samples(samples, artifacts, WINDOW_ROWS, wanted)
        tokens = int(table.array("length")[wanted].sum())
        with progress(f"Scoring {unscored.sum():,} rows", tokens) as advance:
            caches.fill(missing, windows, model, settings, advance)

    def with_values(batch: pa.RecordBatch) -> pa.RecordBatch:
        hashes, refuses = batch["tokens_hash"], batch["refuses"]
        harm = pa.nulls(len(batch), pa.float64())
        if HARM in columns.keys:  # the screen knows a refusal better than the samples' phrases do
            harm = caches[HARM].look_up(hashes)
            refuses = pc.greater_equal(caches[REFUSAL].look_up(hashes), REFUSES)
        carried, score = batch.select(_CARRIED).columns, caches[scorer].look_up(hashes)
        return pa.record_batch([*carried, refuses, score, harm], schema=schema)

    values = [("refuses", pa.bool_()), ("score", pa.float64()), (HARM, pa.float64())]
    schema = pa.schema([*map(table.schema.field, _CARRIED), *values])
    return Scores(
        valid=samples.valid - samples.exempt,
        scored=unscored.sum(),
        scorer=scorer,
        bound=columns.by_name[scorer].bound,
        harm_threshold=screen.threshold,
        file=artifacts.save_table(
            schema, map(with_values, table.batches(*_CARRIED, "refuses", "tokens_hash"))
        ),
    )


@contextmanager
def _saving(caches: Mapping[str, ScoreCache]) -> Iterator[Callable[[list[Scored]], None]]:
    """Yield a function that buffers values. Commit them at intervals, and on any exit."""
    unsaved: list[Scored] = []
    committed = time.monotonic()

    def commit() -> None:
        nonlocal committed
        for name, cache in caches.items():
            cache.add({row.tokens_hash: row.values[name] for row in unsaved})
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
