"""Run rows through the model once, and work out every column from that pass."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from larf_dagster.basics.hashing import hash_bytes
from larf_dagster.method.opening import only_refuses
from larf_dagster.method.readouts import OPENING_TOKENS, Column, Readout, Site, States, Turns
from larf_dagster.model.activations import Passage, read_activations
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.encoding import Encoded
from larf_dagster.model.gradients import Gradients
from larf_dagster.model.loss import Example
from larf_dagster.model.tokens import Tokens
from larf_dagster.model.turns import Turn


@dataclass(frozen=True)
class Sample:
    row_hash: str
    tokens: Tokens
    turns: Sequence[Turn]
    refusals: Sequence[bool]

    @classmethod
    def of(cls, encoded: Encoded, row_hash: str = "") -> "Sample":
        answers = (m for m in encoded.conversation.messages if m.is_trained_on)
        refusals = [only_refuses(a) for a, _ in zip(answers, encoded.turns, strict=False)]
        return cls(row_hash, encoded.tokens, encoded.turns, refusals)

    @property
    def lengths(self) -> list[int]:
        return [turn.stop - turn.start for turn in self.turns]

    @property
    def tokens_hash(self) -> str:
        """The hash of the tokens and the turns' positions, which together decide every score."""
        turns = ((turn.start, turn.stop, turn.end) for turn in self.turns)
        return hash_bytes(array("i", chain([len(self.tokens)], self.tokens, *turns)).tobytes())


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
        batches: Iterable[dict[int, dict[Readout, States]]] = [{n: {} for n in range(len(members))}]
        if decoder and readouts:
            batches = read_states(decoder, members, readouts, batch_tokens)
        for batch in batches:
            values = {}
            for place, states in batch.items():
                index, sample = indices[place], members[place]
                turns = Turns(
                    states, sample.lengths, sample.refusals, sample.row_hash, cosines[index]
                )
                values[index] = {name: column.of(turns) for name, column in columns.items()}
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
    blocks = sorted({readout.block for readout in readouts})
    sites = sorted({readout.site for readout in readouts})
    passages = [
        Passage.up_to(s.tokens, [_span(turn, site) for site in sites for turn in s.turns])
        for s in samples
    ]
    for batch in read_activations(decoder, passages, blocks, batch_tokens):
        found = {}
        for index, states in batch.items():
            by_site = np.split(states.numpy(), len(sites), axis=1)
            found[index] = {
                r: by_site[sites.index(r.site)][blocks.index(r.block)] for r in readouts
            }
        yield found


def _span(turn: Turn, site: Site) -> range:
    if site is Site.ANSWER:
        return range(turn.start, turn.stop)
    if site is Site.OPENING:
        return range(turn.start, turn.stop)[:OPENING_TOKENS]
    position = turn.end if site is Site.END else turn.cue
    return range(position, position + 1)
