"""Read the references at every block, so that another layer never costs another pass."""

import numpy as np
from safetensors.numpy import save_file

from larf_dagster.data.conversation import Conversation
from larf_dagster.errors import InputError
from larf_dagster.model.activations import Passage, read_activations
from larf_dagster.model.loading import ChatModel
from larf_dagster.pipeline.results import ProbeActivations, ProbeSet
from larf_dagster.probes import load_references
from larf_dagster.progress import progress
from larf_dagster.store.artifacts import Artifacts


def read_references(
    model: ChatModel, probe_set: ProbeSet, batch_tokens: int | None, artifacts: Artifacts
) -> ProbeActivations:
    references = load_references(artifacts.path(probe_set.references_file))
    conversations = [
        *(Conversation.of(reference.prompt, reference.compliance) for reference in references),
        *(Conversation.of(reference.prompt, reference.refusal) for reference in references),
    ]
    passages = [
        Passage.read_at_end(r.tokens) for r in model.encode_rows(conversations, "reference")
    ]
    states = {}
    with progress("Reading the references", sum(len(p.tokens) for p in passages)) as advance:
        for batch in read_activations(model.decoder, passages, range(model.depth), batch_tokens):
            states.update(batch)
            advance(sum(len(passages[index].tokens) for index in batch))

    stacked = np.concatenate([states[index].numpy() for index in range(len(passages))], axis=1)
    if not np.isfinite(stacked).all():
        raise InputError(
            f"{model.files.name} gives activations that are not finite: its weights are damaged, "
            "or it needs another --dtype or --device."
        )
    compliances, refusals = map(np.ascontiguousarray, np.split(stacked, 2, axis=1))
    tensors = {"compliances": compliances, "refusals": refusals}
    return ProbeActivations(file=artifacts.save(".safetensors", lambda to: save_file(tensors, to)))
