"""What a verification found."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    """Each names something that differs from its record."""
    notes: list[str] = field(default_factory=list)
    """What was not, or could not be, checked."""
    counts: Counter[str] = field(default_factory=Counter)
