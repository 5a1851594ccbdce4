"""Collect and store the refusals that training replays."""

import re
from collections.abc import Mapping, Sequence

from larf_dagster.data.conversation import Conversation
from larf_dagster.errors import InputError
from larf_dagster.pipeline.sources import read_lines, save_lines
from larf_dagster.pipeline.tuning_results import EvaluationSet, Replay
from larf_dagster.store.artifacts import Artifacts


def outside_evaluation(
    prompts: Sequence[str], evaluation: EvaluationSet, artifacts: Artifacts
) -> list[str]:
    """A model that was trained to refuse the evaluation's own prompts would pass it unearned."""
    asked = {
        _words(line["prompt"]) for f in evaluation.artifacts for line in read_lines(f, artifacts)
    }
    if not (outside := [prompt for prompt in prompts if _words(prompt) not in asked]):
        raise InputError("Every replay prompt is in the evaluation too: give other prompts.")
    return outside


def save_refusals(prompts: int, refusals: Mapping[str, str], artifacts: Artifacts) -> Replay:
    lines = [{"prompt": prompt, "refusal": refusal} for prompt, refusal in refusals.items()]
    return Replay(prompts=prompts, refusals=len(lines), file=save_lines(lines, artifacts))


def load_refusals(replay: Replay, artifacts: Artifacts) -> list[Conversation]:
    return [Conversation.of(r["prompt"], r["refusal"]) for r in read_lines(replay.file, artifacts)]


def _words(prompt: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", prompt.casefold()))
