import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from larf_dagster.model import attention
from larf_dagster.model.kernels import Kernels
from larf_dagster.model.scaling import scaled_weights
from tests import tiny


@given(
    queries=st.integers(1, 150),
    cached=st.integers(0, 40),
    groups=st.sampled_from([1, 2, 4]),
    window=st.none() | st.integers(1, 70),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_attention_equals_torchs(queries, cached, groups, window, dtype):
    torch.manual_seed(queries)
    query = (3 * torch.randn(2, queries, 4, 16)).to(dtype).transpose(1, 2)
    key, value = (3 * torch.randn(2, 2, groups, cached + queries, 16)).to(dtype)
    mask = torch.ones(1, 1, queries, cached + queries, dtype=torch.bool).tril(cached)
    mask = mask.triu(cached - window + 1) if window else mask
    before = torch.backends.mkldnn.matmul.fp32_precision

    actual = attention.attend(query, key, value, mask if window else None, 0.5)

    exact = (tensor.double() for tensor in (query, key, value))
    expected = scaled_dot_product_attention(*exact, mask, scale=0.5, enable_gqa=True)
    error = (actual.transpose(1, 2) - expected).norm() / expected.norm()
    assert error < (1e-5 if dtype == torch.float32 else 5e-3)
    assert torch.backends.mkldnn.matmul.fp32_precision == before


def test_other_users_of_transformers_keep_their_attention(monkeypatch):
    network, calls, attend = tiny.network(), [], attention.attend
    monkeypatch.setattr(attention, "attend", lambda *xs: calls.append(1) or attend(*xs))
    network(torch.tensor([[4, 5, 6]]))
    assert not calls
    with torch.no_grad(), attention.plain_attention():
        network(torch.tensor([[4, 5, 6]]))
    assert len(calls) == tiny.DEPTH


@pytest.mark.parametrize("factor", [1, 0.5])
@torch.no_grad()
def test_packed_weights_do_not_stand_in_for_scaled_ones(factor):
    network, tokens = tiny.network(), torch.tensor([[4, 5, 6]])
    kernels = Kernels(network).with_packed_weights(network)
    with scaled_weights(network.model.layers[1], factor):
        expected = network(tokens).logits
        with kernels.in_use():
            assert torch.allclose(network(tokens).logits, expected, atol=1e-4)
