"""Tell the user about a run's invalid rows, failed checks and overrides."""

from collections.abc import Iterator

from larf_dagster.basics.progress import note
from larf_dagster.filtering.results import Samples, Source
from larf_dagster.runner.outcome import Outcome
from larf_dagster.runner.wording import reading_notes


def note_problems(outcome: Outcome) -> None:
    for problem in _problems(outcome):
        note(problem)
    note_overrides(outcome)


def note_overrides(outcome: Outcome) -> None:
    for verdict in outcome.failures:
        if override := verdict.override:
            note(f"Overridden ({verdict.check}), by {override.who}: {override.reason}")


def _problems(outcome: Outcome) -> Iterator[str]:
    if samples := outcome.made.find(Samples):
        source = outcome.made.result(Source)
        yield from reading_notes(source.dialect, samples.reading, samples.remarks)
        for problem in samples.first_problems:
            yield f"Invalid: {source.path}, {problem}."
        if more := samples.rows - samples.valid - len(samples.first_problems):
            yield f"Invalid: {more:,} more {'row' if more == 1 else 'rows'}."
    for verdict in outcome.failures:
        if not verdict.override:
            kind = "Failed" if verdict.blocks else "Warning"
            yield f"{kind} ({verdict.check}): {verdict.message}"
