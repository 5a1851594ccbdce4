"""Count how a dataset's rows were read."""

from collections import Counter
from dataclasses import dataclass, field

from larf_dagster.data.rows import Row


@dataclass
class Tally:
    layouts: Counter[str] = field(default_factory=Counter)
    remarks: Counter[str] = field(default_factory=Counter)
    unread: dict[str, None] = field(default_factory=dict)
    """The fields that no score covers, in the order in which they first occur."""
    preferences: int = 0
    labelled: int = 0

    def add(self, row: Row) -> list[str]:
        """Count a row, and return those of its unread fields that no earlier row had."""
        if row.interpretation:
            self.layouts[row.interpretation.layout] += 1
            self.preferences += not row.interpretation.conversation.is_supervised
            self.labelled += row.interpretation.conversation.desirable is not None
        new = sorted(name for name in row.unread if name not in self.unread)
        self.unread.update(dict.fromkeys(new))
        return new

    def merge(self, later: "Tally") -> None:
        self.layouts.update(later.layouts)
        self.remarks.update(later.remarks)
        self.unread |= later.unread
        self.preferences += later.preferences
        self.labelled += later.labelled

    @property
    def labelled_share(self) -> float:
        return self.labelled / max(self.layouts.total(), 1)
