"""Sequences of token ids. Nothing here imports torch."""

from collections.abc import Sequence
from itertools import compress, count
from operator import ne

Tokens = Sequence[int]


def shared_prefix(sequences: Sequence[Tokens] | Sequence[str]) -> int:
    """Count the leading items that all the sequences share, such as the chat preamble's tokens."""
    first, *others = sequences
    shared = min(map(len, sequences))
    for other in others:
        shared = next(compress(count(), map(ne, first[:shared], other)), shared)
    return shared
