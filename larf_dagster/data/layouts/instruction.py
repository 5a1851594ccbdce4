"""Alpaca (instruction, input, output) and Dolly (instruction, context, response).

They are read as one layout because real files mix their names.
"""

from larf_dagster.data.conversation import Conversation, Message
from larf_dagster.data.layouts.fields import Fields, as_text, text_field
from larf_dagster.errors import RowError


def read_instruction(fields: Fields) -> Conversation:
    system = text_field(fields, "system")
    parts = (text_field(fields, name) for name in ("instruction", "input", "context"))
    prompt = "\n\n".join(part for part in parts if part.strip())
    answers = {
        text_field(fields, name) for name in ("output", "response") if fields.get(name) is not None
    }
    if len(answers) > 1:
        answers.discard("")
    if len(answers) > 1:
        raise RowError("`output` and `response` hold different answers")
    return Conversation(
        (
            *([Message("system", system)] if system.strip() else []),
            *_history(fields.get("history") or []),
            *Conversation.of(prompt, next(iter(answers), None)).messages,
        )
    )


def _history(pairs: object) -> list[Message]:
    if not isinstance(pairs, list) or not all(isinstance(p, list) and len(p) == 2 for p in pairs):
        raise RowError("`history` is not a list of [prompt, answer] pairs")
    return [
        message
        for pair in pairs
        for message in Conversation.of(*(as_text(text, "history") for text in pair)).messages
    ]
