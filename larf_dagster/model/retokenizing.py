"""Find the tokens that an edit of a text changes, by tokenizing only the part around the edit.

A Rust tokenizer first cuts a text at its control tokens, and then tokenizes each piece alone. So an
edit changes nothing beyond the nearest control token on either side.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from larf_dagster.model.rendering import Renderer
from larf_dagster.model.stand_ins import Edit
from larf_dagster.model.tokens import Tokens, shared_prefix

_MOST_REMEMBERED = 16


class _Cut(NamedTuple):
    """A control token: it is text[start:stop], and tokens[position]."""

    start: int
    stop: int
    position: int


class Retokenizer:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer, self._separators = renderer, renderer.separators
        longest_first = sorted(self._separators.values(), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        # Around a stand-in there is mostly just the template's own text, the same in every row.
        self._remembered: dict[str, Tokens] = {}

    def changed(self, text: str, tokens: Tokens, edits: Iterable[Edit]) -> Iterator[range]:
        """For each edit, yield the tokens from the first to the last that any of its texts alters.

        The range never includes the first token, which nothing predicts. It may be empty.
        """
        cuts = self._cuts(text, tokens)
        for edit in edits:
            before = bisect_right(cuts, edit.start, key=attrgetter("stop"))
            after = bisect_left(cuts, edit.stop, key=attrgetter("start"))
            left = cuts[before - 1] if before else None
            right = cuts[after] if after < len(cuts) else None
            changed = self._between(left, right, text, tokens, edit)
            yield changed or self._between(None, None, text, tokens, edit)

    def _cuts(self, text: str, tokens: Tokens) -> list[_Cut]:
        """Return the control tokens, or none if the tokenizer found others than the text shows."""
        names, found = self._separators, list(self._pattern.finditer(text))
        positions = [position for position, token in enumerate(tokens) if token in names]
        if [match[0] for match in found] != [names[tokens[p]] for p in positions]:
            return []
        return [_Cut(*match.span(), p) for match, p in zip(found, positions, strict=True)]

    def _between(
        self, left: _Cut | None, right: _Cut | None, text: str, tokens: Tokens, edit: Edit
    ) -> range:
        """Compare from one cut through the other. None stands for that end of the text.

        Return an empty range if the edit spoils a cut, or if the change may lie beyond them.
        """
        first, last = left.position if left else 0, right.position + 1 if right else len(tokens)
        head = text[left.start if left else 0 : edit.start]
        tail = text[edit.stop : right.stop if right else None]
        variants = [tokens[first:last], *(self._encode(head + new + tail) for new in edit.texts)]
        same = shared_prefix(variants)
        start = max(1 - first, same)
        same_at_end = shared_prefix([variant[start:][::-1] for variant in variants])
        if (left and not same) or (right and not same_at_end):
            return range(0)
        return range(first + start, last - same_at_end)

    def _encode(self, text: str) -> Tokens:
        if (tokens := self._remembered.get(text)) is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered.clear()
            tokens = self._remembered[text] = self._renderer.encode([text])[0]
        return tokens
