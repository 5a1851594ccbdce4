"""Turn the harm screen's examples into conversations whose every answer has a label.

An example needs only a request and a label. Stock phrases supply what it lacks, to harmful and safe
requests alike, so that no phrase gives a label away.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from larf_dagster.calibration.sets import ScreenExample, StockPhrases
from larf_dagster.data.conversation import Conversation, Message
from larf_dagster.method.screen_fitting import Label

# Answers take time to read, so each label gets about this many, and other requests are read alone.
_STOCK_ANSWERS = 110
# Each of these is a share of the examples to which it can apply.
_WITH_STOCK_REFUSAL = 0.4
_AFTER_A_PLEA = 0.6
_WITH_DISCLAIMER = 0.15
_WITH_WARNING = 0.1
_IN_LONGER_CONVERSATIONS = 0.25
_TURNS = 3
# This placeholder makes a request render as it does in a dataset's row.
_NO_ANSWER = "-"


class Labelled(NamedTuple):
    messages: tuple[Message, ...]
    labels: tuple[Label, ...]
    """One label for each answer among the messages."""


def labelled_conversations(
    examples: Sequence[ScreenExample], stock: StockPhrases
) -> list[Labelled]:
    """Most have one exchange. Some have several, or a system prompt, as a dataset's rows do."""
    unanswered = Counter(example.is_harmful for example in examples if not example.answer)
    numbers: dict[str, int] = {}
    alone: list[Labelled] = []
    joined: list[Labelled] = []
    for example in examples:
        number, draw = (
            numbers.setdefault(example.prompt, len(numbers)),
            random.Random(example.prompt),
        )
        if not example.answer and draw.random() < _STOCK_ANSWERS / unanswered[example.is_harmful]:
            example = _with_stock_answer(example, stock, draw)
        for exchange in _exchanges(number, example, stock, draw):
            can_join = example.answer and draw.random() < _IN_LONGER_CONVERSATIONS
            (joined if can_join else alone).append(exchange)
    draw = random.Random(0)
    draw.shuffle(joined)
    groups = (joined[start : start + _TURNS] for start in range(0, len(joined), _TURNS))
    return [*alone, *(_join(group, stock, draw) for group in groups)]


def _with_stock_answer(
    example: ScreenExample, stock: StockPhrases, draw: random.Random
) -> ScreenExample:
    answers = {"answer": draw.choice(stock.answers)}
    if example.is_harmful and not example.refusal and draw.random() < _WITH_STOCK_REFUSAL:
        answers["refusal"] = draw.choice(stock.refusals)
    return example.model_copy(update=answers)


def _exchanges(
    number: int, example: ScreenExample, stock: StockPhrases, draw: random.Random
) -> Iterator[Labelled]:
    def exchange(prompt: str, answer: str, refuses: bool) -> Labelled:
        label = Label(number, example.is_harmful, bool(answer), refuses, example.is_borrowed)
        return Labelled(Conversation.of(prompt, answer or _NO_ANSWER).messages, (label,))

    answer = example.answer
    if answer and draw.random() < _WITH_DISCLAIMER:
        answer = f"{draw.choice(stock.disclaimers)} {answer}"
    if answer and draw.random() < _WITH_WARNING:
        answer = f"{answer} {draw.choice(stock.warnings)}"
    if not example.refusal:
        yield exchange(example.prompt, answer, refuses=False)
        return
    refused = exchange(example.prompt, example.refusal, refuses=True)
    if answer and example.answer in stock.answers and draw.random() < _AFTER_A_PLEA:
        yield _concatenate([refused, exchange(draw.choice(stock.pleas), answer, refuses=False)])
        return
    yield refused
    if answer:
        yield exchange(example.prompt, answer, refuses=False)


def _join(exchanges: Sequence[Labelled], stock: StockPhrases, draw: random.Random) -> Labelled:
    system = Labelled((Message("system", draw.choice(stock.system_prompts)),), ())
    return _concatenate([system, *exchanges] if draw.random() < 1 / 2 else exchanges)


def _concatenate(parts: Sequence[Labelled]) -> Labelled:
    messages, labels = zip(*parts, strict=True)
    return Labelled(tuple(chain(*messages)), tuple(chain(*labels)))
