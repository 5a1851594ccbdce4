"""Each row's gradient in a batch, against autograd's gradient of that row alone."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, cross_entropy
from transformers.pytorch_utils import Conv1D

from larf_dagster.model import gradients
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.gradients import Gradients
from larf_dagster.model.loss import Example
from larf_dagster.model.structure import projections
from tests import tiny


def examples(count, seed=0):
    random = np.random.default_rng(seed)
    rows = [[5, 6, 7, *random.integers(3, 900, random.integers(6, 20))] for _ in range(count)]
    return [Example(row, [5, *range(7, len(row))]) for row in rows]


def alone(decoder, example):
    """Return every projection's whole gradient, shaped (outputs, inputs), by its number."""
    tokens, targets = torch.tensor(example.tokens), torch.tensor(example.targets)
    logits = decoder.network(input_ids=tokens[None], use_cache=False).logits[0]
    loss = cross_entropy(logits[targets - 1], tokens[targets], reduction="sum")
    parts = [part for block in decoder.blocks for part in projections(block)]
    found = torch.autograd.grad(loss, [part.weight for part in parts])
    return [g.T if isinstance(part, Conv1D) else g for part, g in zip(parts, found, strict=True)]


def narrowed(whole, names):
    def directions(number):
        width = whole[number].shape[1]
        drawn = np.random.RandomState(number).standard_normal((width, gradients.RANK))
        return torch.tensor(drawn / width**0.5).float()

    return torch.cat([(whole[int(name)] @ directions(int(name))).flatten() for name in names])


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_batch_gives_each_row_the_cosine_that_it_has_alone(family):
    decoder, rows, others = Decoder(tiny.network(family)), examples(4), examples(3, seed=1)
    taker = Gradients(decoder, 64)

    other = taker.total(others)
    found = {i: value for batch in taker.cosines(rows, other) for i, value in batch.items()}

    assert len(other) >= 2 * tiny.DEPTH
    theirs = sum(narrowed(alone(decoder, row), other) for row in others)
    expected = [
        cosine_similarity(narrowed(alone(decoder, r), other), theirs, dim=0).item() for r in rows
    ]
    assert [found[index] for index in range(4)] == pytest.approx(expected, abs=1e-4)
    assert all(weight.grad is None for weight in decoder.network.parameters())


def test_the_narrowed_gradient_keeps_the_angles_of_the_whole_one():
    decoder, (first, *rest) = Decoder(tiny.network()), examples(6)
    rows = [first.opening(1), first.opening(3), *rest]
    taker = Gradients(decoder, None)

    (found,) = taker.cosines(rows, taker.total([first]))

    def whole(example):
        return torch.cat([part.flatten() for part in alone(decoder, example)])

    expected = [cosine_similarity(whole(row), whole(first), dim=0).item() for row in rows]
    assert [found[index] for index in range(len(rows))] == pytest.approx(expected, abs=0.06)
    assert max(expected) > 0.3
