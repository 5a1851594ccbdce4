"""What every executor is given, and what it gives back."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from larf_dagster.method.reading import Sample, compute_columns, depth_of
from larf_dagster.method.readouts import Column
from larf_dagster.model.batching import batches_by_length
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.loading import ChatModel

# Some seconds of work, which is all that the death of a worker costs.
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

    @property
    def depth(self) -> int:
        return depth_of(self.columns)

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
"""It yields every row once, in any order."""


def shards(windows: Windows, device: str) -> Iterator[list[Sample]]:
    """Rows of like length stay together, so that they need as little padding as in one process."""
    for window in windows:
        for shard in batches_by_length([len(s.tokens) for s in window], SHARD_TOKENS[device]):
            yield [window[index] for index in shard]
