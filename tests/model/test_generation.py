import pytest

from larf_dagster.model.decoder import Decoder
from larf_dagster.model.generation import Prompt, Stop, generate
from larf_dagster.model.scaling import UNSCALED, Scaling
from tests import oracle, tiny

PREAMBLE = list(range(10, 28))
ROWS = [[*PREAMBLE, 40], [*PREAMBLE, 50, 51, 52, 53], [*PREAMBLE, 60, 61]]


def answers(network, prompts, stop, batch_size=64):
    found = {}
    for batch in generate(Decoder(network), prompts, stop, batch_size):
        assert len(batch) <= batch_size
        found.update(batch)
    return [found[index] for index in range(len(prompts))]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_mixed_scalings_answer_as_scaled_copies_of_the_model_do(family):
    network = tiny.network(family, tie_word_embeddings=False)
    scalings = [UNSCALED, Scaling(0, 0.5), Scaling(0, 1.5), Scaling(3, 0.5)]
    prompts = [Prompt(row, scaling) for row in ROWS for scaling in scalings]
    expected = [
        oracle.greedy_answer(network, p.tokens, p.scaling.block, p.scaling.factor, 5)
        for p in prompts
    ]
    assert len(set(map(tuple, expected))) > len(ROWS), "scaling changed no answer"
    assert answers(network, prompts, Stop(5)) == expected
    assert answers(network, prompts, Stop(5), batch_size=2) == expected


def test_a_row_that_stops_early_leaves_the_others_alone():
    network, prompts = tiny.network(), list(map(Prompt, ROWS))
    first, second, third = answers(network, prompts, Stop(8))
    stop = Stop(8, end_tokens={first[1]}, when=lambda answer: answer == second[:4])
    assert answers(network, prompts, stop) == [first[:1], second[:4], third]


def test_rows_share_the_work_below_the_block_that_they_scale():
    network, batches = tiny.network(), {}
    for index, block in enumerate(network.model.layers):
        block.mlp.up_proj.register_forward_hook(
            lambda _module, inputs, _output, index=index: batches.update({index: len(inputs[0])})
        )
    scalings = [Scaling(1, 0.5), Scaling(3, 0.5), Scaling(3, 1.5)]

    answers(network, [Prompt(ROWS[0], scaling) for scaling in scalings], Stop(1))

    assert batches == {0: 1, 1: 2, 2: 2, 3: 3}
