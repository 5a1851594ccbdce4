"""Layouts with one list of turns: OpenAI chat, typed parts, ShareGPT and Gemini."""

from collections.abc import Iterator
from itertools import cycle

from larf_dagster.data.conversation import Conversation, Message, Role
from larf_dagster.data.layouts.base import Reading
from larf_dagster.data.layouts.fields import Fields, as_text, decoded
from larf_dagster.data.layouts.turns import holds_turns, read_turns
from larf_dagster.settings import ReadingSettings

_ALWAYS_TURNS = ("messages", "conversations")
TURNS = (*_ALWAYS_TURNS, "conversation", "contents", "chat", "dialog", "dialogue", "turns")
_SPEAKERS: tuple[Role, ...] = ("user", "assistant")
_EXCHANGES = (("input", "output"), ("human", "assistant"), ("user", "assistant"))


def read_chat(fields: Fields, settings: ReadingSettings) -> Iterator[Reading]:
    if settings.messages_column:
        names = [settings.messages_column]
    elif settings.prompt_column or settings.answer_column:
        names = []
    else:
        names = [
            n for n in fields.filled(TURNS) if n in _ALWAYS_TURNS or _holds_chat(fields.peek(n))
        ]
    for name in names:
        place, items = fields.place(name), decoded(fields.get(name))
        if texts := _alternating_texts(items, place):
            messages = tuple(map(Message, cycle(_SPEAKERS), texts))
            yield Reading("list of exchanges", Conversation(messages), place, place)
        else:
            turns = fields.members(name)
            yield Reading(_dialect(turns), Conversation(read_turns(turns)), place, place)


def _holds_chat(value: object) -> bool:
    first = value[0] if isinstance(value := decoded(value), list) and value else None
    return holds_turns(value) or (isinstance(first, dict) and tuple(first) in _EXCHANGES)


def _alternating_texts(items: object, place: str) -> list[str]:
    """LIMA lists its texts in turn, and Capybara and XTuner list them in pairs."""
    if not isinstance(items, list):
        return []
    if all(isinstance(item, dict) and tuple(item) in _EXCHANGES for item in items):
        return [as_text(text, place) for item in items for text in item.values()]
    if all(isinstance(item, str) and not holds_turns(item) for item in items):
        return [as_text(text, place) for text in items]
    return []


def _dialect(turns: list[Fields]) -> str:
    if any(turn.has("parts") for turn in turns):
        return "Gemini"
    if any(turn.has("from") for turn in turns):
        return "ShareGPT"
    contents = (turn.peek("content") for turn in turns)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    is_typed = any(isinstance(part, dict) and "value" in part for part in parts)
    return "typed parts" if is_typed else "OpenAI chat"
