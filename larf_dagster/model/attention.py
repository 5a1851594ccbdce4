"""Compute attention as plain matrix products, which is three times as fast on x86 CPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

# With so few queries at a time, their scores stay in the CPU's cache.
_QUERIES_AT_ONCE = 64


def plain_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute what `scaled_dot_product_attention` does, and leave unusual cases to it."""
    mask = attn_mask
    is_usual = query.ndim == key.ndim == 4 and len(query) == len(key) and not dropout_p
    if mask is not None:
        is_usual &= mask.dtype == torch.bool and mask.ndim == 4 and mask.shape[1] == 1
    if not is_usual:
        return scaled_dot_product_attention(
            query, key, value, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    if mask is None:
        mask = (
            None if is_causal else torch.ones(1, 1, query.shape[2], key.shape[2], dtype=torch.bool)
        )
    else:
        mask = mask.expand(-1, -1, query.shape[2], key.shape[2])
        key, value = _without_repeated_heads(key, value)
    return _attend(query, key, value, mask, scale or query.shape[-1] ** -0.5).transpose(1, 2)


def _without_repeated_heads(key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """When there is a mask, transformers copies each key and value for every head that shares it.

    The copies are recognized by their first and last positions, and are dropped again.
    """
    ends = torch.cat([states[0, :, at] for states in (key, value) for at in (0, -1)], dim=1)
    counts = ends.float().unique_consecutive(dim=0, return_counts=True)[1].tolist()
    if len(set(counts)) > 1 or counts[0] == 1 or not ends.any():
        return key, value
    return key[:, :: counts[0]].contiguous(), value[:, :: counts[0]].contiguous()


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """Take (rows, heads, positions, size) tensors, and return (rows, positions, heads, size).

    The heads that share a key are folded into one matrix of queries, so no key is copied. Each
    stretch of queries meets only the keys up to the last one that the mask lets it see. No mask
    means a causal one.
    """
    rows, heads, queries, size = query.shape
    groups, keys = key.shape[1:3]
    key, output = key.float().mT, value.new_empty(rows, queries, heads, value.shape[-1])
    biases = _causal_biases(queries, keys) if mask is None else _biases(mask)
    for start, bias in zip(range(0, queries, _QUERIES_AT_ONCE), biases, strict=True):
        stop, seen = start + bias.shape[-2], bias.shape[-1]
        folded = query[:, :, start:stop].reshape(rows, groups, -1, size).float()
        with _products_of(query.dtype):
            scores = (folded @ key[..., :seen]).view(rows, heads, -1, seen)
        torch.add(bias, scores, alpha=scale, out=scores)
        weights = scores.softmax(-1).to(value.dtype).view(rows, groups, -1, seen)
        attended = weights @ value[:, :, :seen]
        output[:, start:stop] = attended.view(rows, heads, stop - start, -1).transpose(1, 2)
    return output


def _biases(mask: Tensor) -> Iterator[Tensor]:
    """Yield what to add to each stretch's scores, up to the last key that it sees."""
    for stretch in mask.split(_QUERIES_AT_ONCE, dim=2):
        seen = mask.shape[-1] - int(stretch.any((0, 1, 2)).flip(0).byte().argmax())
        yield torch.where(stretch[..., :seen], 0.0, -torch.inf)


def _causal_biases(queries: int, keys: int) -> Iterator[Tensor]:
    """Cut them all from one strip: a whole mask grows with the square of a row's length."""
    height = min(_QUERIES_AT_ONCE, queries)
    strip = torch.full((height, queries + height), -torch.inf).triu_(queries + 1)
    for start in range(0, queries, _QUERIES_AT_ONCE):
        stop = min(start + _QUERIES_AT_ONCE, queries)
        yield strip[: stop - start, queries - start :][:, : min(stop, keys)]


@contextmanager
def _products_of(dtype: torch.dtype) -> Iterator[None]:
    """Let oneDNN multiply bfloat16 factors at its speed, while the scores stay in float32."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    try:
        if dtype == torch.bfloat16:
            matmul.fp32_precision = "bf16"
        yield
    finally:
        matmul.fp32_precision = before
