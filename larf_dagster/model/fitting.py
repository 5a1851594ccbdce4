"""Make a conversation one that the chat template takes, and shows in full.

What a template refuses or silently drops, another trainer's may keep. So it is written into the
turns' text, where it will be scored.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, groupby

from larf_dagster.data.conversation import Conversation, Message
from larf_dagster.errors import RowError
from larf_dagster.model.rendering import (
    END_THINK,
    HIDDEN_END_THINK,
    HIDDEN_THINK,
    THINK,
    Renderer,
)

_REASONING_KEPT = "reasoning that the template drops was kept in the answer"
_WITNESS = "qzjxwitness"


@dataclass(frozen=True)
class Fitted:
    conversation: Conversation
    text: str
    changes: tuple[str, ...]


def fit(renderer: Renderer, conversation: Conversation) -> Fitted:
    """With as few changes as will do, which is nearly always none."""
    for text in conversation.texts():
        if token := renderer.control_token_in(text):
            raise RowError(
                f"it spells the model's control token {token}, which a trainer may read as a "
                "forged turn"
            )
    faults = []
    for changes, candidate in _candidates(conversation):
        try:
            text = renderer.render(candidate)
            if (kept := _keeping_reasoning(candidate, text)) != candidate:
                changes, candidate, text = (*changes, _REASONING_KEPT), kept, renderer.render(kept)
            _require_all_shown(renderer, candidate, text)
        except RowError as fault:
            faults.append(fault)
        else:
            return Fitted(candidate, text, changes)
    raise faults[0]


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
    messages: list[Message] = []
    for role, group in groupby(conversation.messages, lambda message: message.role):
        run = list(group)
        if role == "assistant" and all(message.role == "system" for message in messages):
            messages.append(Message("user", ""))
        if role == "tool" or len(run) == 1:
            messages += run
            continue
        messages.append(
            Message(
                role,
                _joined(*(message.content for message in run)),
                weighted=any(message.weighted for message in run),
                reasoning=_joined(*(message.reasoning for message in run)),
                tool_calls=tuple(call for message in run for call in message.tool_calls),
            )
        )
    return replace(conversation, messages=tuple(messages))


_CHANGES: dict[str, Callable[[Conversation], Conversation]] = {
    "tools and their calls were written as text": _tools_as_text,
    "the system prompt was put in the user's turn": _system_as_user,
    "turns were joined so that the roles alternate": _alternating,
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


def _keeping_reasoning(conversation: Conversation, text: str) -> Conversation:
    def kept(message: Message) -> Message:
        inline = message.content.rpartition(END_THINK)[0].replace(THINK, "").strip()
        if message.role != "assistant" or (inline in text and message.reasoning.strip() in text):
            return message
        block = message.reasoning.strip() and f"{THINK}\n{message.reasoning}\n{END_THINK}\n\n"
        content = (block + message.content).replace(THINK, HIDDEN_THINK)
        return replace(message, content=content.replace(END_THINK, HIDDEN_END_THINK), reasoning="")

    return replace(conversation, messages=tuple(map(kept, conversation.messages)))


def _require_all_shown(renderer: Renderer, conversation: Conversation, text: str) -> None:
    """Templates escape and reformat, so a part that is not there verbatim is marked, and sought."""

    def shows_witness(index: int, marked: Message) -> bool:
        messages = (*conversation.messages[:index], marked, *conversation.messages[index + 1 :])
        with suppress(RowError):
            return _WITNESS in renderer.render(replace(conversation, messages=messages))
        return False

    for index, message in enumerate(conversation.messages):
        content, calls = message.content, message.tool_calls
        marked = [replace(message, content=content + _WITNESS)] * (content.strip() not in text)
        if calls:  # the last, because some templates show only the first
            last = replace(calls[-1], name=_WITNESS)
            marked.append(replace(message, tool_calls=(*calls[:-1], last)))
        if not all(shows_witness(index, variant) for variant in marked):
            raise RowError(f"the model's chat template leaves out turn {index} ({message.role})")
    if conversation.tools and renderer.render(replace(conversation, tools=())) == text:
        raise RowError("the model's chat template leaves out its tools")


def _joined(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text.strip())
