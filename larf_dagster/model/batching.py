"""Divide work into batches, and divide it further when memory runs out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from larf_dagster.errors import is_out_of_memory
from larf_dagster.model.hardware import free_memory
from larf_dagster.progress import note

T = TypeVar("T")

# Some models switch to other rotary frequencies by the longest row in a batch, so a row that
# could cause that runs alone.
LONGEST_IN_COMPANY = 2000


def batches_by_length(lengths: Sequence[int], token_budget: int) -> Iterator[list[int]]:
    """Indices in batches of at most `token_budget` padded tokens, or of one longer sequence.

    A batch also ends before a row that would be an eighth padding, once it is half full. The
    longest go first, so a batch that is too large for memory shows at once.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        width = lengths[batch[0]] if batch else 0
        is_full = width > LONGEST_IN_COMPANY or width * (len(batch) + 1) > token_budget
        if is_full or (2 * width * len(batch) >= token_budget and 8 * lengths[index] < 7 * width):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


@dataclass
class Splitter:
    """Runs each batch whole until memory runs out; from then on in halves, and so on."""

    parts: int = 1

    def run(
        self, batches: Iterable[list[int]], work: Callable[[list[int]], Sequence[T]]
    ) -> Iterator[dict[int, T]]:
        for batch in batches:
            left = batch
            while part := left[: -(-len(batch) // self.parts)]:
                if (results := self._attempt(part, work)) is None:
                    free_memory()  # only now has the traceback let go of the batch's tensors
                else:
                    yield dict(zip(part, results, strict=True))
                    left = left[len(part) :]

    def _attempt(
        self, part: list[int], work: Callable[[list[int]], Sequence[T]]
    ) -> Sequence[T] | None:
        try:
            return work(part)
        except Exception as error:
            if len(part) == 1 or not is_out_of_memory(error):
                raise
        self.parts *= 2
        note(f"Out of memory: going on with batches of 1/{self.parts} the size.")
        return None
