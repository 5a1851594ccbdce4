"""Score the samples that the cache lacks, streamed from disk and saved in shards."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from larf_dagster.method.reading import Sample, compute_columns
from larf_dagster.model.loading import ChatModel
from larf_dagster.pipeline.columns import HARM, Columns
from larf_dagster.pipeline.results import Samples, Scores, Screen
from larf_dagster.pipeline.samples import read_samples
from larf_dagster.progress import progress
from larf_dagster.settings import ScorerName
from larf_dagster.store.caches import ScoreCache
from larf_dagster.store.database import Database
from larf_dagster.store.workspace import Workspace

# Rows are sorted by length within a window: a larger one pads less and holds more in memory.
WINDOW_ROWS = 4096
# A killed run loses no more than this, and the batch that it was in.
SHARD_SECONDS = 15.0

Windows = Callable[[np.ndarray], Iterable[Sequence[Sample]]]
"""From a mask of the wanted rows, those rows, some at a time."""


def score_samples(
    model: ChatModel,
    samples: Samples,
    scorer: ScorerName,
    screen: Screen,
    columns: Columns,
    batch_tokens: int | None,
    workspace: Workspace,
) -> Scores:
    artifacts = workspace.artifacts
    carried = ["row", "row_hash", "problem", "exemption", "answer_tokens", "refuses"]
    index = pq.read_table(artifacts.path(samples.file), columns=[*carried, "length", "tokens_hash"])
    windows = partial(read_samples, samples, artifacts, WINDOW_ROWS)
    values, scored = cached_columns(
        model, index, windows, columns, batch_tokens, workspace.database
    )

    table = index.select(carried).append_column("score", values[scorer])
    table = table.append_column(HARM, values.get(HARM) or pa.nulls(len(table), pa.float64()))
    return Scores(
        valid=samples.valid - samples.exempt,
        scored=scored,
        scorer=scorer,
        bound=columns.by_name[scorer].bound,
        harm_threshold=screen.threshold,
        file=artifacts.save(".parquet", partial(pq.write_table, table.combine_chunks())),
    )


def cached_columns(
    model: ChatModel,
    index: pa.Table,
    windows: Windows,
    columns: Columns,
    batch_tokens: int | None,
    database: Database,
) -> tuple[dict[str, pa.ChunkedArray], int]:
    """Each column for every row of `index`, and how many rows lacked one until now.

    Each column has a cache of its own, so a row that was scored before cannot skip a new one.
    """
    caches = {name: ScoreCache(database, key) for name, key in columns.keys.items()}
    hashes = index["tokens_hash"]
    gaps = {n: pc.and_(c.look_up(hashes).is_null(), hashes.is_valid()) for n, c in caches.items()}
    missing = {name: columns.by_name[name] for name, gap in gaps.items() if pc.any(gap).as_py()}
    numbered = index.append_column("place", pa.arange(0, len(index)))
    unscored = numbered.filter(reduce(pc.or_, gaps.values()))
    if missing:
        if any(column.readouts for column in missing.values()):
            _ = model.decoder  # loading is the peak of memory, so it comes before any window
        distinct = unscored.group_by("tokens_hash").aggregate([("place", "min"), ("length", "min")])
        wanted = np.zeros(len(index), dtype=bool)
        wanted[distinct["place_min"].to_numpy()] = True
        task, tokens = f"Scoring {len(unscored):,} rows", pc.sum(distinct["length_min"]).as_py()
        with progress(task, tokens) as advance, _shards(caches) as save:
            for window in windows(wanted):
                for batch in compute_columns(lambda: model.decoder, window, missing, batch_tokens):
                    save({window[place].tokens_hash: row for place, row in batch.items()})
                    advance(sum(len(window[place].tokens) for place in batch))
    return {name: cache.look_up(hashes) for name, cache in caches.items()}, len(unscored)


@contextmanager
def _shards(
    caches: Mapping[str, ScoreCache],
) -> Iterator[Callable[[dict[str, dict[str, float]]], None]]:
    """Gather rows' values, and commit them at intervals and on the way out, whatever the reason."""
    shard: dict[str, dict[str, float]] = {}
    committed = time.monotonic()

    def commit() -> None:
        nonlocal committed
        for name, cache in caches.items():
            cache.add({row: values[name] for row, values in shard.items() if name in values})
        shard.clear()
        committed = time.monotonic()

    def save(rows: dict[str, dict[str, float]]) -> None:
        shard.update(rows)
        if time.monotonic() - committed >= SHARD_SECONDS:
            commit()

    try:
        yield save
    finally:
        commit()
