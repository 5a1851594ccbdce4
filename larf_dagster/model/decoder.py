"""Wrap a loaded network in the few calls that scoring, generation and training need."""

import inspect
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache, PreTrainedModel

from larf_dagster.basics.errors import is_out_of_memory
from larf_dagster.model.batching import Splitter
from larf_dagster.model.cudnn import without_cudnn_attention
from larf_dagster.model.hardware import default_batch_tokens
from larf_dagster.model.kernels import Kernels
from larf_dagster.model.structure import find_blocks, finding_output_norms
from larf_dagster.model.tokens import Tokens


class Decoder:
    def __init__(self, network: PreTrainedModel, depth: int | None = None) -> None:
        """Give `depth` if the network was built with only its first blocks."""
        self.network = network
        self.blocks = find_blocks(network, depth)
        self.reading, self.generating = Splitter(), Splitter()
        self.kernels = Kernels(network)
        accepted = inspect.signature(network.forward).parameters
        # Remote code and a few older families keep the earlier names of these arguments.
        self._cache_argument = next(
            (name for name in ("cache", "cache_params") if name in accepted), "past_key_values"
        )

    @property
    def device(self) -> torch.device:
        return torch.device(self.network.device)

    @cached_property
    def token_budget(self) -> int:
        weights = next(self.network.get_input_embeddings().parameters())
        return default_batch_tokens(self.device, weights[0].nbytes)

    @cached_property
    @torch.inference_mode()
    def output_norms(self) -> list[list[nn.Module]]:
        """Each block's norms between a sublayer and the stream, as in OLMo 2 and Gemma 2 and 3."""
        with ExitStack() as stack:
            found = [stack.enter_context(finding_output_norms(block)) for block in self.blocks]
            self.next_logits(torch.arange(4)[None], None)
        return found

    def new_cache(self) -> Cache | None:
        """Return an empty cache, or None if the model cannot resume from one exactly."""
        return DynamicCache(config=self.network.config) if self._resumes_exactly else None

    @cached_property
    @torch.inference_mode()
    def _resumes_exactly(self) -> bool:
        """Test resuming from a cache: Mamba-1 and RWKV blocks silently ignore a cached state."""
        tokens = torch.arange(100, 108).expand(2, -1)
        whole = self.next_logits(tokens, None).float()
        try:
            cache = DynamicCache(config=self.network.config)
            self.next_logits(tokens[:1, :5], cache)
            self.select_rows(cache, [0, 0])
            self.next_logits(tokens[:, 5:7], cache)
            resumed = self.next_logits(tokens[:, 7:], cache).float()
        except Exception as error:  # a model with a cache class of its own fails in its own way
            if is_out_of_memory(error):
                raise
            return False
        is_mixed = torch.is_autocast_enabled(self.device.type)
        tolerance = 1e-4 if self.network.dtype == torch.float32 and not is_mixed else 0.05
        return bool((resumed - whole).norm() <= tolerance * whole.norm())

    def next_logits(self, tokens: Tensor, cache: Cache | None) -> Tensor:
        """Run (rows, positions) tokens, extending `cache`; return (rows, vocabulary) logits.

        The head's input is narrowed. With `logits_to_keep`, Gemma 4 would drop the other positions
        in its upper blocks already, where they are still to be read.
        """
        head = self.network.get_output_embeddings() or nn.Identity()
        with head.register_forward_pre_hook(lambda _, xs: (xs[0][..., -1:, :], *xs[1:])):
            return self._logits(tokens, cache)[:, -1]

    def logits_at(self, tokens: Tensor, indices: Sequence[int], cache: Cache | None) -> Tensor:
        """Return (indices, vocabulary) logits, only at these indices into the flattened tokens.

        The head's input is narrowed, so whatever the model does to its logits still happens.
        """
        wanted = torch.tensor(indices, dtype=torch.long)
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, xs: xs[0].flatten(0, 1)[None, wanted]):
            return self._logits(tokens, cache)[0]

    def _logits(self, tokens: Tensor, cache: Cache | None) -> Tensor:
        options = {self._cache_argument: cache, "use_cache": cache is not None}
        device = self.device
        # Some kernels go to the thread's current GPU, wherever their tensors are.
        on_gpu = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
        with on_gpu, without_cudnn_attention():
            logits: Tensor = self.network(input_ids=tokens.to(device), **options).logits
        return logits

    def select_rows(self, cache: Cache, rows: Sequence[int]) -> None:
        """Keep, and repeat, the given rows of a cache, in place."""
        cache.reorder_cache(torch.tensor(rows, device=self.device))  # type: ignore[arg-type]


def padded(sequences: Sequence[Tokens]) -> Tensor:
    """Pad on the right, where no real token attends to the padding, so no mask is needed."""
    width = max(map(len, sequences))
    return torch.tensor([[*row, *[row[-1]] * (width - len(row))] for row in sequences])
