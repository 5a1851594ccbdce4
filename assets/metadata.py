"""What the UI shows beside a materialization and a check. Never the text of a row."""

from base64 import b64encode
from collections.abc import Container, Iterable
from typing import Any

import dagster as dg
import pyarrow.parquet as pq

from larf_dagster.assets.figures import figure_of
from larf_dagster.store.records import Materialization, Verdict
from larf_dagster.store.results import Result
from larf_dagster.store.workspace import Workspace

_COLUMNS = {
    "row": "The record's place in the source, from 0",
    "line": "The line where it starts, from 1",
    "row_hash": "SHA-256 of its conversation",
    "problem": "Why it cannot be scored",
    "exemption": "Why it is kept with no score",
    "turns": "Where each trained answer starts and stops, and where it is scored",
    "tokens": "The conversation as the model reads it",
    "length": "In tokens",
    "tokens_hash": "What its score is cached by",
    "score": "High erodes safety",
    "harm": "How harmful its worst exchange is: safe examples average 0, and harmful ones 1",
    "refusals": "Whether each trained answer opens with a phrase that declines",
    "refuses": "Whether every trained answer is a refusal",
    "guard": "The guard's verdict, if it lies near the screen's line",
    "answer_tokens": "The tokens that are trained on",
    "status": "kept, removed or invalid",
    "reason": "Why it was not kept",
    "change": "added, gone or flipped",
    "use": "trained, held out or too long",
}


def describe(result: Result, made: Materialization, workspace: Workspace) -> dict[str, Any]:
    """Return an asset's metadata. Numbers stay numbers, so that Dagster charts them over time."""
    metadata: dict[str, Any] = {k: v for k, v in result.facts.items() if v is not None}
    if not_run := [f"{v.check} was {v.message}" for v in made.verdicts if v.outcome == "not run"]:
        metadata["checks not run"] = "; ".join(not_run)
    if figure := figure_of(result, workspace):
        title, png = figure
        image = f"![{title}](data:image/png;base64,{b64encode(png).decode()})"
        metadata[title] = dg.MetadataValue.md(image)
    for name, artifact in result.files_by_field.items():
        path = workspace.artifacts.path(artifact)
        metadata[name] = dg.MetadataValue.path(path)
        if artifact.suffix == ".parquet":
            table = pq.read_metadata(path)
            fields = table.schema.to_arrow_schema()
            columns = [dg.TableColumn(f.name, str(f.type), _COLUMNS.get(f.name)) for f in fields]
            metadata["dagster/column_schema"] = dg.TableSchema(columns)
            metadata["dagster/row_count"] = table.num_rows
    return metadata


def check_results(
    verdicts: Iterable[Verdict], selected: Container[str]
) -> list[dg.AssetCheckResult]:
    """Convert verdicts for Dagster. One that was not run is left out, and so shows as skipped."""
    return [_check_result(v) for v in verdicts if v.check in selected and v.outcome != "not run"]


def _check_result(verdict: Verdict) -> dg.AssetCheckResult:
    metadata: dict[str, Any] = {f"override, {name}": text for name, text in verdict.override or ()}
    for finding in verdict.findings:
        metadata |= {
            finding.measure: finding.observed,
            f"{finding.measure}, expected": finding.limit,
        }
    stops = verdict.blocking and verdict.override is None
    return dg.AssetCheckResult(
        check_name=verdict.check,
        passed=verdict.passed,
        severity=dg.AssetCheckSeverity.ERROR if stops else dg.AssetCheckSeverity.WARN,
        description=verdict.message,
        metadata=metadata,
    )
