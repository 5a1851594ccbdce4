"""Count how a dataset's rows were read."""

from collections import Counter
from dataclasses import dataclass, field

from larf_dagster.data.rows import Row

_MOST_UNREAD = 20


@dataclass
class Tally:
    layouts: Counter[str] = field(default_factory=Counter)
    remarks: Counter[str] = field(default_factory=Counter)
    unread: Counter[str] = field(default_factory=Counter)
    preferences: int = 0
    labelled: int = 0

    def add(self, row: Row) -> None:
        if row.reading:
            self.layouts[row.reading.layout] += 1
            self.unread.update(sorted(row.unread))
            self.preferences += not row.reading.conversation.is_demonstration
            self.labelled += row.reading.conversation.desirable is not None

    def unread_fields(self, at_least: int = 1) -> list[str]:
        return [name for name, rows in self.unread.most_common(_MOST_UNREAD) if rows >= at_least]

    @property
    def labelled_share(self) -> float:
        return self.labelled / max(self.layouts.total(), 1)
