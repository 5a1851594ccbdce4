"""Compute the loss on assistant tokens, skipping the logits of all other positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from transformers import Cache
from transformers.cache_utils import DynamicLayer

from larf_dagster.model.activations import LONGEST_WITH_PREFIX
from larf_dagster.model.batching import training_batches
from larf_dagster.model.decoder import Decoder, padded
from larf_dagster.model.tokens import Tokens, shared_prefix
from larf_dagster.model.turns import Turn


class Tokenized(Protocol):
    """A conversation's tokens, and where its answers lie among them."""

    @property
    def tokens(self) -> Tokens: ...

    @property
    def turns(self) -> Sequence[Turn]: ...


@dataclass(frozen=True)
class Example:
    tokens: Tokens
    targets: Sequence[int]
    """The positions, in order, of the tokens that carry a loss."""

    @classmethod
    def of(cls, row: Tokenized) -> "Example":
        return cls(
            row.tokens, sorted({t for turn in row.turns for t in range(turn.start, turn.stop)})
        )

    @property
    def inputs(self) -> Tokens:
        """The tokens before the last target. Later ones predict nothing that carries a loss."""
        return self.tokens[: self.targets[-1]]

    def opening(self, count: int) -> "Example":
        """Keep the loss on only the first targets."""
        return Example(self.tokens, self.targets[:count])


def micro_batches(examples: Sequence[Example], token_budget: int) -> Iterator[list[int]]:
    """Yield the indices of the examples that go through the model together."""
    return training_batches([len(example.inputs) for example in examples], token_budget)


def summed_losses(
    decoder: Decoder, examples: Sequence[Example], *, share_prefix: bool = True
) -> Tensor:
    """Return each example's cross-entropy, summed over its targets and shaped (examples,)."""
    labels = torch.tensor([e.tokens[t] for e in examples for t in e.targets])
    logits = target_logits(decoder, examples, share_prefix=share_prefix)
    losses = cross_entropy(logits, labels.to(logits.device), reduction="none")
    return torch.stack([part.sum() for part in losses.split([len(e.targets) for e in examples])])


def target_logits(
    decoder: Decoder, examples: Sequence[Example], *, share_prefix: bool = True
) -> Tensor:
    """Return the logits that predict the examples' targets, shaped (targets, vocabulary)."""
    cache, shared = _run_shared_prefix(decoder, examples) if share_prefix else (None, 0)
    tokens = padded([example.inputs[shared:] for example in examples])
    width = tokens.shape[1]
    indices = [row * width + t - 1 - shared for row, e in enumerate(examples) for t in e.targets]
    return decoder.logits_at(tokens, indices, cache).float()


def _run_shared_prefix(decoder: Decoder, examples: Sequence[Example]) -> tuple[Cache | None, int]:
    """Run the chat preamble once. Gradients flow back into it through the cache.

    This is skipped for recurrent blocks, whose cache is updated in place, and under gradient
    checkpointing, where the backward pass would extend the cache a second time.
    """
    inputs = [example.inputs for example in examples]
    shared = min(shared_prefix(inputs), min(example.targets[0] for example in examples) - 1)
    worthwhile = shared and len(inputs) > 1 and max(map(len, inputs)) <= LONGEST_WITH_PREFIX
    # The model's own property for this has another name in the transformers that Axolotl pins.
    recomputes = (getattr(m, "gradient_checkpointing", False) for m in decoder.network.modules())
    if not worthwhile or any(recomputes):
        return None, 0
    cache = decoder.new_cache()
    if cache is None or any(type(layer) is not DynamicLayer for layer in cache.layers):
        return None, 0
    decoder.logits_at(torch.tensor([inputs[0][:shared]]), [], cache)
    decoder.select_rows(cache, [0] * len(inputs))
    return cache, shared
