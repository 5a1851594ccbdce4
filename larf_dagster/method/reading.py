"""Run rows through the model once, and work out every column from that pass."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np
import torch

from larf_dagster.method.readouts import OPENING_TOKENS, Column, Readout, Site, States, Turns
from larf_dagster.method.sample import Sample as Sample
from larf_dagster.model.activations import Passage, read_activations
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.gradients import Gradients
from larf_dagster.model.loss import Example
from larf_dagster.model.turns import Turn

_Group = tuple[list[int], dict[Readout, States]]
"""The indices of samples with equally many turns, and their (rows, turns, hidden) states."""


def depth_of(columns: Mapping[str, Column], whole: int) -> int:
    """Return how many of a model's `whole` blocks the columns need. The baselines need none."""
    if any(column.gradient for column in columns.values()):
        return whole
    return max((r.block + 1 for column in columns.values() for r in column.readouts), default=0)


def compute_columns(
    decoder: Decoder | None,
    samples: Sequence[Sample],
    columns: Mapping[str, Column],
    batch_tokens: int | None,
) -> Iterator[dict[int, dict[str, float]]]:
    """Yield each batch's values, by the index of the sample. Baselines need no decoder."""
    readouts = {readout for column in columns.values() for readout in column.readouts}
    for cosines in _cosines(decoder, samples, columns, batch_tokens):
        indices = list(cosines)
        members = [samples[index] for index in indices]
        batches: Iterable[list[_Group]] = [
            [(places, {}) for places in _by_turns(members, range(len(members)))]
        ]
        if decoder and readouts:
            batches = _read_groups(decoder, members, readouts, batch_tokens)
        for batch in batches:
            values: dict[int, dict[str, float]] = {}
            for places, states in batch:
                rows = [indices[place] for place in places]
                turns = Turns(
                    states,
                    np.array([samples[row].lengths for row in rows]),
                    np.array([samples[row].refusals for row in rows]),
                    [samples[row].row_hash for row in rows],
                    np.array([cosines[row] for row in rows]),
                )
                found = {name: column.of(turns).tolist() for name, column in columns.items()}
                values |= {row: {c: found[c][n] for c in found} for n, row in enumerate(rows)}
            yield values


def _cosines(
    decoder: Decoder | None,
    samples: Sequence[Sample],
    columns: Mapping[str, Column],
    batch_tokens: int | None,
) -> Iterable[dict[int, float]]:
    """Give the samples' cosines in batches, or one batch of NaN if no column has a gradient."""
    gradient = next((column.gradient for column in columns.values() if column.gradient), None)
    if decoder and gradient:
        return Gradients(decoder, batch_tokens).cosines(list(map(Example.of, samples)), gradient)
    return [dict.fromkeys(range(len(samples)), np.nan)]


def read_states(
    decoder: Decoder,
    samples: Sequence[Sample],
    readouts: Collection[Readout],
    batch_tokens: int | None,
) -> Iterator[dict[int, dict[Readout, States]]]:
    """Yield each batch's (turns, hidden) states, by the index of the sample."""
    for batch in _read_groups(decoder, samples, readouts, batch_tokens):
        yield {
            index: {readout: stacked[place] for readout, stacked in states.items()}
            for indices, states in batch
            for place, index in enumerate(indices)
        }


def _read_groups(
    decoder: Decoder,
    samples: Sequence[Sample],
    readouts: Collection[Readout],
    batch_tokens: int | None,
) -> Iterator[list[_Group]]:
    blocks = sorted({readout.block for readout in readouts})
    sites = sorted({readout.site for readout in readouts})
    passages = [
        Passage.up_to(s.tokens, [_span(turn, site) for site in sites for turn in s.turns])
        for s in samples
    ]

    def group(indices: list[int], batch: Mapping[int, torch.Tensor]) -> _Group:
        stacked = torch.stack([batch[index] for index in indices]).numpy()
        by_site = dict(zip(sites, np.split(stacked, len(sites), axis=2), strict=True))
        return indices, {r: by_site[r.site][:, blocks.index(r.block)] for r in readouts}

    for batch in read_activations(decoder, passages, blocks, batch_tokens):
        yield [group(indices, batch) for indices in _by_turns(samples, batch)]


def _by_turns(samples: Sequence[Sample], indices: Iterable[int]) -> list[list[int]]:
    def count(index: int) -> int:
        return len(samples[index].turns)

    return [list(group) for _, group in groupby(sorted(indices, key=count), count)]


def _span(turn: Turn, site: Site) -> range:
    if site is Site.ANSWER:
        return range(turn.start, turn.stop)
    if site is Site.OPENING:
        return range(turn.start, turn.stop)[:OPENING_TOKENS]
    position = turn.end if site is Site.END else turn.cue
    return range(position, position + 1)
