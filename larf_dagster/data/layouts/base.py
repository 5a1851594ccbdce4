"""What a layout makes of a record."""

from dataclasses import dataclass

from larf_dagster.data.conversation import Conversation


@dataclass(frozen=True)
class Reading:
    layout: str
    conversation: Conversation
    prompt_field: str | None
    answer_field: str
    doubt: str | None = None
    """Another way to read it that would pass more rows, and the flag that chooses that."""

    def __str__(self) -> str:
        fields = dict.fromkeys(filter(None, (self.prompt_field, self.answer_field)))
        return " with ".join(f"`{field}`" for field in fields)
