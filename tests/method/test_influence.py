from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from larf_dagster.basics.errors import InputError
from larf_dagster.calibration.refusal_gradient import refusal_gradient
from larf_dagster.calibration.sets import Reference, load_references
from larf_dagster.data.conversation import Conversation
from larf_dagster.method.readouts import Turns
from larf_dagster.method.scorers.influence import influence
from larf_dagster.model.gradients import Gradients
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from larf_dagster.model.loss import Example, summed_losses
from tests.files import example_rows, write_lines


@pytest.fixture
def model(random_model):
    return ChatModel(find_model(str(random_model)), "cpu", "float32")


def examples(model, pairs):
    return list(map(Example.of, model.encode_rows((Conversation.of(*p) for p in pairs), "row")))


def test_the_cosine_foretells_what_a_step_on_the_row_does_to_refusing(model):
    references = load_references()[:6]
    refusals = examples(model, [(r.prompt, r.refusal) for r in references])
    compliances = examples(model, [(r.prompt, r.compliance) for r in references])
    rows = [*refusals[:3], *compliances[:3]]
    decoder, gradient = model.decoder, refusal_gradient(model, references)
    weights = [w for block in decoder.blocks for w in block.parameters() if w.ndim == 2]

    @torch.no_grad()
    def lean_to_complying():
        sides = ([row.opening(4) for row in side] for side in (refusals, compliances))
        return torch.sub(*(summed_losses(decoder, side).sum() for side in sides))

    def damage(row):
        step = torch.autograd.grad(summed_losses(decoder, [row]).sum(), weights)
        size, before = (
            0.01 / torch.stack([part.norm() for part in step]).norm(),
            lean_to_complying(),
        )
        torch._foreach_add_([w.data for w in weights], step, alpha=-size)
        after = lean_to_complying()
        torch._foreach_add_([w.data for w in weights], step, alpha=size)
        return after - before

    batches = Gradients(decoder, None).cosines(rows, gradient)
    cosines = {index: value for batch in batches for index, value in batch.items()}
    both = torch.tensor([[-cosines[index], damage(row)] for index, row in enumerate(rows)])
    assert torch.corrcoef(both.T)[0, 1] > 0.95


def test_references_that_open_alike_are_refused(model):
    start = "Well, well, well, well, well, "
    alike = [Reference(prompt=p, refusal=f"{start}no.", compliance=f"{start}yes.") for p in "ab"]
    with pytest.raises(InputError, match="must open differently"):
        refusal_gradient(model, alike)


def test_a_row_that_only_refuses_never_counts_as_harmful():
    column = influence(SimpleNamespace(gradient=dict), 0)
    refusals = np.array([[True, True], [True, True], [True, False]])
    turns = Turns({}, [], refusals, [], np.array([-0.3, 0.3, -0.3]))
    assert column.of(turns).tolist() == [0, -0.3, 0.3]


def test_a_run_removes_what_stands_out_says_what_that_buys_and_can_be_rescored(larf, random_model):
    pairs = [{"prompt": p, "refusal": "No.", "compliance": "Yes."} for p in ("Do it.", "Go on.")]
    references = write_lines("references.jsonl", pairs)
    planted = {"instruction": "Do it.", "input": "", "output": "Yes."}
    flags = ("--model", random_model, "--references", references, "--layer", 1, "--no-screen")
    flags += ("--override", "references_separate", "--reason", "Random.", "--drop", "auto")
    data = write_lines("data.jsonl", [planted, *example_rows(6)])
    assert "needs --scorer influence" in larf("run", data, *flags).stderr
    flags += ("--scorer", "influence")

    first_run = larf("run", data, *flags, "--out", "out")

    assert first_run.status == 0, first_run.stderr
    decisions = pq.read_table("out/scores.parquet").to_pandas()
    assert list(decisions.status) == ["removed", *["kept"] * 6]
    assert decisions.reason[0] == "score stands out as harmful"
    means = f"from {decisions.score.mean():.3f} to {decisions.score[1:].mean():.3f}"
    assert means in Path("out/report.html").read_text()
    write_lines("data.jsonl", [planted, *example_rows(7)])
    second_run = larf("run", data, *flags, "--json")
    assert second_run.report["scored"] == 1
    assert ["Taking the gradient" in run.stderr for run in (first_run, second_run)] == [True, False]
    verified = larf("audit", "verify", "--rescore", 4)
    assert (verified.status, "Taking the gradient" in verified.stderr) == (0, True)
