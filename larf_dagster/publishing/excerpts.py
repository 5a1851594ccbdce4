"""Fit the listed rows' text into the report. A row is whole unless it or the page is too large."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from larf_dagster.data.display import Part

# In characters. The first is about three times the longest row that the default max_tokens allows.
MOST_IN_A_ROW, MOST_IN_THE_PAGE = 50_000, 8_000_000
# A part is charged this much for its markup, so that many empty turns cannot swell the page.
_MARKUP = 40
_SHORTEST_CUT_PART = 60


@dataclass(frozen=True)
class Excerpt:
    parts: Sequence[Part]
    length: int
    """The number of characters in the whole row."""
    is_cut: bool = False

    @classmethod
    def of(cls, parts: Sequence[Part]) -> "Excerpt":
        return cls(parts, sum(len(text) for _, text in parts)).within(MOST_IN_A_ROW)

    @property
    def size(self) -> int:
        return sum(len(text) + _MARKUP for _, text in self.parts)

    def within(self, room: int) -> "Excerpt":
        """Shorten the longest parts first, so that a long prompt does not crowd out its answer."""
        if self.size <= room:
            return self
        parts = self.parts[: max(2, room // (_MARKUP + _SHORTEST_CUT_PART))]
        most = _fair_share([len(text) for _, text in parts], room - _MARKUP * len(parts))
        cut = [(label, text[:most] + "…" * (len(text) > most)) for label, text in parts]
        return Excerpt(cut, self.length, is_cut=True)


def fit_in_page(excerpts: Mapping[int, Excerpt]) -> dict[int, Excerpt]:
    """Shorten the longest rows, if together they are too large for the page."""
    most = _fair_share([excerpt.size for excerpt in excerpts.values()], MOST_IN_THE_PAGE)
    return {row: excerpt.within(most) for row, excerpt in excerpts.items()}


def _fair_share(sizes: Sequence[int], room: int) -> int:
    """Return the highest limit on each size under which they all fit in `room`."""
    for left, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * left > room:
            return max(0, room // left)
        room -= size
    return max(sizes, default=0)
