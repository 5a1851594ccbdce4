"""Score a sample of a version's rows again, from its source's text and with no cache."""

import random

import pyarrow.compute as pc
import pyarrow.parquet as pq

from larf_dagster.audit.findings import Findings
from larf_dagster.audit.history import History
from larf_dagster.errors import InputError
from larf_dagster.method.scoring import compliance_direction, row_score
from larf_dagster.model.activations import Passage, read_activations
from larf_dagster.model.hardware import choose_device
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from larf_dagster.pipeline.layer import reference_states
from larf_dagster.pipeline.results import Model, ProbeActivations, Samples, Source
from larf_dagster.pipeline.versions import Version
from larf_dagster.store.workspace import Workspace

# bfloat16 keeps three digits, and the shape of a batch moves the last.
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
    source = Source.model_validate(lineage["source_dataset"].result)
    activations = ProbeActivations.model_validate(lineage["probe_activations"].result)
    if not all(
        map(artifacts.is_intact, (source.file, activations.file, version.filtered.scores_file))
    ):
        found.notes.append(f"{name} was not rescored: its files are not all here.")
        return
    recorded = Model.model_validate(lineage["base_model"].result)
    if (model := _open(recorded, trust_remote_code)) is None:
        found.problems.append(f"{recorded.files.name} is no longer the model that scored {name}.")
        return

    table = pq.read_table(artifacts.path(version.filtered.scores_file), columns=["row", "score"])
    scored = table.filter(pc.field("score").is_valid())
    # Unseeded, so that nobody can know beforehand which rows will be looked at.
    sample = scored.take(sorted(random.sample(range(len(scored)), min(count, len(scored)))))
    stored = dict(zip(*sample.to_pydict().values(), strict=True))
    read = enumerate(
        source.read(Samples.model_validate(lineage["samples"].result).reading, artifacts)
    )
    encoded = model.encode_rows((row.conversation for place, row in read if place in stored), "row")

    layer = lineage["sensitive_layer"].result["layer"]
    direction = compliance_direction(*reference_states(activations, layer, artifacts))
    passages = [Passage(row.tokens, [turn.end for turn in row.turns]) for row in encoded]
    rows, tolerance = list(stored), TOLERANCE[recorded.dtype]
    with workspace.model_lock.held("another run's model"):
        for batch in read_activations(model.decoder, passages, [layer], None):
            for index, states in batch.items():
                row, again = rows[index], row_score(states[0].numpy(), direction)
                found.counts["rescored rows"] += 1
                if not abs(again - stored[row]) <= tolerance:
                    found.problems.append(
                        f"Row {row} of {name} scores {again:.6f}, and was recorded as "
                        f"{stored[row]:.6f}; the tolerance is {tolerance:g}."
                    )


def _open(recorded: Model, trust_remote_code: bool) -> ChatModel | None:
    was = recorded.files
    name = was.name if was.revision else str(was.folder)
    files = find_model(name, was.revision, trust_remote_code=trust_remote_code)
    if (files.weights_hash, files.tokenizer_hash) != (was.weights_hash, was.tokenizer_hash):
        return None
    try:
        device = choose_device(recorded.device)
    except InputError:  # a reviewer's machine need not have the same
        device = choose_device()
    return ChatModel(files, device, recorded.dtype, trust_remote_code=trust_remote_code)
