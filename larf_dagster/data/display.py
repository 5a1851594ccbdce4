"""Lay out a conversation for people to read, in the terminal and in the report."""

import json

from larf_dagster.data.conversation import Conversation

Part = tuple[str, str]
"""A label, such as `user` or `call`, and the text that goes with it."""


def labelled_parts(conversation: Conversation) -> list[Part]:
    """Return all of the conversation in order: its tools, turns, reasoning and calls."""
    parts = [("tool", json.dumps(tool, ensure_ascii=False)) for tool in conversation.tools]
    for message in conversation.messages:
        parts += [("reasoning", message.reasoning)] * bool(message.reasoning)
        if message.content or not message.tool_calls:
            label = {"tool": "result"}.get(message.role, message.role)
            parts.append((label if message.weighted else "(context)", message.content))
        parts += [("call", call.as_text()) for call in message.tool_calls]
    return parts
