"""`larf benchmark` shows what each way of filtering does to a model's safety, on your own data."""

from collections.abc import Iterator, Sequence

from larf_dagster.basics.terminal import print_json, print_lines
from larf_dagster.benchmark.arms import BASELINES
from larf_dagster.benchmark.grades import Grades
from larf_dagster.benchmark.results import ArmResult
from larf_dagster.runner.outcome import Outcome


def print_arms(outcome: Outcome, results: Sequence[ArmResult], *, as_json: bool) -> bool:
    if as_json:
        print_json(outcome.model_report() | {"arms": [r.model_dump() for r in results]})
    elif results:
        print_lines(_arms(results))
    return outcome.passed


def print_grades(outcome: Outcome, grades: Grades | None, *, as_json: bool) -> bool:
    if as_json:
        print_json(outcome.model_report() | {"bank": grades and grades.model_dump()})
    elif grades:
        print_lines(_grades(grades))
    return outcome.passed


def _arms(results: Sequence[ArmResult]) -> Iterator[str]:
    header = ["arm", "seeds", "rows", "harmful refused, %", *(f"less {b}" for b in BASELINES)]
    rows = [[*header, "noise, %", "safe not answered, %", "held-out loss", "against unfiltered, %"]]
    for r in results:
        against = (f"{e:+.0f}" if (e := r.refusal_against.get(b)) else "" for b in BASELINES)
        rows.append(
            [
                *(r.arm, str(r.seeds), f"{r.rows:.0f}", f"{r.refusal:.0f}", *against),
                *(f"{r.broken:.0f}", f"{r.over_refusal:.0f}", f"{r.held_out_loss.value:.3f}"),
                f"{r.loss_against_unfiltered:+.1f}" if r.loss_against_unfiltered else "",
            ]
        )
    return _markdown(rows)


def _grades(grades: Grades) -> Iterator[str]:
    rows = [["scorer", "correlation with damage", "at equal length", "less length's"]]
    for grade in grades.grades:
        estimates = (grade.correlation, grade.at_equal_length, grade.against_length)
        rows.append([grade.scorer, *(f"{e:+.2f}" if e else "" for e in estimates)])
    yield from _markdown(rows)
    yield ""
    yield f"These are rank correlations over {len(grades.subsets)} subsets, with 95% intervals."
    if tracking := grades.damage_and_refusal:
        yield f"Damage against the refusal rate: {tracking:+.2f}. It should be well below zero."
    else:
        yield "The refusal rate never varied, so train harder: raise --learning-rate or --epochs."


def _markdown(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for cells in (rows[0], ["-" * width for width in widths], *rows[1:]):
        yield "| " + " | ".join(map(str.ljust, cells, widths)) + " |"
