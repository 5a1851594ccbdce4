"""The inputs and outputs of every executor."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from operator import itemgetter
from typing import NamedTuple

from larf_dagster.method.reading import Sample, compute_columns
from larf_dagster.method.readouts import Column
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.loading import ChatModel

# A shard is a few seconds of work, so little is lost when a worker dies.
SHARD_TOKENS = {"cpu": 8192, "mps": 32768, "cuda": 262144}

Windows = Iterable[Sequence[Sample]]


class Scored(NamedTuple):
    tokens_hash: str
    length: int
    values: dict[str, float]


@dataclass(frozen=True)
class Task:
    columns: Mapping[str, Column]
    batch_tokens: int | None
    depth: int
    """How many blocks the columns need."""

    def run(self, decoder: Decoder | None, samples: Sequence[Sample]) -> Iterator[list[Scored]]:
        for batch in compute_columns(decoder, samples, self.columns, self.batch_tokens):
            yield [
                Scored(samples[index].tokens_hash, len(samples[index].tokens), values)
                for index, values in batch.items()
            ]

    def run_whole(self, decoder: Decoder, shard: Sequence[Sample]) -> list[Scored]:
        return [row for batch in self.run(decoder, shard) for row in batch]


Results = Generator[list[Scored], None, None]
Executor = Callable[[ChatModel, Task, Windows], Results]
"""An executor yields every row once, in any order."""


def shards(windows: Windows, device: str) -> Iterator[list[Sample]]:
    """Split each window into shards of rows of similar length, which need little padding."""
    for window in windows:
        ordered = sorted(window, key=lambda sample: -len(sample.tokens))
        starts = accumulate((len(sample.tokens) for sample in ordered), initial=0)
        numbers = (start // SHARD_TOKENS[device] for start in starts)
        for _, shard in groupby(zip(numbers, ordered, strict=False), key=itemgetter(0)):
            yield [sample for _, sample in shard]
