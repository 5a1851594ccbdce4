"""Draw the benchmark's rows from a dataset."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from larf_dagster.basics.errors import InputError, RowError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.data.conversation import Conversation
from larf_dagster.data.rows import Row
from larf_dagster.method.reading import Sample
from larf_dagster.model.encoding import Encoder


@dataclass(frozen=True)
class Pools:
    held_out: list[Sample]
    by_seed: dict[int, list[Sample]]
    """Each seed has a sample of its own, so that no result rests on one lucky draw."""

    @property
    def everything(self) -> list[Sample]:
        return list({s.row_hash: s for pool in self.by_seed.values() for s in pool}.values())


def draw_pools(
    rows: Iterable[Row],
    is_in_evaluation: Callable[[Conversation], bool],
    encoder: Encoder,
    size: int,
    held_out: int,
    seeds: Iterable[int],
) -> Pools:
    """Draw rows by their hashes, so that the file's order is irrelevant and none repeats."""
    usable = {
        row.hash: row.conversation
        for row in rows
        if not row.problem
        and row.conversation.is_supervised
        and not is_in_evaluation(row.conversation)
    }

    def shuffled(salt: object, taken: Collection[str] = ()) -> Iterator[Sample]:
        for row_hash in sorted(usable.keys() - taken, key=lambda h: hash_value([salt, h])):
            with suppress(RowError):
                yield Sample.of(encoder.encode(usable[row_hash]), row_hash)

    unseen = list(islice(shuffled("held out"), held_out))
    taken = {sample.row_hash for sample in unseen}
    pools = {seed: list(islice(shuffled(seed, taken), size)) for seed in seeds}
    if (found := len(unseen) + min(map(len, pools.values()))) < held_out + size:
        raise InputError(
            f"The benchmark needs {held_out + size:,} different demonstrations within "
            f"--train-max-tokens, and there are {found:,}: lower --rows"
            f"{' or --held-out-rows' * bool(held_out)}."
        )
    return Pools(unseen, pools)
