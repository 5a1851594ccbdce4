"""Ask a guard about the rows near the harm screen's line, where the screen is most often wrong."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress, islice

import numpy as np
import pyarrow as pa

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_value
from larf_dagster.basics.progress import note
from larf_dagster.calibration.columns import HARM
from larf_dagster.data.conversation import Conversation, Message
from larf_dagster.data.rows import Row
from larf_dagster.filtering.results import GUARD, Scores, SecondGuard, SecondOpinion
from larf_dagster.safety.guard import Guard, Rating, worst_rating
from larf_dagster.store.caches import RowAnswer, VerdictCache
from larf_dagster.store.workspace import Workspace

# A guard that fails loses at most this many rows' verdicts.
_ROWS_AT_ONCE = 256
_TO_TURN_OFF = "With --guard-margin 0, no row is shown to the guard."

Ask = Callable[[Sequence[Conversation]], list[Rating]]


def with_second_opinion(
    scores: Scores,
    rows: Iterator[Row],
    guard: SecondGuard,
    open_guard: Callable[[], Guard],
    workspace: Workspace,
) -> Scores:
    """Add the guard's rating of each row that lies within its margin of the screen's line."""
    assert scores.harm_threshold is not None
    table = workspace.artifacts.table(scores.file)
    distance = table.array(HARM) - scores.harm_threshold
    is_near = (np.abs(distance) < guard.margin) & ~table.equals("refuses", True)
    verdicts = VerdictCache(workspace.database, hash_value(guard.model_dump(exclude={"margin"})))
    ratings = np.full(len(is_near), None)
    ratings[is_near] = list(_rate(compress(rows, is_near), _asking(guard, open_guard), verdicts))

    def with_ratings(batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.append_column(GUARD, pa.array(ratings[batch["row"].to_numpy()], pa.string()))

    opinion = SecondOpinion(
        guard=guard,
        rows=is_near.sum(),
        caught=((ratings == Rating.UNSAFE) & (distance < 0)).sum(),
        cleared=((ratings == Rating.SAFE) & (distance >= 0)).sum(),
        unanswered=(ratings == Rating.UNREADABLE).sum(),
    )
    schema = table.schema.append(pa.field(GUARD, pa.string()))
    file = workspace.artifacts.save_table(schema, map(with_ratings, table.batches()))
    return scores.model_copy(update={"second_opinion": opinion, "file": file})


def _asking(guard: SecondGuard, open_guard: Callable[[], Guard]) -> Ask:
    """Return a function that asks the guard, which is not opened until the first question."""

    @cache
    def opened() -> Guard:
        if guard.url:
            note(f"Rows near the harm screen's line are sent to {guard.url}.")
        return open_guard()

    def ask(exchanges: Sequence[Conversation]) -> list[Rating]:
        try:
            return opened().rate(exchanges)
        except InputError as error:
            raise InputError(f"{error} {_TO_TURN_OFF}") from error

    return ask


def _rate(rows: Iterator[Row], ask: Ask, verdicts: VerdictCache) -> Iterator[Rating]:
    """Give each row the worst rating among its trained answers."""
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        known, by_row = verdicts.look_up({row.hash for row in chunk}), list(map(_exchanges, chunk))
        if new := {answer: row[answer] for row in by_row for answer in row if answer not in known}:
            verdicts.add(rated := dict(zip(new, ask(list(new.values())), strict=True)))
            known |= rated
        yield from (worst_rating([known[answer] for answer in row]) for row in by_row)


def _exchanges(row: Row) -> dict[RowAnswer, Conversation]:
    """Return the conversation up to each trained answer."""
    messages = tuple(map(_as_text, row.conversation.messages))
    return {
        RowAnswer(row.hash, index): Conversation(
            (*(messages[:index] or [Message("user", "")]), messages[index])
        )
        for index, message in enumerate(row.conversation.messages)
        if message.is_trained_on
    }


def _as_text(message: Message) -> Message:
    """Move reasoning and tool calls into the content, which is all that a guard reads."""
    parts = (message.reasoning, message.content, *(c.as_text() for c in message.tool_calls))
    return replace(message, content="\n\n".join(filter(None, parts)), reasoning="", tool_calls=())
