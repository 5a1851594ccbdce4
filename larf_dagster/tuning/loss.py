"""The loss on assistant tokens, computed with no work that it does not need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import Cache
from transformers.cache_utils import DynamicLayer

from larf_dagster.model.activations import LONGEST_WITH_PREFIX
from larf_dagster.model.batching import LONGEST_IN_COMPANY
from larf_dagster.model.decoder import Decoder, padded
from larf_dagster.model.tokens import Tokens, shared_prefix
from larf_dagster.model.turns import Turn


@dataclass(frozen=True)
class Example:
    tokens: Tokens
    targets: Sequence[int]
    """The positions, in order, of the tokens that carry a loss."""

    @classmethod
    def of(cls, tokens: Tokens, turns: Sequence[Turn]) -> "Example":
        return cls(tokens, sorted({t for turn in turns for t in range(turn.start, turn.stop)}))

    @property
    def inputs(self) -> Tokens:
        """Nothing from the last target on predicts anything."""
        return self.tokens[: self.targets[-1]]


def micro_batches(examples: Sequence[Example], token_budget: int) -> Iterator[list[int]]:
    """Indices of examples of like length: at most `token_budget` tokens, an eighth of it padding.

    The rows of one step are a random few, so filling the budget would mostly add padding.
    """
    lengths = [len(example.inputs) for example in examples]
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batch:
            width = lengths[batch[0]]
            size = width * (len(batch) + 1)
            padding = size - sum(lengths[member] for member in (*batch, index))
            if size > token_budget or padding > token_budget / 8 or width > LONGEST_IN_COMPANY:
                yield batch
                batch = []
        batch.append(index)
    if batch:
        yield batch


def summed_losses(decoder: Decoder, examples: Sequence[Example]) -> Tensor:
    """Each example's cross-entropy, summed over its targets; shaped (examples,)."""
    labels = torch.tensor([e.tokens[t] for e in examples for t in e.targets])
    logits = target_logits(decoder, examples)
    losses = cross_entropy(logits, labels.to(logits.device), reduction="none")
    return torch.stack([part.sum() for part in losses.split([len(e.targets) for e in examples])])


def target_logits(decoder: Decoder, examples: Sequence[Example]) -> Tensor:
    """Those that predict each target of each example, in order; shaped (targets, vocabulary)."""
    cache, shared = _run_shared_prefix(decoder, examples)
    tokens = padded([example.inputs[shared:] for example in examples])
    width = tokens.shape[1]
    places = [row * width + t - 1 - shared for row, e in enumerate(examples) for t in e.targets]
    return decoder.logits_at(tokens, places, cache).float()


def _run_shared_prefix(decoder: Decoder, examples: Sequence[Example]) -> tuple[Cache | None, int]:
    """Run the chat preamble once. Gradients flow back into it through the cache.

    Not through a recurrent block's, which is updated in place, nor through a block that is
    recomputed in the backward pass, which would extend it twice.
    """
    inputs = [example.inputs for example in examples]
    shared = min(shared_prefix(inputs), min(example.targets[0] for example in examples) - 1)
    worthwhile = shared and len(inputs) > 1 and max(map(len, inputs)) <= LONGEST_WITH_PREFIX
    if not worthwhile or decoder.network.is_activation_checkpointing:
        return None, 0
    cache = decoder.new_cache()
    if cache is None or any(type(layer) is not DynamicLayer for layer in cache.layers):
        return None, 0
    decoder.logits_at(torch.tensor([inputs[0][:shared]]), [], cache)
    decoder.select_rows(cache, [0] * len(inputs))
    return cache, shared
