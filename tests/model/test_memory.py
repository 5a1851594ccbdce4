"""Batches that do not fit, models that do not fit, and blocks that are not needed."""

import pytest
import torch

from larf_dagster.basics.errors import InputError
from larf_dagster.model import hardware, weights
from larf_dagster.model.activations import Passage, read_activations
from larf_dagster.model.architecture import Architecture
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.generation import Prompt, Stop, generate
from larf_dagster.model.identity import find_model
from larf_dagster.model.loading import ChatModel
from tests import oracle, tiny

ROWS = [[7, 8, *range(20 + n, 30 + n)] for n in range(16)]


def with_room_for(rows):
    decoder, sizes = Decoder(tiny.network()), []
    decoder.new_cache()

    def allocate(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > rows:
            torch.empty(1 << 60, dtype=torch.uint8)

    decoder.blocks[1].register_forward_pre_hook(allocate)
    return decoder, sizes


def read(decoder, block=2):
    return read_activations(decoder, list(map(Passage.read_at_end, ROWS)), [block], 9999)


def gathered(batches):
    pairs = sorted((pair for batch in batches for pair in batch.items()), key=lambda pair: pair[0])
    assert [index for index, _ in pairs] == list(range(len(ROWS)))
    return [value for _, value in pairs]


def test_reading_halves_its_batches_and_remembers_that():
    decoder, sizes = with_room_for(5)
    expected = gathered(read(with_room_for(99)[0]))
    assert torch.allclose(torch.cat(gathered(read(decoder))), torch.cat(expected), atol=1e-4)
    gathered(read(decoder))
    assert sizes == [1, 16, 8, 4, 4, 4, 4, 1, 4, 4, 4, 4]


def test_generation_halves_its_batches():
    def answers(room):
        return gathered(generate(with_room_for(room)[0], list(map(Prompt, ROWS)), Stop(4), 16))

    assert answers(3) == answers(99)


def test_a_row_that_does_not_fit_alone_is_an_error():
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        list(generate(with_room_for(0)[0], list(map(Prompt, ROWS)), Stop(4), 16))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_only_the_needed_blocks_are_loaded(family, tmp_path, capfd):
    network = tiny.network(family)
    model = ChatModel(find_model(str(tiny.save(network, tmp_path))), "cpu", "float32")

    (decoder,) = model.readers(2)

    assert len(decoder.blocks) == 2
    assert decoder.network.num_parameters() < network.num_parameters()
    assert "UNEXPECTED" not in capfd.readouterr().err
    expected = torch.stack([oracle.block_output(network, row, 1)[-1] for row in ROWS])
    assert torch.allclose(torch.cat(gathered(read(decoder, 1)))[:, 0], expected, atol=1e-3)
    whole = model.decoder
    assert (len(whole.blocks), model.readers(2)) == (tiny.DEPTH, [whole])


def test_each_card_with_room_gets_a_copy_or_they_share_one(random_model, monkeypatch):
    def places(needed):
        return weights.Weights(
            Architecture(files, False), "float32", tiny.DEPTH, needed
        ).device_maps("cuda")

    files, size = find_model(str(random_model)), 4 * tiny.network().num_parameters()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(weights, "rooms_for_weights", lambda: {0: size - 1, 1: 9, 2: size - 1})
    assert (places(2), places(tiny.DEPTH)) == (["cuda:0", "cuda:2"], [weights.SPREAD])


def test_a_model_that_would_be_left_on_disk_is_refused(random_model, monkeypatch):
    monkeypatch.setattr(weights, "rooms_for_weights", lambda: {"cpu": 300_000})
    whole = weights.Weights(Architecture(find_model(str(random_model)), False), "float32", 4, 4)
    with pytest.raises(InputError, match="does not fit"):
        whole.load(weights.SPREAD)


@pytest.mark.parametrize(("free", "tokens"), [(0, 256), (4 << 30, 4096), (70 << 30, 8192)])
def test_a_cards_batches_follow_its_free_memory(free, tokens, monkeypatch):
    monkeypatch.setattr(hardware, "_free_bytes", lambda _: free)
    assert hardware.default_batch_tokens(torch.device("cuda"), state_bytes=8192) == tokens


def test_a_long_shared_prefix_counts_against_the_budget():
    decoder, sizes = with_room_for(99)
    rows = [Passage.read_at_end([5] * 1100 + row) for row in ROWS]
    gathered(read_activations(decoder, rows, [2], 2400))
    assert max(sizes) == 2
