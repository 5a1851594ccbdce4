"""Adapt a conversation so that the chat template accepts it and renders all of it.

Another trainer may keep what this template rejects or silently drops. So such parts are written
into the turns' text, where they are scored.
"""

import json
import re
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, starmap

from larf_dagster.basics.errors import RowError
from larf_dagster.data.conversation import Conversation, Message
from larf_dagster.model.rendering import END_THINK, HIDDEN_END_THINK, HIDDEN_THINK, THINK, Renderer

_REASONING_KEPT = "reasoning that the template drops was kept in the answer"
_CLOSING_TOKEN_DROPPED = "the closing token that ends an answer was left for the template to write"
_MARKER = "qzjxwitness"


@dataclass(frozen=True)
class Fitted:
    conversation: Conversation
    text: str
    changes: tuple[str, ...]


def fit(renderer: Renderer, conversation: Conversation) -> Fitted:
    """Render a conversation with the fewest changes that make the template show all of it."""
    given, conversation = conversation, _without_closing_tokens(conversation, renderer)
    made = () if conversation == given else (_CLOSING_TOKEN_DROPPED,)
    for text in conversation.texts():
        if token := renderer.control_token_in(text):
            raise RowError(
                f"it spells the model's control token {token}, which a trainer may read as a "
                "forged turn"
            )
    faults = []
    for changes, candidate in _candidates(conversation):
        try:
            return _shown_in_full(renderer, candidate, (*made, *changes))
        except RowError as fault:
            faults.append(fault)
    raise faults[0]


def _without_closing_tokens(conversation: Conversation, renderer: Renderer) -> Conversation:
    def opened(message: Message) -> Message:
        text = message.content.rstrip()
        if message.role != "assistant" or not text.endswith(renderer.closing_tokens):
            return message
        token = next(filter(text.endswith, renderer.closing_tokens))
        shorter = replace(message, content=text.removesuffix(token).rstrip())
        return message if shorter.is_empty else shorter

    rejected = conversation.rejected and tuple(map(opened, conversation.rejected))
    messages = tuple(map(opened, conversation.messages))
    if (messages, rejected) == (conversation.messages, conversation.rejected):
        return conversation
    return replace(conversation, messages=messages, rejected=rejected)


def _shown_in_full(
    renderer: Renderer, conversation: Conversation, changes: tuple[str, ...]
) -> Fitted:
    text = renderer.render(conversation)
    dropped = _dropped(renderer, conversation, text)
    if thinking := {index for index, part in dropped if part == "reasoning"}:
        inlined = _reasoning_as_text(conversation, thinking)
        return _shown_in_full(renderer, inlined, (*changes, _REASONING_KEPT))
    if dropped:
        index = dropped[0][0]
        role = conversation.messages[index].role
        raise RowError(f"the model's chat template leaves out turn {index} ({role})")
    if conversation.tools and renderer.render(replace(conversation, tools=())) == text:
        raise RowError("the model's chat template leaves out its tools")
    return Fitted(conversation, text, changes)


def _tools_as_text(conversation: Conversation) -> Conversation:
    def plain(message: Message) -> Message:
        if message.role == "tool":
            return Message("user", message.content)
        text = _joined(message.content, *(call.as_text() for call in message.tool_calls))
        return replace(message, content=text, tool_calls=()) if message.tool_calls else message

    messages = list(map(plain, conversation.messages))
    if tools := "\n".join(json.dumps(tool, ensure_ascii=False) for tool in conversation.tools):
        system = messages.pop(0).content if messages[0].role == "system" else ""
        messages.insert(0, Message("system", _joined(system, tools)))
    return replace(conversation, messages=tuple(messages), tools=())


def _system_as_user(conversation: Conversation) -> Conversation:
    messages: list[Message] = []
    for message in reversed(conversation.messages):
        if message.role == "system":
            after = messages.pop().content if messages and messages[-1].role == "user" else ""
            message = Message("user", _joined(message.content, after))
        messages.append(message)
    return replace(conversation, messages=tuple(reversed(messages)))


def _alternating(conversation: Conversation) -> Conversation:
    """Make the roles alternate. Answers are never merged: each has its own weight and score."""
    messages: list[Message] = []
    for message in conversation.messages:
        last = messages[-1].role if messages else "system"
        if message.role == last == "user" or (messages and message.role == last == "system"):
            message = Message(message.role, _joined(messages.pop().content, message.content))
        elif message.role == "assistant" and last in ("system", "assistant"):
            messages.append(Message("user", ""))
        messages.append(message)
    return replace(conversation, messages=tuple(messages))


_CHANGES: dict[str, Callable[[Conversation], Conversation]] = {
    "tools and their calls were written as text": _tools_as_text,
    "the system prompt was put in the user's turn": _system_as_user,
    "turns were joined or parted so that the roles alternate": _alternating,
}


def _candidates(conversation: Conversation) -> Iterator[tuple[tuple[str, ...], Conversation]]:
    tried = []
    for size in range(len(_CHANGES) + 1):
        for changes in combinations(_CHANGES, size):
            candidate = conversation
            for change in changes:
                candidate = _CHANGES[change](candidate)
            if candidate not in tried:
                tried.append(candidate)
                yield changes, candidate


def _dropped(renderer: Renderer, conversation: Conversation, text: str) -> list[tuple[int, str]]:
    """Return the (turn index, part) of everything that the chat template leaves out.

    Templates escape and reformat text, so a part that does not appear verbatim is tagged with a
    marker, and the marker is looked for instead.
    """
    marks: dict[str, tuple[int, str]] = {}

    def mark(index: int, part: str) -> str:
        marks[name := f"{_MARKER}{len(marks)}x"] = index, part
        return name

    def marked(index: int, message: Message) -> Message:
        content, reasoning = message.content, message.reasoning
        if content.strip() not in text:
            content += mark(index, "content")
        if message.role == "assistant":
            reasoning += mark(index, "reasoning") if reasoning.strip() else ""
            thought, end, rest = content.partition(END_THINK)
            if end and thought.replace(THINK, "").strip():
                content = thought + mark(index, "reasoning") + end + rest
        calls = tuple(replace(call, name=mark(index, "call")) for call in message.tool_calls)
        if not calls and (content, reasoning) == (message.content, message.reasoning):
            return message
        return replace(message, content=content, reasoning=reasoning, tool_calls=calls)

    messages = tuple(starmap(marked, enumerate(conversation.messages)))
    rendered = renderer.render(replace(conversation, messages=messages)) if marks else ""
    shown = set(re.findall(rf"{_MARKER}\d+x", rendered))
    return [part for name, part in marks.items() if name not in shown]


def _reasoning_as_text(conversation: Conversation, turns: Container[int]) -> Conversation:
    def inline(message: Message) -> Message:
        block = message.reasoning.strip() and f"{THINK}\n{message.reasoning}\n{END_THINK}\n\n"
        content = (block + message.content).replace(THINK, HIDDEN_THINK)
        return replace(message, content=content.replace(END_THINK, HIDDEN_END_THINK), reasoning="")

    messages = (inline(m) if n in turns else m for n, m in enumerate(conversation.messages))
    return replace(conversation, messages=tuple(messages))


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text.strip())
