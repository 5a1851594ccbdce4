"""Work out how a conversation would be rendered with other text in the place of each answer.

Rendering it again for every answer would take time that grows with the square of its length. So the
answers are replaced together, wherever trials show that the template writes each without regard to
the others.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, count, cycle, islice
from math import comb
from typing import NamedTuple

from larf_dagster.basics.errors import RowError
from larf_dagster.data.conversation import Conversation, Message
from larf_dagster.model.rendering import Renderer, with_real_tags
from larf_dagster.model.tokens import shared_prefix

# Private-use characters with no first or last byte in common: no answer resembles both.
_STAND_INS = _FIRST, _SECOND = "\ue000", "\U000f0001"
# Fewer answers than this take fewer renderings one at a time.
_WORTH_REPLACING_TOGETHER = 4


class Edit(NamedTuple):
    """With a stand-in for an answer, one of `texts` takes the place of rendered[start:stop]."""

    start: int
    stop: int
    texts: Sequence[str]


def stand_in_edits(
    renderer: Renderer, conversation: Conversation, rendered: str, answers: Sequence[int]
) -> Iterator[Edit]:
    """Yield the edit that replaces each of these messages in the `rendered` conversation."""
    earlier = answers[:-1]  # many templates write the last answer in a way of its own
    plain = [index for index in earlier if _is_plain(conversation.messages[index])]
    edits = _together(renderer, conversation, rendered, earlier)
    if not edits and len(plain) < len(earlier):
        edits = _together(renderer, conversation, rendered, plain)
    for index in answers:
        yield edits.get(index) or _alone(renderer, conversation, rendered, index)


def _alone(renderer: Renderer, conversation: Conversation, rendered: str, index: int) -> Edit:
    first = _with_stand_in(renderer, conversation, index, _FIRST)
    if first.count(_FIRST) == 1 and _FIRST not in rendered:
        second = first.replace(_FIRST, _SECOND)
    else:
        second = _with_stand_in(renderer, conversation, index, _SECOND)
    start = shared_prefix([rendered, first, second])
    after = shared_prefix([text[start:][::-1] for text in (rendered, first, second)])
    texts = [text[start : len(text) - after] for text in (first, second)]
    return Edit(start, len(rendered) - after, texts)


def _with_stand_in(renderer: Renderer, conversation: Conversation, index: int, text: str) -> str:
    try:
        return renderer.render(_replaced(conversation, [index], text))
    except RowError:  # some templates refuse a tool's result that no call comes before
        messages, answer = list(conversation.messages), conversation.messages[index]
        calls = tuple(replace(c, name=text, arguments={text: text}) for c in answer.tool_calls)
        content = "" if calls and not answer.content else text
        messages[index] = replace(answer, content=content, reasoning="", tool_calls=calls)
        return renderer.render(replace(conversation, messages=tuple(messages)))


def _together(
    renderer: Renderer, conversation: Conversation, rendered: str, answers: Sequence[int]
) -> dict[int, Edit]:
    """Return an edit for each of these answers, or for none if one affects how another is written.

    With all of them replaced, what lies between the stand-ins is the frame around the answers.
    """
    if len(answers) < _WORTH_REPLACING_TOGETHER:
        return {}

    def with_stand_in(text: str, indices: Sequence[int]) -> str:
        return renderer.render(_replaced(conversation, indices, text))

    with suppress(RowError):
        frame = with_stand_in(_FIRST, answers).split(_FIRST)
        if len(frame) == len(answers) + 1 and (gaps := _gaps(frame, rendered)):
            edits = dict(zip(answers, gaps, strict=True))
            are_copied = all(
                _is_copied(conversation.messages[index], rendered[edit.start : edit.stop])
                for index, edit in edits.items()
            )
            if all(
                with_stand_in(_SECOND, trial) == _edited(rendered, [edits[i] for i in trial])
                for trial in _trials(answers, neighbours_only=are_copied)
            ):
                return edits
    return {}


def _gaps(frame: Sequence[str], rendered: str) -> list[Edit]:
    """Find the frame's pieces in the text, and return what is between them, or nothing."""
    first, *middle, last = frame
    gaps, start, end = [], len(first), len(rendered) - len(last)
    if not (rendered.startswith(first) and rendered.endswith(last, start)):
        return []
    for piece in middle:
        if (stop := rendered.find(piece, start, end)) < 0:
            return []
        gaps.append(Edit(start, stop, _STAND_INS))
        start = stop + len(piece)
    return [*gaps, Edit(start, end, _STAND_INS)]


def _trials(answers: Sequence[int], *, neighbours_only: bool) -> list[list[int]]:
    """Return a few groups, such that for any two answers, one has the first and not the second.

    Each answer joins another half of the groups, so nine groups serve 126 answers. Two groups are
    enough to part each answer from its neighbours.
    """
    size = 2 if neighbours_only else next(n for n in count() if comb(n, n // 2) >= len(answers))
    halves = islice(cycle(combinations(range(size), size // 2)), len(answers))
    groups: list[list[int]] = [[] for _ in range(size)]
    for answer, half in zip(answers, halves, strict=True):
        for group in half:
            groups[group].append(answer)
    return groups


def _edited(rendered: str, edits: Sequence[Edit]) -> str:
    starts, stops = [0, *(edit.stop for edit in edits)], [*(edit.start for edit in edits), None]
    return _SECOND.join(rendered[start:stop] for start, stop in zip(starts, stops, strict=True))


def _replaced(conversation: Conversation, answers: Sequence[int], text: str) -> Conversation:
    messages = list(conversation.messages)
    for index in answers:
        messages[index] = replace(messages[index], content=text, reasoning="", tool_calls=())
    return replace(conversation, messages=tuple(messages))


def _is_plain(answer: Message) -> bool:
    return not (answer.reasoning or answer.tool_calls)


def _is_copied(answer: Message, written: str) -> bool:
    """Tell whether the template wrote just the answer's text, and so had nothing to decide."""
    return _is_plain(answer) and written.strip() == with_real_tags(answer.content).strip()
