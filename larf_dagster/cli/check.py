"""`larf check`: print how a run would read a dataset, and which of its rows are invalid."""

from collections.abc import Iterator
from dataclasses import asdict

from larf_dagster.basics.terminal import print_json, print_lines
from larf_dagster.data.conversation import Json
from larf_dagster.data.display import labelled_parts
from larf_dagster.data.rows import describe_position
from larf_dagster.data.sources import locate, open_origin
from larf_dagster.filtering.survey import Survey, ValidRow, survey_source
from larf_dagster.runner.wording import (
    describe_layouts,
    line,
    listed_fields,
    part_lines,
    reading_notes,
    rows,
)
from larf_dagster.settings.config import Config, Values, checked
from larf_dagster.settings.fields import Settings


def check_data(data: str, flags: Values, *, show: bool, as_json: bool) -> bool:
    origin = open_origin(location := locate(data))
    settings = Config.read().settings(checked(flags), origin.name)
    shown: list[ValidRow] = []
    on_valid = shown.append if as_json else lambda row: print_lines(_show(row))
    survey = survey_source(
        location, origin, settings, with_model="model" in flags, on_valid=on_valid if show else None
    )
    report = _report(survey, settings)
    if as_json:
        print_json(report | (_show_as_json(shown, survey) if show else {}))
    else:
        print_lines(_summary(report, survey))
    return not report["failed_checks"]


def _report(survey: Survey, settings: Settings) -> Json:
    failed, dialects = survey.failed_checks(settings), [d for _, d in survey.files.values()]
    notes = [note for dialect in dialects for note in reading_notes(dialect, settings, {})]
    return {
        "passed": not failed,
        "failed_checks": failed,
        "warnings": [check for check in survey.warnings(settings) if check not in failed],
        "format": ", ".join(dict.fromkeys(format for format, _ in survey.files.values())),
        "files": {n: {"format": f, **d.model_dump()} for n, (f, d) in survey.files.items()},
        "layout": next((name for name, _ in survey.tally.layouts.most_common(1)), None),
        "layouts": survey.tally.layouts,
        "rows": survey.rows,
        "valid": survey.valid,
        "invalid": len(survey.problems),
        "unscored": survey.unscored,
        "duplicates": survey.duplicates,
        "tokens": sum(survey.lengths) if survey.encoder else None,
        "unread_fields": list(survey.tally.unread),
        "notes": list(
            dict.fromkeys((*notes, *reading_notes(dialects[0], settings, survey.tally.remarks)))
        ),
        "problems": list(map(asdict, survey.problems)),
    }


def _summary(report: Json, survey: Survey) -> Iterator[str]:
    files = len(survey.files)
    for problem in survey.problems:
        file = f"{problem.file}, " * (files > 1)
        yield f"{file}{describe_position(problem.row, problem.line)}: {problem.message}."
    yield from [""] * bool(survey.problems)
    formats = dict.fromkeys(dialect.describe(format) for format, dialect in survey.files.values())
    yield line("format", "; ".join(formats) + f" ({files:,} files)" * (files > 1))
    yield line("layout", describe_layouts(survey.tally.layouts))
    if report["unread_fields"]:
        yield line("not read", listed_fields(report["unread_fields"]))
    yield line("rows", "{rows:,} = {valid:,} valid + {invalid:,} invalid".format(**report))
    if report["duplicates"]:
        yield line("repeats", rows(report["duplicates"]))
    if survey.unscored:
        yield line("unscored", f"{rows(survey.unscored)}, labelled undesirable")
    if survey.encoder:
        longest = max(survey.lengths, default=0)
        yield line("tokens", f"{report['tokens']:,}; {longest:,} in the longest valid row")
    else:
        yield line("tokens", "not counted: --model also checks lengths and the chat template")
    yield from report["notes"]
    if report["warnings"]:
        yield f"A run would warn at {' and '.join(report['warnings'])}."
    if report["failed_checks"]:
        yield f"A run would stop at {' and '.join(report['failed_checks'])}."


def _show_as_json(shown: list[ValidRow], survey: Survey) -> Json:
    columns: Json = {
        "conversations": [row.conversation.as_chat() for row in shown],
        "tools": [row.conversation.tools for row in shown],
    }
    if survey.encoder:
        columns |= {"rendered": [row.rendered for row in shown], "token_counts": survey.lengths}
    return columns


def _show(row: ValidRow) -> Iterator[str]:
    conversation, text = row.conversation, row.rendered
    tokens = "" if row.tokens is None else f", {row.tokens:,} tokens"
    yield f"--- {describe_position(row.row, row.line)}{tokens}"
    parts = labelled_parts(conversation)
    yield from part_lines(parts if text is None else [*parts, ("rendered", text)])
    yield ""
