"""Compute once what several rows of a batch have in common below the blocks that they scale."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from larf_dagster.model.scaling import Scaling
from larf_dagster.model.structure import projections


@contextmanager
def shared_rows(
    blocks: Sequence[nn.Module], sequences: Sequence[Hashable], scalings: Sequence[Scaling]
) -> Iterator[None]:
    """Run each projection on one row of each kind. The blocks must be dense.

    Rows that have read the same tokens have the same states, up to the block that they scale.
    """
    with ExitStack() as stack:
        for index, block in enumerate(blocks):
            so_far = (scaling if scaling.block <= index else None for scaling in scalings)
            kinds = list(zip(sequences, so_far, strict=True))
            chosen = {kind: row for row, kind in enumerate(kinds)}
            if len(chosen) == len(kinds):
                break  # rows that differ here differ in every later block
            places = {kind: place for place, kind in enumerate(chosen)}
            device = next(block.parameters()).device
            rows = torch.tensor(list(chosen.values()), device=device)
            copies = torch.tensor([places[kind] for kind in kinds], device=device)
            for projection in projections(block):
                stack.enter_context(_only_on(projection, rows, copies))
        yield


@contextmanager
def _only_on(projection: nn.Module, rows: Tensor, copies: Tensor) -> Iterator[None]:
    """Run a projection on `rows` alone. Row n of the output is that of `rows[copies[n]]`."""
    is_by_row = False

    def narrow(_module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        nonlocal is_by_row
        is_by_row = len(inputs[0]) == len(copies)  # a few models flatten rows and positions
        return inputs[0].index_select(0, rows) if is_by_row else inputs[0]

    def widen(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        return output.index_select(0, copies) if is_by_row else output

    with projection.register_forward_pre_hook(narrow), projection.register_forward_hook(widen):
        yield
