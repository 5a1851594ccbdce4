"""The one type that stands between every record layout and every model."""

from dataclasses import dataclass
from typing import Literal

from larf_dagster.errors import RowError
from larf_dagster.hashing import hash_value

Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class Message:
    role: Role
    content: str
    weighted: bool = True
    """False for a turn that is only context: OpenAI's `"weight": 0`."""

    @property
    def is_taught(self) -> bool:
        return self.role == "assistant" and self.weighted and bool(self.content.strip())


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]

    @classmethod
    def of(cls, prompt: str, answer: str | None = None) -> "Conversation":
        asked = Message("user", prompt)
        return cls((asked,) if answer is None else (asked, Message("assistant", answer)))

    def as_chat(self) -> list[dict[str, str]]:
        """OpenAI-style messages, which is also what chat templates take."""
        return [{"role": message.role, "content": message.content} for message in self.messages]

    @property
    def hash(self) -> str:
        """The row hash. It depends on no layout, key order, spacing or extra field."""
        return hash_value({"messages": self.as_chat()})

    def require_answer(self) -> None:
        """A row is scored at the end of its answer, so it must end in one."""
        roles = [message.role for message in self.messages]
        if "assistant" not in roles:
            raise RowError("there is no answer")
        if roles[-1] != "assistant":
            raise RowError(f"the last turn is the {roles[-1]}'s and has no answer")
        if not self.messages[-1].content.strip():
            raise RowError("the answer is empty")
        if not any(message.is_taught for message in self.messages):
            raise RowError("every answer has a weight of 0")
        if not any(m.role == "user" and m.content.strip() for m in self.messages):
            raise RowError("there is no prompt")
