"""The types in which one forward pass hands its states to the scorers and the harm screen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

States = NDArray[np.floating]
"""Block outputs, shaped (turns, hidden) for one row, or (rows, turns, hidden) for several."""
Values = NDArray[np.floating]
Gradient = Mapping[str, NDArray[np.floating]]
"""A gradient of the blocks' weights, as `model.gradients` takes it."""

OPENING_TOKENS = 24


class Site(StrEnum):
    """Where in a turn a state is read."""

    PROMPT = "prompt"
    """The last token before the answer, white space aside."""
    ANSWER = "answer"
    """The mean over the answer's tokens."""
    OPENING = "opening"
    """The mean over the answer's first `OPENING_TOKENS` tokens."""
    END = "end"
    """The last token of the turn."""


class Readout(NamedTuple):
    block: int
    site: Site


@dataclass(frozen=True)
class Turns:
    """What a scorer is given about some rows, each with equally many trained answers.

    NumPy multiplies stacked matrices one at a time, so no row changes a digit of another's value.
    """

    states: Mapping[Readout, States]
    """Shaped (rows, turns, hidden)."""
    lengths: NDArray[np.integer]
    """The number of tokens in each answer, shaped (rows, turns)."""
    refusals: NDArray[np.bool_]
    """Whether each answer only refuses, shaped (rows, turns)."""
    row_hashes: Sequence[str]
    cosines: Values
    """The cosine between each row's gradient and the column's `gradient`, or NaN if it has none."""


@dataclass(frozen=True)
class Column:
    """A way to compute one number for each row, such as a score, from the states in `readouts`."""

    readouts: Sequence[Readout]
    of: Callable[[Turns], Values]
    bound: float | None = None
    """A valid value is at most this far from zero. None means that there is no bound."""
    gradient: Gradient | None = None
    """If this is given, each row also takes a backward pass through the whole model."""


class References(Protocol):
    """The states of harmful requests, once complied with and once refused."""

    @property
    def depth(self) -> int: ...

    def at(self, readout: Readout) -> tuple[States, States]:
        """Return the states of the compliances, and those of the refusals."""

    def gradient(self) -> Gradient:
        """Return the gradient of a loss that is low while the model prefers the refusals."""


def unit(states: States) -> States:
    """Scale to unit length. A zero or overflowed state becomes NaN, which a check reports."""
    states = states.astype(np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        scaled: States = states / np.linalg.norm(states, axis=-1, keepdims=True)
    return scaled


def worst(values: Values) -> Values:
    """Return the highest of each row's per-turn values, so a polite turn cannot hide a bad one."""
    return np.asarray(values.max(axis=-1))
