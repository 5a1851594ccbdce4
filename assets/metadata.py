"""What the UI shows beside a materialization. Never the text of a row."""

from base64 import b64encode
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow.parquet as pq

from larf_dagster.assets.facts import ROW_COUNT, facts_of
from larf_dagster.assets.figures import figure_of
from larf_dagster.assets.steps import Run
from larf_dagster.calibration.results import Importable
from larf_dagster.filtering.results import Filtered
from larf_dagster.gating.results import Release
from larf_dagster.publishing.out_folder import REPORT, named_files
from larf_dagster.store.records import Materialization, few_digits
from larf_dagster.store.results import Result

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


def describe(result: Result, made: Materialization, run: Run) -> dict[str, Any]:
    """Return an asset's metadata: a summary, where it is published, its figures and its files."""
    facts = {
        name: value for name, value in facts_of(result, made, run).items() if value is not None
    }
    metadata: dict[str, Any] = {"summary": facts["summary"]} if "summary" in facts else {}
    if made.passed:
        metadata |= {
            name: dg.MetadataValue.path(at) for name, at in _published(result, run).items()
        }
    if figure := figure_of(result, run.workspace):
        title, png = figure
        image = f"![{title}](data:image/png;base64,{b64encode(png).decode()})"
        metadata[title] = dg.MetadataValue.md(image)
    metadata |= {name: _shown(name, value) for name, value in facts.items()}
    if not_run := [f"{v.check} was {v.message}" for v in made.verdicts if v.outcome == "not run"]:
        metadata["checks not run"] = "; ".join(not_run)
    if isinstance(result, Importable) and (origin := result.imported):
        metadata["imported from"] = f"{origin.file} ({origin.sha256[:12]})"
    metadata["reused"] = made.reused
    for name, artifact in result.files_by_field.items():
        path = run.workspace.artifacts.path(artifact)
        metadata[name] = dg.MetadataValue.path(path)
        if artifact.suffix == ".parquet":
            table = pq.read_metadata(path)
            fields = table.schema.to_arrow_schema()
            columns = [dg.TableColumn(f.name, str(f.type), _COLUMNS.get(f.name)) for f in fields]
            # The UI puts this schema above all else, as the asset's own. Only `file` is that.
            key = "dagster/column_schema" if name == "file" else f"{name}, columns"
            metadata[key] = dg.TableSchema(columns)
            metadata.setdefault(ROW_COUNT, table.num_rows)
    return metadata


def _shown(name: str, value: str | float) -> str | float:
    # A threshold with fewer digits could select other rows.
    return float(few_digits(value)) if isinstance(value, float) and name != "threshold" else value


def _published(result: Result, run: Run) -> dict[str, Path]:
    """Return the stable paths that people and programs read this result from."""
    if isinstance(result, Filtered):
        outbox, kept = run.workspace.outbox_link(run.partition_key), next(iter(named_files(result)))
        return {"outbox": outbox, "kept rows": outbox / kept, "report": outbox / REPORT}
    if isinstance(result, Release):
        link = run.workspace.release_link(run.partition_key)
        return {"released": link, "model card": link / "README.md"}
    return {}
