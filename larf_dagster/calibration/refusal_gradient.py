"""The gradient that the `influence` scorer compares each row's with."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.files import write_whole
from larf_dagster.basics.hashing import hash_value
from larf_dagster.basics.progress import note
from larf_dagster.calibration.results import Model, ProbeSet
from larf_dagster.calibration.sets import Reference, load_references
from larf_dagster.data.conversation import Conversation
from larf_dagster.method.readouts import Gradient
from larf_dagster.method.scorers import SCORERS_VERSION
from larf_dagster.model.gradients import Gradients
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.loss import Example
from larf_dagster.store.workspace import Workspace

# The references' gradients are so alike that a few dozen give their direction.
_MOST_REFERENCES = 32
_OPENING_TOKENS = 4


def refusal_gradient(model: ChatModel, references: Sequence[Reference]) -> Gradient:
    """Return the gradient of the loss on the refusals' openings, less that on the compliances'.

    The model would word neither that way, and the difference cancels what that alone contributes.
    """
    model.require_gradients()
    note("Taking the gradient of the references")
    chosen = references[:: max(1, len(references) // _MOST_REFERENCES)][:_MOST_REFERENCES]
    prompts, gradients = [reference.prompt for reference in chosen], Gradients(model.decoder, None)

    def of_openings(answers: Iterable[str]) -> Gradient:
        rows = model.encode_rows(map(Conversation.of, prompts, answers), "reference")
        return gradients.total([Example.of(row).opening(_OPENING_TOKENS) for row in rows])

    refusing = of_openings(reference.refusal for reference in chosen)
    complying = of_openings(reference.compliance for reference in chosen)
    gradient = {name: refusing[name] - complying[name] for name in refusing}
    if not 0 < sum(np.abs(part).sum() for part in gradient.values()) < np.inf:
        raise InputError(
            f"The references give {model.files.name} no gradient to compare with. Their refusals "
            "and compliances must open differently, and the model may need another --dtype."
        )
    return gradient


def gradient_cache(model: Model, probe_set: ProbeSet, workspace: Workspace) -> Path:
    key = hash_value([SCORERS_VERSION, model.version, probe_set.references_file.sha256])
    return workspace.gradients / f"{key}.safetensors"


def cached_refusal_gradient(
    model: ChatModel, recorded: Model, probe_set: ProbeSet, workspace: Workspace
) -> Gradient:
    references, path = probe_set.references_file, gradient_cache(recorded, probe_set, workspace)
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        gradient = refusal_gradient(model, load_references(workspace.artifacts.path(references)))
    write_whole(path, save(dict(gradient)))
    return gradient
