"""A notification, and the two forms in which it is sent."""

import html
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import AwareDatetime, BaseModel, Field

from larf_dagster.basics.terminal import printable

Event = Literal["gate_failed", "run_failed", "drift", "released", "withdrawn", "test"]


class Message(BaseModel, frozen=True):
    """It holds our own sentences, numbers, hashes and names. Any other text might quote a row."""

    id: str
    """The same each time that this message is tried, so that a receiver can drop a repeat."""
    event: Event
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    dataset: str | None = None
    run_id: str | None = None
    summary: str
    facts: list[str] = []
    advice: str
    details: dict[str, Any] = {}
    """What the sentences say, as values for a program."""

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def as_slack(self) -> dict[str, Any]:
        run = [f"Run {self.run_id}"] if self.run_id else []
        lines = [f"larf: {self.summary}", *self.facts, self.advice, *run]
        return {
            "text": "\n".join(map(_as_slack_text, lines)),
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
        }


def _as_slack_text(line: str) -> str:
    """Escape Slack's `<…>` markup. Mattermost also takes a bare `@name` for a mention."""
    return html.escape(printable(line), quote=False).replace("@", "@\N{ZERO WIDTH SPACE}")
