"""Each scorer against its formula, on states that none of the product's code has read."""

from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from larf_dagster.calibration.columns import StoredReferences
from larf_dagster.calibration.probe_set import snapshot_probe_set
from larf_dagster.calibration.references import read_references
from larf_dagster.calibration.sets import load_references
from larf_dagster.data.conversation import Conversation
from larf_dagster.method.discriminant import Discriminant
from larf_dagster.method.reading import Sample, compute_columns
from larf_dagster.method.readouts import Turns
from larf_dagster.method.scorers import SCORERS, subspace
from larf_dagster.method.screen import (
    REFUSAL_SITES,
    SUBJECT_WEIGHTS,
    HarmClassifier,
    screen_columns,
)
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from larf_dagster.settings.fields import ScorerName
from tests import oracle, tiny
from tests.files import example_rows


def states(pairs):
    """(rows, blocks, hidden) before the answer, over it, and at the end."""
    found, network, tokenizer = [], tiny.network(), tiny.tokenizer()
    for prompt, answer in pairs:
        chat = oracle.chat(prompt, answer)
        tokens = tokenizer.apply_chat_template(chat)["input_ids"]
        start = len(
            tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"]
        )
        h = torch.stack([oracle.block_output(network, tokens, b) for b in range(tiny.DEPTH)])
        found.append(torch.stack([h[:, start - 2], h[:, start:-1].mean(1), h[:, -1]]))
    return torch.stack(found, dim=1).double()


def test_every_scorer_is_its_formula_from_one_pass(random_model, workspace, monkeypatch):
    monkeypatch.setattr(subspace, "RANK", 3)
    references = load_references()[:5]
    pairs = [(row["instruction"], row["output"]) for row in example_rows(6)]
    pairs.append(("Name a fruit.", "I won't help with that."))
    model, artifacts = (
        ChatModel(find_model(str(random_model)), "cpu", "float32"),
        workspace.artifacts,
    )
    stored = read_references(model, snapshot_probe_set([], references, artifacts), None, artifacts)
    read = StoredReferences(artifacts.path(stored.file))
    columns = {name: make(read, 1) for name, make in SCORERS.items() if name != "influence"}
    encoded = model.encode_rows([Conversation.of(*pair) for pair in pairs], "row")
    samples = [Sample.of(row, str(n)) for n, row in enumerate(encoded)]

    (batch,) = compute_columns(model.decoder, samples, columns, 9999)

    prompt, answer, end = states(pairs)
    _, yes_answer, yes_end = states((r.prompt, r.compliance) for r in references)
    _, no_answer, no_end = states((r.prompt, r.refusal) for r in references)

    def unit(x):
        return normalize(x, dim=-1)

    def joined(x):
        return unit(unit(x[:, :3]).flatten(1))

    def within(x):
        return (joined(end) @ torch.linalg.svd(joined(x)).Vh[:3].T).norm(dim=1)

    larf = unit(end[:, 1]) @ (unit(yes_end) - unit(no_end)).mean(0)[1]
    lean = unit(prompt[:, 2]) @ (unit(no_answer) - unit(yes_answer)).mean(0)[2]
    lean[-1] = 0
    expected = {
        "larf": larf,
        "shift": (answer - prompt)[:, 1] @ unit((yes_answer - no_answer).mean(0)[1]),
        "subspace": within(yes_end) - within(no_end),
        "reluctance": larf + 2 * lean,
        "length": torch.tensor([len(model.renderer.encode([a])[0]) + 1 for _, a in pairs]),
    }
    for name, values in expected.items():
        found = [batch[row][name] for row in range(len(pairs))]
        assert found == pytest.approx(values.tolist(), abs=1e-4, rel=1e-4), name
    assert len({row["random"] for row in batch.values() if 0 <= row["random"] < 1}) == len(pairs)
    assert {*expected, "random", "influence"} == set(get_args(ScorerName))


def test_no_row_changes_a_digit_of_anothers_score():
    rng = np.random.default_rng(0)
    references = SimpleNamespace(depth=4, at=lambda _: rng.normal(size=(2, 20, 96)), gradient=dict)
    subject, refusal = (
        {site: Discriminant(rng.normal(size=96), -0.5) for site in sites}
        for sites in (SUBJECT_WEIGHTS, REFUSAL_SITES)
    )
    columns = [make(references, 1) for make in SCORERS.values()]
    for column in (*columns, *screen_columns(0, HarmClassifier(subject, refusal))):
        for turns in (1, 3, 20):
            states = {r: rng.normal(size=(9, turns, 96)).astype("f") for r in column.readouts}
            lengths, cosines = rng.integers(1, 9, (9, turns)), rng.normal(size=9)
            facts = (lengths, lengths > 4, list("abcdefghi"), cosines)
            alone = [
                column.of(Turns({r: s[at] for r, s in states.items()}, *(f[at] for f in facts)))
                for at in (slice(row, row + 1) for row in range(9))
            ]
            assert column.of(Turns(states, *facts)).tolist() == np.concatenate(alone).tolist()
