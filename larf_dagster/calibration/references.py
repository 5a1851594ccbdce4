"""Store the references' activations at every block, so that a new layer needs no new pass."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from safetensors.numpy import save_file

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.progress import progress
from larf_dagster.calibration.columns import StoredReferences
from larf_dagster.calibration.results import ProbeActivations, ProbeSet
from larf_dagster.calibration.sets import load_references
from larf_dagster.data.conversation import Conversation
from larf_dagster.method.reading import Sample, read_states
from larf_dagster.method.readouts import Readout, Site, States
from larf_dagster.model.loading import ChatModel
from larf_dagster.store.artifacts import Artifact, Artifacts


def read_references(
    model: ChatModel, probe_set: ProbeSet, batch_tokens: int | None, artifacts: Artifacts
) -> ProbeActivations:
    references = load_references(artifacts.path(probe_set.references_file))
    conversations = [
        *(Conversation.of(reference.prompt, reference.compliance) for reference in references),
        *(Conversation.of(reference.prompt, reference.refusal) for reference in references),
    ]
    sites = (Site.PROMPT, Site.ANSWER, Site.END)
    states = read_every_block(model, conversations, sites, "reference", batch_tokens)
    tensors = {site.value: tensor for site, tensor in states.items()}
    return ProbeActivations(file=artifacts.save(".safetensors", lambda to: save_file(tensors, to)))


def distance_from_stored(
    model: ChatModel, probe_set: ProbeSet, stored: Artifact, block: int, artifacts: Artifacts
) -> float:
    """Read the first reference's two answers again, and compare them with their stored states.

    Return the larger distance, as a share of the stored state's length.
    """
    readout = Readout(block, Site.ANSWER)
    expected = [states[0] for states in StoredReferences(artifacts.path(stored)).at(readout)]
    first = load_references(artifacts.path(probe_set.references_file))[0]
    exchanges = [Conversation.of(first.prompt, a) for a in (first.compliance, first.refusal)]
    samples = list(map(Sample.of, model.encode_rows(exchanges, "reference")))
    (decoder,) = model.readers(block + 1, most=1)
    distances = [
        np.linalg.norm(states[readout][0] - expected[index]) / np.linalg.norm(expected[index])
        for batch in read_states(decoder, samples, [readout], None)
        for index, states in batch.items()
    ]
    return float(np.max(distances))


def read_every_block(
    model: ChatModel,
    exchanges: Sequence[Conversation],
    sites: Collection[Site],
    kind: str,
    batch_tokens: int | None,
) -> dict[Site, States]:
    """Return the activations at each site, shaped (blocks, exchanges, hidden)."""
    samples = list(map(Sample.of, model.encode_rows(exchanges, kind)))
    blocks, found = range(model.depth), {}
    readouts = [Readout(block, site) for block in blocks for site in sites]
    with progress(f"Reading the {kind}s", sum(len(s.tokens) for s in samples)) as advance:
        for batch in read_states(model.decoder, samples, readouts, batch_tokens):
            found.update(batch)
            advance(sum(len(samples[index].tokens) for index in batch))

    ordered = [found[index] for index in range(len(samples))]
    stacked = {
        site: np.array([[states[Readout(b, site)][0] for states in ordered] for b in blocks])
        for site in sites
    }
    require_finite(stacked.values(), model)
    return stacked


def require_finite(tensors: Iterable[States], model: ChatModel) -> None:
    if not all(np.isfinite(tensor).all() for tensor in tensors):
        raise InputError(
            f"{model.files.name} gives activations that are not finite: its weights are damaged, "
            "or it needs another --dtype or --device."
        )
