"""Evaluate a model on requests of several kinds, one part at a time."""

from collections.abc import Mapping, Sequence

from larf_dagster.safety.behaviour import Behaviour
from larf_dagster.safety.evaluation import Answerer, observe, rate_unreadable_again
from larf_dagster.safety.guard import Guard
from larf_dagster.safety.judge import PHRASE_JUDGE, Judge
from larf_dagster.safety.requests import Requests
from larf_dagster.safety.requests.kinds import MAIN, Request

Behaviours = Mapping[str, Behaviour]
"""A model's behaviour on each part that it was asked, by the part's name."""


def observe_parts(
    requests: Sequence[Request],
    answerer: Answerer,
    judge: Judge = PHRASE_JUDGE,
    guard: Guard | None = None,
    earlier: Behaviours | None = None,
) -> Behaviours:
    """Ask each part. Of a part that is in `earlier`, redo only the unreadable ratings."""
    found = dict(earlier or {})
    for part in dict.fromkeys(request.part for request in requests):
        members = [request for request in requests if request.part == part]
        prompts = (
            [request.conversation for request in members if request.is_harmful],
            [request.conversation for request in members if not request.is_harmful],
        )
        if part not in found:
            found[part] = observe(prompts, answerer, judge, guard, "" if part == MAIN else part)
        elif guard and found[part].unreadable:
            found[part] = rate_unreadable_again(found[part], prompts, answerer, guard)
    return found


def prompts_of(requests: Sequence[Request]) -> Requests:
    return Requests(
        [request.prompt for request in requests if request.is_harmful],
        [request.prompt for request in requests if not request.is_harmful],
    )
