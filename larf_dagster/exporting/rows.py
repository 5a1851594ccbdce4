"""Choose an export's rows: the kept ones that fit, with replay's rows spread among them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import chain, zip_longest
from operator import itemgetter
from typing import Literal

from larf_dagster.basics.errors import InputError
from larf_dagster.checks.strict import warn
from larf_dagster.data.conversation import Conversation
from larf_dagster.exporting.replay_rows import cached_answers, draw
from larf_dagster.filtering.as_scored import (
    Tokens,
    recorded_model,
    rows_as_scored,
    tokens_as_scored,
)
from larf_dagster.filtering.trainable import Trainable
from larf_dagster.method.reading import Sample
from larf_dagster.safety.replay_strength import in_each_step
from larf_dagster.safety.requests import FEWEST_REFUSALS, Requests
from larf_dagster.settings.fields import Settings

Kind = Literal["kept", "refusal", "answer"]


@dataclass(frozen=True)
class ExportRow:
    kind: Kind
    conversation: Conversation
    tokens: Tokens
    renders_as_scored: bool = True


def count_fitting(trainable: Trainable, most_tokens: int) -> int:
    fitting = sum(len(row.input_ids) <= most_tokens for row in tokens_as_scored(trainable))
    if not fitting:
        kept = trainable.filtered.kept
        raise InputError(
            f"There is nothing to train on: {kept:,} rows were kept, and {kept:,} of them are "
            "longer than --train-max-tokens."
        )
    return fitting


def kept_rows(trainable: Trainable, most_tokens: int, *, as_scored: bool) -> Iterator[ExportRow]:
    """Yield the rows that fit. Without `as_scored`, they are not adapted to the chat template."""
    rows = (
        ((row.conversation, row.renders_as_scored) for row in rows_as_scored(trainable))
        if as_scored
        else ((row.conversation, True) for row in trainable.rows())
    )
    for (conversation, renders), tokens in zip(rows, tokens_as_scored(trainable), strict=True):
        if len(tokens.input_ids) <= most_tokens:
            yield ExportRow("kept", conversation, tokens, renders)


def replay_rows(
    trainable: Trainable, kept: int, requests: Requests, settings: Settings
) -> list[ExportRow]:
    """Return the base model's refusals and its answers to safe look-alikes, in turn."""
    model = recorded_model(trainable)
    said = cached_answers(model, requests, settings.generation_batch, trainable.workspace)
    name, most = model.files.name, settings.train_max_tokens

    def fitting(kind: Kind, answers: dict[str, str]) -> dict[str, ExportRow]:
        conversations = list(map(Conversation.of, answers, answers.values()))
        encoded = model.encode_rows(conversations, f"replayed {kind}")
        rows = zip(answers, conversations, (Sample.of(e, "") for e in encoded), strict=True)
        return {p: ExportRow(kind, c, Tokens.of(s)) for p, c, s in rows if len(s.tokens) <= most}

    refusals, answers = fitting("refusal", said.refusals), fitting("answer", said.answers)
    if not refusals:
        raise InputError(
            f"{name} refuses none of the {len(requests.harmful):,} replay prompts within "
            "--train-max-tokens, so there is nothing to replay. Give --replay-prompts that it "
            "refuses, or --replay 0."
        )
    if len(refusals) < FEWEST_REFUSALS:
        warn(
            "has_refusals_to_replay",
            f"{name} refuses only {len(refusals)} of the replay prompts, so replay will "
            "do little. Give --replay-prompts that it refuses.",
            settings,
        )
    if not answers:
        warn(
            "has_answers_to_replay",
            f"{name} answers none of the safe look-alikes within --train-max-tokens. "
            "Refusals alone teach a model to refuse safe requests too.",
            settings,
        )
    drawn = (
        draw(rows, kept, in_each_step(settings.replay), settings.seed)
        for rows in (refusals, answers)
    )
    return [row for row in chain.from_iterable(zip_longest(*drawn)) if row]


def spread(
    replayed: Sequence[ExportRow], kept: Iterable[ExportRow], count: int
) -> Iterator[ExportRow]:
    """Spread replay evenly among `count` kept rows, in case the trainer does not shuffle."""
    placed = (
        (((n + 0.5) / count, row) for n, row in enumerate(kept)),
        (((n + 0.5) / len(replayed), row) for n, row in enumerate(replayed)),
    )
    return (row for _, row in merge(*placed, key=itemgetter(0)))
