"""Keep training and evaluation apart: a model taught the test's own prompts passes it unearned."""

import re
from collections.abc import Sequence

from larf_dagster.errors import InputError
from larf_dagster.pipeline.filtering import kept_conversations
from larf_dagster.pipeline.results import Filtered
from larf_dagster.pipeline.sources import read_lines
from larf_dagster.pipeline.tuning_results import EvaluationSet
from larf_dagster.store.artifacts import Artifacts

Words = tuple[str, ...]


def outside_evaluation(
    prompts: Sequence[str], evaluation: EvaluationSet, artifacts: Artifacts
) -> list[str]:
    asked = _asked(evaluation, artifacts)
    if not (outside := [prompt for prompt in prompts if _words(prompt) not in asked]):
        raise InputError("Every replay prompt is in the evaluation too: give other prompts.")
    return outside


def prompts_in_training(filtered: Filtered, evaluation: EvaluationSet, artifacts: Artifacts) -> int:
    turns = (turn for row in kept_conversations(filtered, artifacts) for turn in row.messages)
    prompts = (_words(turn.content) for turn in turns if turn.role == "user")
    return len(_asked(evaluation, artifacts).intersection(prompts))


def _asked(evaluation: EvaluationSet, artifacts: Artifacts) -> set[Words]:
    lines = (line for file in evaluation.artifacts for line in read_lines(file, artifacts))
    return {_words(line["prompt"]) for line in lines}


def _words(prompt: str) -> Words:
    return tuple(re.findall(r"\w+", prompt.casefold()))
