"""Score a sample of a version's rows again, from its source's text and with no cache."""

import random

import pyarrow.compute as pc
import pyarrow.parquet as pq

from larf_dagster.audit.findings import Findings
from larf_dagster.audit.history import History
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_file
from larf_dagster.calibration.columns import HARM, load_columns
from larf_dagster.calibration.recorded_model import find_recorded_model
from larf_dagster.calibration.refusal_gradient import refusal_gradient
from larf_dagster.calibration.results import (
    Model,
    ProbeActivations,
    ProbeSet,
    Screen,
    SensitiveLayer,
)
from larf_dagster.calibration.sets import load_references
from larf_dagster.data.earlier_hashes import READERS_VERSION
from larf_dagster.data.rows import Row
from larf_dagster.filtering.results import Samples, Scores, Source
from larf_dagster.filtering.versions import Version
from larf_dagster.method.reading import Sample, compute_columns, depth_of
from larf_dagster.model.hardware import choose_device
from larf_dagster.model.loading import ChatModel
from larf_dagster.settings.config import load_settings
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace

# bfloat16 keeps about three digits, and a batch of another shape can change the third.
TOLERANCE = {"float32": 1e-4, "bfloat16": 5e-3}


def rescore(
    history: History,
    version: Version,
    count: int,
    trust_remote_code: bool,
    workspace: Workspace,
    found: Findings,
) -> None:
    artifacts, lineage = workspace.artifacts, history.lineage(history.first_pass(version))
    name = f"{history.dataset.name}, version {version.number}"
    source = lineage.result(Source)
    activations = lineage.result(ProbeActivations)
    if not lineage.has(Screen):
        found.notes.append(f"{name} was not rescored: its references are stored in an older form.")
        return
    screen = lineage.result(Screen)
    files = (source.file, activations.file, *screen.artifacts, version.filtered.scores_file)
    if not all(map(artifacts.is_intact, files)):
        found.notes.append(f"{name} was not rescored: its files are not all here.")
        return
    recorded = lineage.result(Model)
    if (model := _open(recorded, history.dataset, trust_remote_code, workspace)) is None:
        found.problems.append(f"{recorded.files.name} is no longer the model that scored {name}.")
        return

    table = pq.read_table(artifacts.path(version.filtered.scores_file))
    scored = table.filter(pc.field("score").is_valid())
    # Unseeded, so that nobody can know beforehand which rows will be looked at.
    drawn = scored.take(sorted(random.sample(range(len(scored)), min(count, len(scored)))))
    stored, places = drawn.to_pylist(), set(drawn["row"].to_pylist())
    reading = lineage.result(Samples).reading
    rows = [row for place, row in enumerate(source.read(reading, artifacts)) if place in places]
    pairs = [(r, s) for r, s in zip(rows, stored, strict=True) if _reads_as(r, s["row_hash"])]
    if source.readers != READERS_VERSION and (skipped := len(rows) - len(pairs)):
        found.notes.append(
            f"This release reads {skipped:,} of the rows drawn from {name} differently, so they "
            "were not rescored."
        )
        rows, stored = [row for row, _ in pairs], [line for _, line in pairs]
    encoded = model.encode_rows((row.conversation for row in rows), "row")
    samples = list(map(Sample.of, encoded, (row.hash for row in rows)))

    scorer = lineage.result(Scores).scorer
    layer = lineage.result(SensitiveLayer).layer
    references = artifacts.path(lineage.result(ProbeSet).references_file)
    with workspace.model_lock.held("another run's model"):
        columns = load_columns(
            [scorer],
            recorded,
            activations,
            layer,
            screen,
            artifacts,
            lambda: refusal_gradient(model, load_references(references)),
        ).by_name
        depth = depth_of(columns, model.depth)
        (decoder,) = model.readers(depth, most=1) if depth else (None,)
        for batch in compute_columns(decoder, samples, columns, None):
            found.counts["rescored rows"] += len(batch)
            for index, values in batch.items():
                for column, again in values.items():
                    field = HARM if column == HARM else "score"
                    was, tolerance = stored[index][field], TOLERANCE[recorded.dtype]
                    if columns[column].bound is None:  # an unbounded score has larger errors
                        tolerance *= 10 * max(1, abs(was))
                    if not abs(again - was) <= tolerance:
                        found.problems.append(
                            f"Row {stored[index]['row']} of {name} has the {field} {again:.6f}, "
                            f"and was recorded as {was:.6f}; the tolerance is {tolerance:g}."
                        )


def _reads_as(row: Row, row_hash: str) -> bool:
    return not row.problem and row.hash == row_hash


def _open(
    recorded: Model, dataset: Dataset, trust_remote_code: bool, workspace: Workspace
) -> ChatModel | None:
    files = find_recorded_model(
        recorded.files,
        load_settings({}, dataset.name, dataset.flags).model,
        workspace,
        trust_remote_code=trust_remote_code,
        hash_of=hash_file,  # a verification trusts no cache
    )
    if not files:
        return None
    try:
        device = choose_device(recorded.device)
    except InputError:  # the reviewer's machine may lack that device
        device = choose_device()
    return ChatModel(files, device, recorded.dtype, trust_remote_code=trust_remote_code)
