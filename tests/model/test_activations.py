import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoModelForCausalLM

from larf_dagster.model.activations import LONGEST_WITH_PREFIX, Passage, _Spans, read_activations
from larf_dagster.model.batching import scoring_batches
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.tokens import shared_prefix
from tests import oracle, tiny


def passages(lengths, preamble=20):
    rng = random.Random(0)
    shared = [rng.randrange(3, 999) for _ in range(preamble)]
    rows = [shared + [rng.randrange(3, 999) for _ in range(length)] for length in lengths]
    return [
        Passage(
            row,
            [
                range(preamble, preamble + 1),
                range(preamble, len(row)),
                range(len(row) - 1, len(row)),
            ],
        )
        for row in rows
    ]


def assert_matches_oracle(network, rows, blocks, budget):
    batches = read_activations(Decoder(network), rows, blocks, budget)
    states = {index: state for batch in batches for index, state in batch.items()}
    assert sorted(states) == list(range(len(rows)))
    for index, row in enumerate(rows):
        for place, block in enumerate(blocks):
            output = oracle.block_output(network, row.tokens, block)
            expected = torch.stack([output[span].mean(0) for span in row.spans])
            assert (states[index][place] - expected).norm() / expected.norm() < 1e-4


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(("blocks", "budget"), [([0], 1), ([2], 60), ([1, tiny.DEPTH - 1], 9999)])
def test_states_match_the_oracle(family, blocks, budget):
    assert_matches_oracle(tiny.network(family), passages([1, 30, 7, 7, 19]), blocks, budget)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_packed_weights_give_the_same_states(family, monkeypatch):
    monkeypatch.setattr("larf_dagster.model.activations._TOKENS_WORTH_PACKING", 0)
    assert_matches_oracle(tiny.network(family), passages([1, 30, 7]), [0, 2], 60)


@pytest.mark.parametrize(
    "rows",
    [
        passages([5]),
        passages([5, 9], preamble=0),
        passages([5]) * 2,
        [Passage.read_at_end([4, 5, 6]), Passage.read_at_end([4, 5, 6, 7])],
        passages([LONGEST_WITH_PREFIX, 4, 6]),
    ],
    ids=["alone", "nothing shared", "identical", "one starts the other", "too long to share"],
)
def test_any_amount_of_shared_prefix(rows):
    assert_matches_oracle(tiny.network(), rows, [2], 100)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_cache_is_used_wherever_it_is_exact(family):
    assert (Decoder(tiny.network(family)).new_cache() is None) == (family == "jamba")


def test_a_long_row_does_not_switch_the_rotary_frequencies_of_a_short_one():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    lengths = {"original_max_position_embeddings": 2048, "max_position_embeddings": 8192}
    network = tiny.network("phi3", rope_parameters=rope, **lengths)
    assert_matches_oracle(network, passages([2100, 30]), [1], 9999)


def test_parallel_residual_streams_are_read_as_one_state():
    sizes = {"vocab_size_per_layer_input": 1002, "hidden_size_per_layer_input": 8, "head_dim": 8}
    config = AutoConfig.for_model(
        "gemma3n_text", **tiny.SIZES, **sizes, vocab_size=1002, num_kv_shared_layers=0
    )
    network, rows, seen = AutoModelForCausalLM.from_config(config).eval(), passages([4, 9]), []
    with network.model.layers[1].register_forward_hook(lambda _, __, output: seen.append(output)):
        network(torch.tensor([rows[0].tokens]))

    (states,) = read_activations(Decoder(network), rows, [1], 99)

    assert torch.allclose(states[0][0, -1], seen[0][:, 0, -1].flatten(), atol=1e-3)


def test_nothing_runs_after_the_deepest_block_and_no_hook_stays():
    network = tiny.network()
    decoder, ran = Decoder(network), []
    decoder.new_cache()  # its one trial of the cache goes through the whole model
    for module in (*network.model.layers, network.lm_head):
        module.register_forward_pre_hook(lambda module, _: ran.append(module))

    list(read_activations(decoder, passages([3, 4]), [1], 100))

    assert set(ran) == set(network.model.layers[:2])
    tokens = torch.tensor([[4, 5, 6]])
    assert torch.equal(network(tokens).logits, tiny.network()(tokens).logits)


@given(st.lists(st.integers(1, 50)), st.integers(1, 120))
def test_batches_hold_every_row_once_within_the_budget(lengths, budget):
    batches = list(scoring_batches(lengths, budget))
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(b) == 1 or len(b) * max(lengths[i] for i in b) <= budget for b in batches)


@given(st.lists(st.lists(st.integers(0, 1), max_size=6), min_size=1))
def test_shared_prefix_is_the_longest(rows):
    lengths = range(min(map(len, rows)) + 1)
    assert shared_prefix(rows) == max(n for n in lengths if all(r[:n] == rows[0][:n] for r in rows))


@given(st.data(), st.sampled_from([(32,), (4, 24), (1024,)]))
def test_spans_averaged_together_have_the_digits_that_each_has_alone(data, shape):
    hidden = torch.randn(3, 70, *shape, generator=torch.Generator().manual_seed(0)).bfloat16()
    ends = st.lists(st.integers(0, 70), min_size=2, max_size=2, unique=True).map(sorted)
    spans = st.lists(ends.map(lambda pair: range(*pair)), min_size=1, max_size=4)
    passages = [Passage([], data.draw(spans)) for _ in hidden]
    expected = [
        row[span.start : span.stop].float().mean(0)
        for row, passage in zip(hidden, passages, strict=True)
        for span in passage.spans
    ]
    assert torch.equal(_Spans(passages, 70).means(hidden), torch.stack(expected))
