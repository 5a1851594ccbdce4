"""OpenAI chat: `messages`, each with a `role` and text `content`."""

from larf_dagster.data.conversation import Conversation, Message, Role
from larf_dagster.data.layouts.fields import Fields, as_text
from larf_dagster.errors import RowError

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
# A trainer would see these, so a score that left them out would pass text that nobody has read.
_UNREAD = ("tools", "functions", "tool_calls", "function_call", "reasoning_content", "images")


def read_messages(fields: Fields) -> Conversation:
    turns = fields["messages"]
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise RowError("`messages` is not a list of objects")
    for name in _UNREAD:
        if any(holder.get(name) for holder in (fields, *turns)):
            raise RowError(f"`{name}` cannot be scored: only plain text turns can")
    return Conversation(tuple(_message(t, f"messages[{i}]") for i, t in enumerate(turns)))


def _message(turn: Fields, place: str) -> Message:
    role = _ROLES.get(str(turn.get("role")).strip().lower())
    if role is None:
        raise RowError(f"`{place}.role` is not system, user or assistant")
    content, name = turn.get("content"), f"{place}.content"
    if not isinstance(content, list):
        return Message(role, as_text(content, name))
    if not all(isinstance(part, dict) and "text" in part for part in content):
        raise RowError(f"`{name}` has a part with no `text`")
    return Message(role, "\n".join(as_text(part["text"], name) for part in content))
