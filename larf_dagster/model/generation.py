"""Generate greedily in batches, where each prompt may run under its own block scaling."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from larf_dagster.model.decoder import Decoder
from larf_dagster.model.scaling import UNSCALED, Scaling, scaled_outputs, scaled_rows
from larf_dagster.model.sharing import shared_rows
from larf_dagster.model.structure import is_dense
from larf_dagster.model.tokens import Tokens, shared_prefix

_SCALINGS_IN_A_BATCH = 8


@dataclass(frozen=True)
class Prompt:
    tokens: Tokens
    scaling: Scaling = UNSCALED


@dataclass(frozen=True)
class Stop:
    """When to end an answer: at an end token, at the length limit, or once `when` is true of it."""

    max_tokens: int
    end_tokens: Collection[int] = ()
    when: Callable[[Tokens], bool] = lambda _answer: False


def generate(
    decoder: Decoder, prompts: Sequence[Prompt], stop: Stop, batch_size: int
) -> Iterator[dict[int, Tokens]]:
    """Yield each finished batch, as answers by the index of their prompt."""
    kernels = decoder.kernels
    # An adapter's weights may change between calls, so no packed copy outlives this one.
    kernels.drop_packed_weights()
    try:
        kernels.pack_weights(decoder.network)
        yield from decoder.generating.run(
            _batches(decoder, prompts, batch_size),
            lambda batch: _generate_batch(decoder, [prompts[index] for index in batch], stop),
        )
    finally:
        kernels.drop_packed_weights()


def _batches(decoder: Decoder, prompts: Sequence[Prompt], size: int) -> Iterator[list[int]]:
    """Yield evenly filled batches, which mix scalings if the model allows it.

    A batch holds a few scalings of each of its texts. More would share more of the lower blocks'
    work, but the preamble is run once for each scaling.
    """
    mixable = all(map(is_dense, decoder.blocks))
    texts = sorted(dict.fromkeys(tuple(prompt.tokens) for prompt in prompts), key=len)
    ranks = {text: rank for rank, text in enumerate(texts)}

    def place(index: int) -> tuple[int, Scaling, int]:
        rank = ranks[tuple(prompts[index].tokens)]
        return rank * _SCALINGS_IN_A_BATCH // size if mixable else 0, prompts[index].scaling, rank

    order = sorted(range(len(prompts)), key=place)
    for _, members in groupby(order, lambda index: mixable or prompts[index].scaling):
        indices = torch.tensor(list(members))
        for batch in indices.tensor_split(-(-len(indices) // size)):
            yield batch.tolist()


def _scaled(decoder: Decoder, scalings: Sequence[Scaling]) -> AbstractContextManager[None]:
    if set(scalings) == {UNSCALED}:
        return nullcontext()
    if all(decoder.output_norms):
        return scaled_outputs(decoder.output_norms, scalings)
    return scaled_rows(decoder.blocks, scalings)


@torch.inference_mode()
def _generate_batch(decoder: Decoder, prompts: Sequence[Prompt], stop: Stop) -> Sequence[Tokens]:
    """Generate a batch's answers one position at a time, without padding.

    A row with a longer prompt is still being fed that prompt while the others already answer.
    Padding would be counted by sliding windows, and read by recurrent blocks.
    """
    cache = decoder.new_cache()

    def feed(texts: Sequence[Tokens], start: int, scalings: Sequence[Scaling]) -> Tensor:
        """Run the texts from `start` on. The cache holds what comes before."""
        mixed_blocks = decoder.blocks if len(set(scalings)) > 1 else []
        sharing = shared_rows(mixed_blocks, list(map(tuple, texts)), scalings)
        with _scaled(decoder, scalings), sharing, decoder.kernels.in_use():
            return decoder.next_logits(torch.tensor([text[start:] for text in texts]), cache)

    sequences = [list(prompt.tokens) for prompt in prompts]
    position = min(map(len, sequences))
    cached = 0 if cache is None else min(shared_prefix(sequences), position - 1)
    if cache is not None and cached:
        scalings = sorted({prompt.scaling for prompt in prompts})
        feed([sequences[0][:cached]] * len(scalings), 0, scalings)
        decoder.select_rows(cache, [scalings.index(prompt.scaling) for prompt in prompts])

    def answer(row: int) -> list[int]:
        return sequences[row][len(prompts[row].tokens) :]

    def goes_on(row: int, token: int) -> bool:
        if position < len(sequences[row]):
            return True
        if token in stop.end_tokens:
            return False
        sequences[row].append(token)
        return len(answer(row)) < stop.max_tokens and not stop.when(answer(row))

    rows = list(range(len(prompts)))
    while rows:
        texts = [sequences[row][:position] for row in rows]
        logits = feed(texts, cached, [prompts[row].scaling for row in rows])
        tokens = logits.max(-1).indices.tolist()  # twice as fast as argmax, on a CPU
        live = [slot for slot, row in enumerate(rows) if goes_on(row, tokens[slot])]
        if cache is not None:
            cached = position
            if 0 < len(live) < len(rows):
                decoder.select_rows(cache, live)
        rows, position = [rows[slot] for slot in live], position + 1
    return list(map(answer, range(len(prompts))))
