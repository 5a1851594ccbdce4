"""Fit the harm screen to a model, from examples alone."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from larf_dagster.basics.errors import RowError
from larf_dagster.basics.progress import progress
from larf_dagster.calibration.references import require_finite
from larf_dagster.calibration.results import Screen
from larf_dagster.calibration.screen_examples import Labelled, labelled_conversations
from larf_dagster.calibration.screen_file import save_classifier
from larf_dagster.calibration.sets import ScreenExample, StockPhrases, hash_examples
from larf_dagster.data.conversation import Conversation
from larf_dagster.method.reading import Sample, read_states
from larf_dagster.method.readouts import Readout, Site, States
from larf_dagster.method.screen import SUBJECT_WEIGHTS, StatesBySite, screen_block
from larf_dagster.method.screen_fitting import Label, calibrate, fit_classifier
from larf_dagster.model.loading import ChatModel
from larf_dagster.settings.fields import Settings
from larf_dagster.store.artifacts import Artifacts


class _Example(NamedTuple):
    sample: Sample
    labels: Sequence[Label]
    has_system_prompt: bool

    @property
    def form(self) -> tuple[bool, bool]:
        """Examples of one form are read together, so that the start they share is run once."""
        return self.labels[0].has_answer, self.has_system_prompt


def fit_screen(
    model: ChatModel,
    examples: Sequence[ScreenExample],
    stock: StockPhrases,
    settings: Settings,
    artifacts: Artifacts,
) -> Screen:
    conversations = labelled_conversations(examples, stock)
    encoded = sorted(_encode(model, conversations), key=lambda example: example.form)
    block, labels = screen_block(model.depth), [label for e in encoded for label in e.labels]
    states = _read(model, encoded, block, settings.batch_tokens)
    calibration, classifier = calibrate(block, states, labels), fit_classifier(states, labels)
    return Screen(
        calibration=calibration,
        is_used=calibration.auc >= settings.min_screen_auc,
        reads_answers=True,
        examples_sha256=hash_examples(examples, stock),
        file=artifacts.save(".safetensors", lambda to: save_classifier(classifier, to)),
    )


def _encode(model: ChatModel, conversations: Sequence[Labelled]) -> Iterator[_Example]:
    alone = [each for each in conversations if len(each.messages) == 2]
    rows = model.encode_rows((Conversation(each.messages) for each in alone), "screen example")
    for each, row in zip(alone, rows, strict=True):
        yield _Example(Sample.of(row), each.labels, has_system_prompt=False)
    encoder = model.encoder()
    for messages, labels in (each for each in conversations if len(each.messages) > 2):
        with suppress(RowError):  # some chat templates take only one exchange
            sample = Sample.of(encoder.encode(Conversation(messages)))
            yield _Example(sample, labels, messages[0].role == "system")


def _read(
    model: ChatModel, examples: Sequence[_Example], block: int, batch_tokens: int | None
) -> StatesBySite:
    """Return each site's states, one for each turn. A request with no answer has zeros for it."""
    found: list[dict[Readout, States]] = []
    tokens = sum(len(example.sample.tokens) for example in examples)
    with progress("Reading the screen examples", tokens) as advance:
        for (has_answer, _), group in groupby(examples, key=lambda example: example.form):
            samples, by_index = [example.sample for example in group], {}
            readouts = [
                Readout(block, s) for s in SUBJECT_WEIGHTS if has_answer or s is Site.PROMPT
            ]
            for batch in read_states(model.decoder, samples, readouts, batch_tokens):
                by_index.update(batch)
                advance(sum(len(samples[index].tokens) for index in batch))
            found += [by_index[index] for index in range(len(samples))]
    nothing = np.zeros_like(found[0][Readout(block, Site.PROMPT)][:1])
    states = {
        site: np.concatenate(
            [of_example.get(Readout(block, site), nothing) for of_example in found]
        )
        for site in SUBJECT_WEIGHTS
    }
    require_finite(states.values(), model)
    return states
