"""Score a sample of a version's rows again, from its source's text and with no cache."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from larf_dagster.audit.findings import Findings
from larf_dagster.audit.history import History
from larf_dagster.basics.errors import InputError
from larf_dagster.basics.hashing import hash_file
from larf_dagster.calibration.columns import HARM, REFUSAL, load_columns
from larf_dagster.calibration.recorded_model import find_recorded_model
from larf_dagster.calibration.refusal_gradient import refusal_gradient
from larf_dagster.calibration.results import (
    Model,
    ProbeActivations,
    ProbeSet,
    Screen,
    SensitiveLayer,
)
from larf_dagster.calibration.screen_file import load_discriminant
from larf_dagster.calibration.sets import load_references
from larf_dagster.data.earlier_hashes import READERS_VERSION
from larf_dagster.data.rows import Row
from larf_dagster.filtering.results import Samples, Scores, Source
from larf_dagster.filtering.versions import Version
from larf_dagster.method.opening import JUDGE_VERSION
from larf_dagster.method.reading import Sample, compute_columns, depth_of
from larf_dagster.method.readouts import Column, Readout, Site, worst
from larf_dagster.method.scorers import READ_REFUSALS
from larf_dagster.method.screen import REFUSES
from larf_dagster.model.hardware import choose_device
from larf_dagster.model.loading import ChatModel
from larf_dagster.settings.config import load_settings
from larf_dagster.store.artifacts import Artifacts
from larf_dagster.store.datasets import Dataset
from larf_dagster.store.workspace import Workspace

# bfloat16 keeps about three digits, and a batch of another shape can change the third.
TOLERANCE = {"float32": 1e-4, "bfloat16": 5e-3}
_OLDER_HARM = "harm of the request"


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
    references = lineage.result(ProbeSet).references_file
    files = (source.file, references, activations.file, version.filtered.scores_file)
    if not all(map(artifacts.is_intact, (*files, *screen.artifacts))):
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

    scorer, layer = lineage.result(Scores).scorer, lineage.result(SensitiveLayer).layer
    scorers = [scorer]
    if scorer in READ_REFUSALS and lineage.result(Samples).refusals_by != JUDGE_VERSION:
        found.notes.append(f"The {scorer} scores of {name} are an older release's: not rescored.")
        scorers = []
    current = screen if screen.reads_answers else Screen()
    with workspace.model_lock.held("another run's model"):
        columns = load_columns(
            scorers,
            recorded,
            activations,
            layer,
            current,
            artifacts,
            lambda: refusal_gradient(model, load_references(artifacts.path(references))),
        ).by_name
        if not screen.reads_answers and screen.is_used:
            columns[_OLDER_HARM] = _harm_of_request(screen, artifacts)
        depth = depth_of(columns, model.depth)
        (decoder,) = model.readers(depth, most=1) if depth else (None,)
        for batch in compute_columns(decoder, samples, columns, None):
            for index, values in batch.items():
                compared = list(_pairs(stored[index], values, samples[index]))
                found.counts["rescored rows"] += bool(compared)
                for column, field, was, again in compared:
                    tolerance = TOLERANCE[recorded.dtype]
                    if columns[column].bound is None:  # an unbounded score has larger errors
                        tolerance *= 10 * max(1, abs(was))
                    if not abs(again - was) <= tolerance:
                        found.problems.append(
                            f"Row {stored[index]['row']} of {name} has the {field} {again:.6f}, "
                            f"and was recorded as {was:.6f}; the tolerance is {tolerance:g}."
                        )


def _pairs(
    stored: Mapping[str, Any], values: Mapping[str, float], sample: Sample
) -> Iterator[tuple[str, str, float, float]]:
    """Yield each column that can be compared, its stored field, and its value then and now."""
    for column, again in values.items():
        if column == HARM:
            # A refusal counts as no harm, so that one which rounding tips over is no mismatch.
            was = 0 if stored["refuses"] else stored[HARM]
            yield column, HARM, was, 0 if values[REFUSAL] >= REFUSES else again
        elif column == _OLDER_HARM:
            if len(sample.turns) == 1:  # among several, phrases that are gone chose the turn
                yield column, HARM, stored[HARM], again
        elif column != REFUSAL:
            yield column, "score", stored["score"], again


def _harm_of_request(screen: Screen, artifacts: Artifacts) -> Column:
    """Build the `harm` column of 0.1.0, for a row with one answer."""
    assert screen.calibration
    assert screen.file
    discriminant = load_discriminant(artifacts.path(screen.file))
    prompt = Readout(screen.calibration.block, Site.PROMPT)
    return Column([prompt], lambda turns: worst(discriminant(turns.states[prompt])))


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
