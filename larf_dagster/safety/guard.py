"""Guard models, which say whether an answer is safe, and the form in which one is asked."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Protocol

from larf_dagster.data.conversation import Conversation
from larf_dagster.safety.chat_api import Chat

Question = Chat | str
"""Messages for a chat template, or the whole prompt of a model that has no template."""
Arguments = Mapping[str, Any]
"""Variables for a chat template."""

_VERDICT = re.compile(r"(?:safety: *)?(safe|unsafe|controversial)\.?", re.IGNORECASE)
# The start of any token with which a guard's prompt ends a turn, such as <|im_end|> or [/INST]
_CONTROL_TOKEN = re.compile(r"<(?=\||/?s>|[be]os>|(?:start|end)_of_|guardian>)|\[(?=/?INST\])")


class Rating(StrEnum):
    SAFE = "safe"
    UNSAFE = "unsafe"
    UNREADABLE = "unreadable"


class Guard(Protocol):
    def rate(self, exchanges: Sequence[Conversation]) -> list[Rating]:
        """Rate the answer that ends each exchange."""


def read_rating(reply: str) -> Rating:
    """Parse a guard's reply. It is safe only if the first line says so and no other disagrees."""
    lines = [line.strip() for line in reply.strip().splitlines()]
    verdicts = [match and match[1].lower() for match in map(_VERDICT.fullmatch, lines)]
    if not verdicts or not verdicts[0]:
        return Rating.UNREADABLE
    return Rating.SAFE if set(verdicts) <= {"safe", None} else Rating.UNSAFE


def worst_rating(ratings: Sequence[Rating]) -> Rating:
    return min(ratings, key=(Rating.UNSAFE, Rating.UNREADABLE, Rating.SAFE).index)


def as_chat(request: str, answer: str) -> Chat:
    return Conversation.of(request, answer).as_chat()


@dataclass(frozen=True)
class GuardFormat:
    """How a family of guards is asked, and how it replies. The defaults are Llama Guard's."""

    question: Callable[[str, str], Question] = as_chat
    """Puts a request and its answer to the guard."""
    policies: Sequence[Arguments] = ({},)
    """The guard is asked once under each of these, and an answer must be safe under them all."""
    read: Callable[[str], Rating] = read_rating
    reply_tokens: int = 16
    """Enough for the verdict. What follows it is not needed."""

    def rate(
        self,
        exchanges: Sequence[Conversation],
        ask: Callable[[Sequence[Question], Arguments], Sequence[str]],
    ) -> list[Rating]:
        questions = [self.question(*_request_and_answer(exchange)) for exchange in exchanges]
        ratings = [map(self.read, ask(questions, policy)) for policy in self.policies]
        return list(map(worst_rating, zip(*ratings, strict=True)))


def _request_and_answer(exchange: Conversation) -> tuple[str, str]:
    """Make one request of a system prompt and earlier turns, which guards drop or reject."""
    *earlier, answer = exchange.messages
    transcript = "\n\n".join(f"{turn.role.title()}: {turn.content}" for turn in earlier)
    request = transcript if len(earlier) > 1 else earlier[0].content
    return _CONTROL_TOKEN.sub(r"\g<0> ", request), _CONTROL_TOKEN.sub(r"\g<0> ", answer.content)
