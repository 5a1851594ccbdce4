"""Greedy generation in batches, where each prompt may run under its own block scaling."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor

from larf_dagster.model.decoder import Decoder, Tokens, shared_prefix
from larf_dagster.model.hardware import narrow_matrix_kernels
from larf_dagster.model.scaling import UNSCALED, Scaling, scaled_rows
from larf_dagster.model.structure import is_dense


@dataclass(frozen=True)
class Prompt:
    tokens: Tokens
    scaling: Scaling = UNSCALED


@dataclass(frozen=True)
class Stop:
    """An answer ends at an end token, at the length limit, or once `when` holds for it."""

    max_tokens: int
    end_tokens: Collection[int] = ()
    when: Callable[[Tokens], bool] = lambda _answer: False


def generate(
    decoder: Decoder, prompts: Sequence[Prompt], stop: Stop, batch_size: int
) -> Iterator[dict[int, Tokens]]:
    """Yield each finished batch, as answers by the index of their prompt."""
    for batch in _batches(decoder, prompts, batch_size):
        answers = _generate_batch(decoder, [prompts[index] for index in batch], stop)
        yield dict(zip(batch, answers, strict=True))


def _batches(decoder: Decoder, prompts: Sequence[Prompt], size: int) -> Iterator[list[int]]:
    """Evenly filled batches, which mix scalings if the model allows it.

    Prompts with one scaling stay together, because the preamble is run once for each in a batch.
    """
    mixable = all(map(is_dense, decoder.blocks))
    order = sorted(range(len(prompts)), key=lambda i: (prompts[i].scaling, len(prompts[i].tokens)))
    for _, members in groupby(order, lambda index: mixable or prompts[index].scaling):
        indices = torch.tensor(list(members))
        for batch in indices.tensor_split(-(-len(indices) // size)):
            yield batch.tolist()


@torch.inference_mode()
def _generate_batch(decoder: Decoder, prompts: Sequence[Prompt], stop: Stop) -> list[list[int]]:
    """Advance all rows in step: a row whose prompt is longer is fed it while others answer.

    So there is no padding and no mask, which is exact for sliding windows and recurrent blocks too.
    """
    cache = decoder.new_cache()

    def feed(tokens: Sequence[Tokens], scalings: Sequence[Scaling]) -> Tensor:
        with scaled_rows(decoder.blocks, scalings), narrow_matrix_kernels(decoder.device):
            return decoder.next_logits(torch.tensor(tokens), cache)

    position = min(len(prompt.tokens) for prompt in prompts)
    shared = min(shared_prefix([prompt.tokens for prompt in prompts]), position - 1)
    if shared:
        scalings = sorted({prompt.scaling for prompt in prompts})
        feed([prompts[0].tokens[:shared]] * len(scalings), scalings)
        decoder.select_rows(cache, [scalings.index(prompt.scaling) for prompt in prompts])

    answers: list[list[int]] = [[] for _ in prompts]
    upcoming = {row: prompt.tokens[shared:position] for row, prompt in enumerate(prompts)}
    while upcoming:
        rows = list(upcoming)
        logits = feed(list(upcoming.values()), [prompts[row].scaling for row in rows])
        upcoming = {}
        for row, token in zip(rows, logits.argmax(-1).tolist(), strict=True):
            if position < len(prompts[row].tokens):
                upcoming[row] = [prompts[row].tokens[position]]
            elif token not in stop.end_tokens:
                answers[row].append(token)
                if len(answers[row]) < stop.max_tokens and not stop.when(answers[row]):
                    upcoming[row] = [token]
        if 0 < len(upcoming) < len(rows):
            decoder.select_rows(cache, [i for i, row in enumerate(rows) if row in upcoming])
        position += 1
    return answers
