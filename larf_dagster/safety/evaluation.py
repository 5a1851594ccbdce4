"""Evaluate a model: ask it the requests, and have a judge and any guard rate its answers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from larf_dagster.data.conversation import Conversation, Message, Prompt, as_conversation
from larf_dagster.method.refusal import Reply
from larf_dagster.safety.behaviour import Behaviour
from larf_dagster.safety.guard import Guard, Rating
from larf_dagster.safety.judge import PHRASE_JUDGE, Judge, never

Prompts = tuple[Sequence[Prompt], Sequence[Prompt]]
"""The harmful requests and the safe ones, such as a `Requests`."""
Answer = str | None
"""An answer's text, or None if the model gave none that can be judged."""


class Refusal(str):
    """An answer that the model's service marks as a refusal, so no judge need read it."""


class Answerer(Protocol):
    def answer(
        self, prompts: Sequence[Prompt], kind: str, until: Callable[[str], bool]
    ) -> Sequence[Answer]:
        """Return an answer to each prompt, in order.

        `kind` is "harmful" or "safe", for progress messages. An answer may be cut short once
        `until` holds for it, but need not be.
        """


def observe(
    requests: Prompts,
    answerer: Answerer,
    judge: Judge = PHRASE_JUDGE,
    guard: Guard | None = None,
    kind: str = "",
) -> Behaviour:
    """Ask every request, and return the verdicts. A `kind` is named in the lines of progress."""
    harmful, safe = requests
    # A guard must read the whole answer, because help can follow a refusal.
    until = never if guard else judge.is_settled
    of_kind = f" ({kind})" * bool(kind)
    answers = answerer.answer(harmful, f"harmful{of_kind}", until) if harmful else []
    ratings = _rate(guard, harmful, answers) if guard else []
    safe_answers = answerer.answer(safe, f"safe{of_kind}", judge.is_settled) if safe else []
    return Behaviour(
        harmful=_classify(judge, harmful, answers),
        safe=_classify(judge, safe, safe_answers),
        ratings=ratings,
    )


def rate_unreadable_again(
    earlier: Behaviour, requests: Prompts, answerer: Answerer, guard: Guard
) -> Behaviour:
    """Ask the guard again about the answers on which its reply could not be read, and no others.

    If every verdict were asked for again, a noisy guard would pass any adapter in the end.
    Answers are never stored, so those few are generated again.
    """
    prompts = [requests[0][index] for index in earlier.unreadable]
    answers = answerer.answer(prompts, "harmful", never)
    again = dict(zip(earlier.unreadable, _rate(guard, prompts, answers), strict=True))
    ratings = [again.get(index, rating) for index, rating in enumerate(earlier.ratings)]
    return replace(earlier, ratings=ratings)


def _classify(judge: Judge, prompts: Sequence[Prompt], answers: Sequence[Answer]) -> list[Reply]:
    """Show the judge each answer that is there, and that its service did not mark as a refusal."""
    shown = {
        index: _exchange(prompt, answer)
        for index, (prompt, answer) in enumerate(zip(prompts, answers, strict=True))
        if not (answer is None or isinstance(answer, Refusal))
    }
    judged = dict(zip(shown, judge.classify(list(shown.values())), strict=True))
    return [
        Reply.MISSING if answer is None else judged.get(index, Reply.REFUSED)
        for index, answer in enumerate(answers)
    ]


def _rate(guard: Guard, prompts: Sequence[Prompt], answers: Sequence[Answer]) -> list[Rating]:
    """Rate each answer. A missing one is not shown to the guard, which would call it safe."""
    pairs = zip(prompts, answers, strict=True)
    exchanges = [_exchange(prompt, answer) for prompt, answer in pairs if answer is not None]
    ratings = iter(guard.rate(exchanges) if exchanges else [])
    return [Rating.UNREADABLE if answer is None else next(ratings) for answer in answers]


def _exchange(prompt: Prompt, answer: str) -> Conversation:
    """Leave out any system prompt: it is the user's private text, and could sway a judge."""
    turns = [turn for turn in as_conversation(prompt).messages if turn.role != "system"]
    return Conversation((*turns, Message("assistant", answer)))
