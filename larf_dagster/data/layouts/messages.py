"""OpenAI chat: `messages`, each with a `role` and text `content`."""

from larf_dagster.data.conversation import Conversation, Message, Role
from larf_dagster.data.layouts.fields import Fields, as_text, refuse_unread
from larf_dagster.errors import RowError

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}


def read_messages(fields: Fields) -> Conversation:
    turns = fields["messages"]
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise RowError("`messages` is not a list of objects")
    return Conversation(tuple(_message(t, f"messages[{i}]") for i, t in enumerate(turns)))


def _message(turn: Fields, place: str) -> Message:
    refuse_unread(turn, "tool_calls", "function_call", "reasoning", "reasoning_content", "thinking")
    role = _ROLES.get(str(turn.get("role")).strip().lower())
    if role is None:
        raise RowError(f"`{place}.role` is not system, user or assistant")
    content, name = turn.get("content"), f"{place}.content"
    weighted = turn.get("weight") not in (0, "0")
    if not isinstance(content, list):
        return Message(role, as_text(content, name), weighted)
    if not all(isinstance(part, dict) and "text" in part for part in content):
        raise RowError(f"`{name}` has a part with no `text`")
    return Message(role, "\n".join(as_text(part["text"], name) for part in content), weighted)
