"""Read block outputs at chosen positions, and skip the work that they do not need."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Cache

from larf_dagster.model.batching import scoring_batches
from larf_dagster.model.decoder import Decoder, padded
from larf_dagster.model.structure import position_wise_parts
from larf_dagster.model.tokens import Tokens, shared_prefix

# A longer batch gains little from a cached prefix. It also loses the causal attention kernel, and
# may cross the length at which a model switches to other rotary frequencies than the prefix had.
LONGEST_WITH_PREFIX = 1024
# With fewer tokens than this, packing the weights takes most of the time that it saves.
_TOKENS_WORTH_PACKING = 16384


@dataclass(frozen=True)
class Passage:
    """Tokens to run through the model, and the spans of them over which to average the states."""

    tokens: Tokens
    spans: Sequence[range]

    @classmethod
    def read_at_end(cls, tokens: Tokens) -> "Passage":
        return cls(tokens, [range(len(tokens) - 1, len(tokens))])

    @classmethod
    def up_to(cls, tokens: Tokens, spans: Sequence[range]) -> "Passage":
        """Drop the tokens after the last span, since no state depends on later tokens."""
        return cls(tokens[: max(span.stop for span in spans)], spans)

    def after(self, count: int) -> "Passage":
        spans = [range(span.start - count, span.stop - count) for span in self.spans]
        return Passage(self.tokens[count:], spans)


class _DeepEnough(Exception):  # noqa: N818
    """This is raised to stop a forward pass after the deepest block that is read."""


def read_activations(
    decoder: Decoder, passages: Sequence[Passage], blocks: Sequence[int], token_budget: int | None
) -> Iterator[dict[int, Tensor]]:
    """Yield each batch, as (blocks, spans, hidden) float32 states by index of the passage."""
    if not passages:
        return
    prefix, shared = decoder.new_cache(), 0
    if sum(len(passage.tokens) for passage in passages) > _TOKENS_WORTH_PACKING:
        decoder.kernels.pack_weights(*decoder.blocks[: max(blocks) + 1])
    else:  # packing changes the last digits, which must not depend on what was read before
        decoder.kernels.drop_packed_weights()
    if prefix is not None and len(passages) > 1:
        first_read = min(span.start for passage in passages for span in passage.spans)
        shared = min(shared_prefix([passage.tokens for passage in passages]), first_read)
    if shared:
        _read_batch(decoder, [Passage.read_at_end(passages[0].tokens[:shared])], blocks, prefix)

    def read(batch: list[int]) -> Sequence[Tensor]:
        members, cache = [passages[index] for index in batch], None
        if prefix is not None and shared and len(members[0].tokens) <= LONGEST_WITH_PREFIX:
            members = [passage.after(shared) for passage in members]
            cache = copy.deepcopy(prefix)
            decoder.select_rows(cache, [0] * len(members))
        return _read_batch(decoder, members, blocks, cache)

    # Where the prefix is not run again, the row's copy of its keys and values still takes room.
    saved = shared - shared // 8
    lengths = [n - saved * (n <= LONGEST_WITH_PREFIX) for n in (len(p.tokens) for p in passages)]
    batches = scoring_batches(lengths, token_budget or decoder.token_budget)
    yield from decoder.reading.run(batches, read)


@torch.inference_mode()
def _read_batch(
    decoder: Decoder, passages: Sequence[Passage], blocks: Sequence[int], cache: Cache | None
) -> Sequence[Tensor]:
    tokens = padded([passage.tokens for passage in passages])
    spans = _Spans(passages, tokens.shape[1])
    states: dict[int, Tensor] = {}

    # Use a hook, because the last entry of `output_hidden_states` has been through the final norm.
    def reader(block: int) -> Callable[[nn.Module, Any, Any], None]:
        def read(_module: nn.Module, _inputs: Any, output: Any) -> None:
            hidden = output if isinstance(output, Tensor) else output[0]
            if hidden.ndim == 4 and hidden.shape[1:3] == tokens.shape:
                hidden = hidden.movedim(0, 2)  # Gemma 3n's parallel streams come first
            states[block] = spans.means(hidden).flatten(1).cpu()
            if block == max(blocks):
                raise _DeepEnough

        return read

    with ExitStack() as stack, suppress(_DeepEnough):
        for block in blocks:
            stack.enter_context(decoder.blocks[block].register_forward_hook(reader(block)))
        for part in position_wise_parts(decoder.blocks[max(blocks)]):
            stack.enter_context(_only_at(part, spans.positions, tokens.shape))
        stack.enter_context(decoder.kernels.in_use())
        decoder.next_logits(tokens, cache)
    stacked = torch.stack([states[block] for block in blocks])
    return torch.split(stacked, [len(passage.spans) for passage in passages], dim=1)


class _Spans:
    """A batch's spans, grouped by length, so that one call averages all those of a length."""

    def __init__(self, passages: Sequence[Passage], width: int) -> None:
        spans = [
            (len(span), row * width + span.start)
            for row, passage in enumerate(passages)
            for span in passage.spans
        ]
        places = {span: place for place, span in enumerate(sorted(set(spans)))}
        self._order = torch.from_numpy(np.array([places[span] for span in spans]))
        groups = [
            np.add.outer([start for _, start in group], np.arange(length))
            for length, group in groupby(places, itemgetter(0))
        ]
        indices = np.concatenate(groups, axis=None)
        self._indices, self._shapes = torch.from_numpy(indices), [g.shape for g in groups]
        self.positions = torch.from_numpy(np.unique(indices))
        """Every position that is read, as an index into the flattened tokens."""

    def means(self, hidden: Tensor) -> Tensor:
        """Take (rows, positions, ...) states, and return (spans, ...) float32 means, in order."""
        gathered = hidden.flatten(0, 1).index_select(0, self._indices.to(hidden.device))
        groups = gathered.split([spans * length for spans, length in self._shapes])
        means = [
            group.view(*shape, *hidden.shape[2:]).float().mean(1)
            for group, shape in zip(groups, self._shapes, strict=True)
        ]
        return torch.cat(means).index_select(0, self._order.to(hidden.device))


@contextmanager
def _only_at(module: nn.Module, wanted: Tensor, shape: torch.Size) -> Iterator[None]:
    """Run a position-wise module on the wanted positions alone; the rest come out as zeros."""
    narrowed = False

    def narrow(_module: nn.Module, inputs: tuple[Any, ...]) -> Tensor | None:
        nonlocal narrowed
        narrowed = len(inputs) == 1 and inputs[0].shape[:-1] == shape
        return inputs[0].flatten(0, 1)[None, wanted] if narrowed else None

    def widen(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        if not narrowed:
            return output
        states, *rest = output if isinstance(output, tuple) else (output,)
        full = states.new_zeros(shape.numel(), states.shape[-1])
        full = full.index_copy_(0, wanted.to(full.device), states[0]).view(*shape, -1)
        return (full, *rest) if rest else full

    with module.register_forward_pre_hook(narrow), module.register_forward_hook(widen):
        yield
