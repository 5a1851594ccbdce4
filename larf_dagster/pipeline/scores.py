"""Score the samples that the cache lacks, streamed from disk and saved in shards."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from larf_dagster.hashing import hash_bytes, hash_value
from larf_dagster.method.scoring import compliance_direction, row_score
from larf_dagster.model.activations import Passage, read_activations
from larf_dagster.model.loading import ChatModel
from larf_dagster.pipeline.layer import reference_states
from larf_dagster.pipeline.results import ProbeActivations, Samples, Scores
from larf_dagster.progress import progress
from larf_dagster.store.caches import ScoreCache
from larf_dagster.store.workspace import Workspace

# Change the name whenever a change of code changes the scores.
SCORER = "larf-1"
# Rows are sorted by length within a window: a larger one pads less and holds more in memory.
WINDOW_ROWS = 4096
# A killed run loses no more than this, and the batch that it was in.
SHARD_SECONDS = 15.0


def score_samples(
    model: ChatModel,
    samples: Samples,
    activations: ProbeActivations,
    layer: int,
    batch_tokens: int | None,
    workspace: Workspace,
) -> Scores:
    artifacts = workspace.artifacts
    direction = compliance_direction(*reference_states(activations, layer, artifacts))
    key = [SCORER, model.files.weights_hash, model.dtype, layer, hash_bytes(direction.tobytes())]
    cache = ScoreCache(workspace.database, hash_value(key))
    path = artifacts.path(samples.file)
    carried = ["row", "row_hash", "problem", "exemption"]
    index = pq.read_table(path, columns=[*carried, "length", "tokens_hash"])

    uncached = index.filter(cache.look_up(index["tokens_hash"]).is_null())
    unscored = uncached.filter(uncached["tokens_hash"].is_valid())
    if len(unscored):
        decoder = model.decoder  # loading is the peak of memory, so it comes before any window
        distinct = unscored.group_by("tokens_hash").aggregate([("row", "min"), ("length", "min")])
        tokens = int(distinct["length_min"].to_numpy().sum())
        with progress(f"Scoring {len(unscored):,} rows", tokens) as advance, _shards(cache) as save:
            for hashes, passages in _windows(path, distinct["row_min"].to_numpy()):
                for batch in read_activations(decoder, passages, [layer], batch_tokens):
                    save({hashes[i]: row_score(s[0].numpy(), direction) for i, s in batch.items()})
                    advance(sum(len(passages[i].tokens) for i in batch))

    table = index.select(carried)
    table = table.append_column("score", cache.look_up(index["tokens_hash"])).combine_chunks()
    file = artifacts.save(".parquet", partial(pq.write_table, table))
    return Scores(valid=samples.valid - samples.exempt, scored=len(unscored), file=file)


def _windows(path: Path, rows: NDArray[np.integer]) -> Iterator[tuple[list[str], list[Passage]]]:
    """The given rows of a samples file, as their hashes and their tokens."""
    with pq.ParquetFile(path) as file:
        wanted = np.zeros(file.metadata.num_rows, dtype=bool)
        wanted[rows] = True
        columns = ["row", "tokens_hash", "tokens", "turns"]
        for batch in file.iter_batches(WINDOW_ROWS, columns=columns):
            window = batch.filter(wanted[batch["row"].to_numpy()])
            passages = [
                Passage(sample["tokens"], [turn["end"] for turn in sample["turns"]])
                for sample in window.to_pylist()
            ]
            yield window["tokens_hash"].to_pylist(), passages


@contextmanager
def _shards(cache: ScoreCache) -> Iterator[Callable[[dict[str, float]], None]]:
    """Gather scores, and commit them at intervals and on the way out, whatever the reason."""
    shard: dict[str, float] = {}
    committed = time.monotonic()

    def save(scores: dict[str, float]) -> None:
        nonlocal committed
        shard.update(scores)
        if time.monotonic() - committed >= SHARD_SECONDS:
            cache.add(shard)
            shard.clear()
            committed = time.monotonic()

    try:
        yield save
    finally:
        cache.add(shard)
