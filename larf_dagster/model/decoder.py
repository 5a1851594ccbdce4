"""A loaded network, behind the few calls that reading and generating need."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Cache, DynamicCache, PreTrainedModel

from larf_dagster.model.structure import find_blocks

Tokens = Sequence[int]


class Decoder:
    def __init__(self, network: PreTrainedModel) -> None:
        self.network = network.eval()
        self.blocks = find_blocks(network)
        accepted = inspect.signature(network.forward).parameters
        # Remote code and a few older families keep the earlier names of these arguments.
        self._cache_argument = next(
            (name for name in ("cache", "cache_params") if name in accepted), "past_key_values"
        )
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    def new_cache(self) -> Cache:
        return DynamicCache(config=self.network.config)

    def next_logits(self, tokens: Tensor, cache: Cache | None) -> Tensor:
        """Run (rows, positions) tokens, extending `cache`; return (rows, vocabulary) logits."""
        arguments: dict[str, Any] = {self._cache_argument: cache, **self._last_only}
        output = self.network(
            input_ids=tokens.to(self.device), use_cache=cache is not None, **arguments
        )
        logits: Tensor = output.logits[:, -1]
        return logits

    def select_rows(self, cache: Cache, rows: Sequence[int]) -> None:
        """Keep, and repeat, the given rows of a cache, in place."""
        cache.reorder_cache(torch.tensor(rows, device=self.device))  # type: ignore[arg-type]


def shared_prefix(sequences: Sequence[Tokens]) -> int:
    """How many leading tokens all the sequences have in common: at least the chat preamble."""
    first, last = min(map(tuple, sequences)), max(map(tuple, sequences))
    pairs = enumerate(zip(first, last, strict=False))
    return next((index for index, (a, b) in pairs if a != b), len(first))
