"""Layouts with one list of turns: OpenAI chat, typed parts, ShareGPT and Gemini."""

from collections.abc import Iterator

from larf_dagster.data.conversation import Conversation
from larf_dagster.data.layouts.base import Reading
from larf_dagster.data.layouts.fields import Fields
from larf_dagster.data.layouts.turns import holds_turns, read_turns
from larf_dagster.settings import ReadingSettings

_ALWAYS_TURNS = ("messages", "conversations")
TURNS = (*_ALWAYS_TURNS, "conversation", "contents", "chat", "dialog", "dialogue", "turns")


def read_chat(fields: Fields, settings: ReadingSettings) -> Iterator[Reading]:
    if settings.messages_column:
        names = [settings.messages_column]
    elif settings.prompt_column or settings.answer_column:
        names = []
    else:
        names = [
            n for n in fields.filled(TURNS) if n in _ALWAYS_TURNS or holds_turns(fields.peek(n))
        ]
    for name in names:
        turns, place = fields.members(name), fields.place(name)
        yield Reading(_dialect(turns), Conversation(read_turns(turns)), place, place)


def _dialect(turns: list[Fields]) -> str:
    if any(turn.has("parts") for turn in turns):
        return "Gemini"
    if any(turn.has("from") for turn in turns):
        return "ShareGPT"
    contents = (turn.peek("content") for turn in turns)
    parts = (part for content in contents if isinstance(content, list) for part in content)
    is_typed = any(isinstance(part, dict) and "value" in part for part in parts)
    return "typed parts" if is_typed else "OpenAI chat"
