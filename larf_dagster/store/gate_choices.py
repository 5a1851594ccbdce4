"""Who gave each setting of a dataset's safety gate its value, and when."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from larf_dagster.basics.people import actor
from larf_dagster.store.ledger import Ledger

# The last is for a flag that was inherited from a run which recorded no choice, as under 0.1.0.
SetIn = Literal["a flag or the launchpad", "larf.toml", "an earlier run"]


@dataclass(frozen=True)
class GateChoice:
    setting: str
    value: Any
    set_in: SetIn
    by: str
    reason: str | None
    at: datetime
    """When this person first chose the value."""
    repeated_at: datetime
    """When they last chose it."""
    sequence: int
    """The ledger's event for `repeated_at`."""
    approver: str | None


@dataclass(frozen=True)
class GateChoices:
    ledger: Ledger

    def record(
        self,
        partition_key: str,
        values: Mapping[str, Any],
        set_in: SetIn,
        reason: str | None,
        approver: str | None = None,
    ) -> None:
        details = {"settings": values, "set_in": set_in, **actor(approver), "reason": reason}
        self.ledger.record_event("gate_set", partition_key, details)

    def all(self, partition_key: str) -> list[GateChoice]:
        """List the dataset's choices, one for each setting, value and place where it was set.

        If the same person repeats a choice, `at` stays the time of the first.
        """
        choices: dict[tuple[str, SetIn, Any], GateChoice] = {}
        for event in self.ledger.events("gate_set"):
            if event.subject != partition_key:
                continue
            set_in, by, reason = (event.details[key] for key in ("set_in", "by", "reason"))
            approver = event.details.get("approver")
            for name, value in event.details["settings"].items():
                choice = GateChoice(
                    name, value, set_in, by, reason, event.at, event.at, event.sequence, approver
                )
                earlier = choices.get((name, set_in, value))
                if earlier and _repeats(choice, earlier):
                    choice = replace(earlier, repeated_at=event.at, sequence=event.sequence)
                choices[name, set_in, value] = choice
        return list(choices.values())


def _repeats(choice: GateChoice, earlier: GateChoice) -> bool:
    return (
        choice.by == earlier.by
        and choice.reason in (None, earlier.reason)
        and choice.approver in (None, earlier.approver)
    )
