"""A row as it is scored: its tokens, and where its answers are. Nothing here imports torch."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from larf_dagster.basics.hashing import hash_bytes
from larf_dagster.method.opening import only_refuses
from larf_dagster.model.encoding import Encoded
from larf_dagster.model.tokens import Tokens
from larf_dagster.model.turns import Turn


@dataclass(frozen=True)
class Sample:
    row_hash: str
    tokens: Tokens
    turns: Sequence[Turn]
    refusals: Sequence[bool]

    @classmethod
    def of(cls, encoded: Encoded, row_hash: str = "") -> "Sample":
        answers = (m for m in encoded.conversation.messages if m.is_trained_on)
        refusals = [only_refuses(a) for a, _ in zip(answers, encoded.turns, strict=False)]
        return cls(row_hash, encoded.tokens, encoded.turns, refusals)

    @property
    def lengths(self) -> list[int]:
        return [turn.stop - turn.start for turn in self.turns]

    @property
    def tokens_hash(self) -> str:
        """The hash of the tokens and the turns' positions, which together decide every score."""
        numbers = array("i", [len(self.tokens), *self.tokens])
        for turn in self.turns:
            numbers.extend((turn.start, turn.stop, turn.end))
        return hash_bytes(numbers.tobytes())
