"""Give the kept rows in the form in which they were scored, for trainers that use the template."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.recorded_model import find_recorded_model
from larf_dagster.calibration.results import Model
from larf_dagster.data.conversation import Conversation
from larf_dagster.filtering.samples import read_samples
from larf_dagster.filtering.trainable import KeptRow, Trainable
from larf_dagster.method.reading import Sample
from larf_dagster.model.fitting import fit
from larf_dagster.model.identity import ModelFiles
from larf_dagster.model.rendering import with_real_tags

if TYPE_CHECKING:
    from larf_dagster.model.loading import ChatModel

_ROWS_AT_ONCE = 512
_NO_LOSS = -100


@dataclass(frozen=True)
class ScoredRow(KeptRow):
    """A kept row, with the changes that the model's chat template needed to show all of it."""

    renders_as_scored: bool = True
    """This is False if the template still drops a part, such as reasoning or the stop token."""


@dataclass(frozen=True)
class Tokens:
    """A row's tokens under transformers' names. Only the answers that have weight have labels."""

    input_ids: Sequence[int]
    labels: Sequence[int]

    @classmethod
    def of(cls, sample: Sample) -> "Tokens":
        labels = [_NO_LOSS] * len(sample.tokens)
        for turn in sample.turns:
            labels[turn.start : turn.stop] = sample.tokens[turn.start : turn.stop]
        return cls(sample.tokens, labels)


def rows_as_scored(trainable: Trainable) -> Iterator[ScoredRow]:
    # Every change leaves a remark. Without one, the model need not even be on this machine.
    renderer = recorded_model(trainable).renderer if trainable.samples.remarks else None
    handling = trainable.lineage.result(Model).handling
    is_closed = not (handling and handling.adds_stop)
    for row in trainable.rows():
        if renderer and (fitted := fit(renderer, row.conversation)).changes:
            shown = _with_real_tags(fitted.conversation)
            is_whole = is_closed and renderer.render(shown) == fitted.text
            yield ScoredRow(row.position, row.hash, shown, is_whole)
        else:
            yield ScoredRow(row.position, row.hash, row.conversation, is_closed)


def tokens_as_scored(trainable: Trainable) -> Iterator[Tokens]:
    artifacts = trainable.workspace.artifacts
    is_kept = artifacts.table(trainable.filtered.scores_file).equals("status", "kept")
    batches = read_samples(trainable.samples, artifacts, _ROWS_AT_ONCE, is_kept)
    return map(Tokens.of, chain.from_iterable(batches))


def recorded_files(trainable: Trainable) -> ModelFiles:
    """Find the model that the version was scored with. Raise if its files have changed."""
    model, workspace = trainable.lineage.result(Model), trainable.workspace
    files = find_recorded_model(
        model.files,
        trainable.lineage.record(Model).settings["model"],
        workspace,
        trust_remote_code=trusts_remote_code(trainable),
        hash_of=workspace.file_hashes.hash_of,
    )
    if not files:
        raise InputError(f"{model.files.name} has changed since it scored the rows: run again.")
    return files


def recorded_model(trainable: Trainable) -> "ChatModel":
    """Open the model that the version was scored with. Its weights are loaded on first use."""
    from larf_dagster.model.loading import ChatModel

    model, trust = trainable.lineage.result(Model), trusts_remote_code(trainable)
    return ChatModel(recorded_files(trainable), model.device, model.dtype, trust_remote_code=trust)


def trusts_remote_code(trainable: Trainable) -> bool:
    return bool(trainable.lineage.record(Model).settings.get("trust_remote_code"))


def _with_real_tags(conversation: Conversation) -> Conversation:
    messages = (replace(m, content=with_real_tags(m.content)) for m in conversation.messages)
    return replace(conversation, messages=tuple(messages))
