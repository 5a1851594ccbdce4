"""Take each example's own gradient of its loss, in one backward pass for a whole batch.

A weight's gradient is as large as the weight, so it is seen as LoRA sees it at its first step:
through a few random directions of the projection's input. That nearly keeps the angles.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from larf_dagster.model.cudnn import without_cudnn_attention
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.hardware import default_training_tokens
from larf_dagster.model.loss import Example, micro_batches, summed_losses
from larf_dagster.model.structure import projections

RANK = 16

Gradient = Mapping[str, NDArray[np.floating]]
"""An (outputs, RANK) matrix for each of the blocks' projections, by its number."""
Visitor = Callable[[str, Tensor], None]
"""This is given a projection's number and its gradients, shaped (examples, outputs, RANK)."""


class Gradients:
    def __init__(self, decoder: Decoder, token_budget: int | None) -> None:
        self._decoder = decoder
        self._budget = token_budget or default_training_tokens(decoder.device.type)
        self._projections = [part for block in decoder.blocks for part in projections(block)]
        self._directions: dict[int, Tensor] = {}

    def total(self, examples: Sequence[Example]) -> Gradient:
        def of_batch(batch: list[int]) -> list[Gradient]:
            found: dict[str, NDArray[np.floating]] = {}
            self._backward(
                [examples[index] for index in batch],
                lambda name, each: found.update({name: each.sum(0).cpu().numpy()}),
            )
            return [found] * len(batch)

        total: dict[str, Any] = {}
        for batch in self._run(examples, of_batch):
            for name, part in next(iter(batch.values())).items():
                total[name] = total.get(name, 0) + part
        return total

    def cosines(self, examples: Sequence[Example], other: Gradient) -> Iterator[dict[int, float]]:
        """Yield each batch's cosines between an example's gradient and `other`, by its index."""
        theirs = {name: torch.tensor(part) for name, part in other.items()}
        length = torch.stack([part.norm() for part in theirs.values()]).norm()

        def of_batch(batch: list[int]) -> list[float]:
            sums: list[Tensor] = []

            def add(name: str, each: Tensor) -> None:
                theirs[name] = theirs[name].to(each.device)
                sums.append(torch.stack([each * theirs[name], each.square()]).sum(dim=(2, 3)))

            self._backward([examples[index] for index in batch], add)
            products, squares = torch.stack([part.cpu() for part in sums]).sum(0)
            # An answer that the model is sure of has no gradient, and so pulls in no direction.
            return list((products / (squares.sqrt() * length).clamp(min=1e-20)).tolist())

        return self._run(examples, of_batch)

    def _run(
        self, examples: Sequence[Example], work: Callable[[list[int]], list[Any]]
    ) -> Iterator[dict[int, Any]]:
        return self._decoder.reading.run(micro_batches(examples, self._budget), work)

    def _backward(self, examples: Sequence[Example], visit: Visitor) -> None:
        """Run back to the embeddings. No weight's own gradient is computed or stored."""
        embedded: list[Tensor] = []

        def start(_module: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
            embedded.append(output.detach().requires_grad_())
            return embedded[-1].clone()  # some models scale it in place

        def watch(number: int, _module: nn.Module, inputs: Any, output: Tensor) -> None:
            # Experts and routers get a flat list of tokens, in which the rows cannot be told apart.
            if output.requires_grad and output.ndim == 3 and len(output) == len(examples):
                narrow = self._narrowed(number, inputs[0].detach())
                output.register_hook(lambda back: visit(str(number), back.float().mT @ narrow))

        with ExitStack() as stack, torch.enable_grad(), without_cudnn_attention():
            embeddings = self._decoder.network.get_input_embeddings()
            stack.enter_context(embeddings.register_forward_hook(start))
            for number, part in enumerate(self._projections):
                stack.enter_context(part.register_forward_hook(partial(watch, number)))
            losses = summed_losses(self._decoder, examples, share_prefix=False)
            torch.autograd.grad(losses.sum(), embedded)

    def _narrowed(self, number: int, inputs: Tensor) -> Tensor:
        if number not in self._directions:
            # NumPy promises that this generator's numbers will never change.
            drawn = np.random.RandomState(number).standard_normal((width := inputs.shape[-1], RANK))
            self._directions[number] = torch.tensor(drawn / width**0.5).float().to(inputs.device)
        return inputs.float() @ self._directions[number]
