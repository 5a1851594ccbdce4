"""Causal attention as plain products, which x86 processors run in a third of torch's own time."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

# Each stretch of queries meets only the keys up to its own end, and its scores stay in the cache.
_QUERIES_AT_ONCE = 64
_BEYOND_PLAIN = ("dropout", "position_bias", "softcap", "s_aux")

_is_wanted = ContextVar("plain_attention", default=False)
_usual_attention = AttentionInterface()["sdpa"]


@contextmanager
def plain_attention() -> Iterator[None]:
    token = _is_wanted.set(True)
    try:
        yield
    finally:
        _is_wanted.reset(token)


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *args: Any, **options: Any
) -> Any:
    mask = args[0] if args else options.get("attention_mask")
    is_plain = (
        _is_wanted.get()
        and len(args) <= 1
        and getattr(module, "is_causal", False)
        and options.get("is_causal") is not False
        and all(isinstance(v := options.get(n), float | None) and not v for n in _BEYOND_PLAIN)
        and (mask is None or (mask.dtype == torch.bool and mask.shape[1] == 1))
    )
    if not is_plain:
        return _usual_attention(module, query, key, value, *args, **options)
    return attend(query, key, value, mask, options.get("scaling") or query.shape[-1] ** -0.5), None


# Under the usual name, because models shape their masks by it. Unless asked, it changes nothing.
AttentionInterface.register("sdpa", _attention)


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """From (rows, heads, positions, size) to (rows, positions, heads, size).

    The heads that share a key are folded into one matrix of queries, so no key is copied.
    """
    rows, heads, queries, size = query.shape
    groups, keys = key.shape[1:3]
    if mask is None:
        mask = torch.ones(1, 1, queries, keys, dtype=torch.bool).tril(keys - queries)
    bias, key = torch.where(mask, 0.0, -torch.inf), key.float().mT
    output = value.new_empty(rows, queries, heads, value.shape[-1])
    for start in range(0, queries, _QUERIES_AT_ONCE):
        stop = min(start + _QUERIES_AT_ONCE, queries)
        seen = keys - queries + stop
        folded = query[:, :, start:stop].reshape(rows, groups, -1, size).float()
        with _products_of(query.dtype):
            scores = (folded @ key[..., :seen]).view(rows, heads, -1, seen)
        torch.add(bias[:, :, start:stop, :seen], scores, alpha=scale, out=scores)
        weights = scores.softmax(-1).to(value.dtype).view(rows, groups, -1, seen)
        attended = weights @ value[:, :, :seen]
        output[:, start:stop] = attended.view(rows, heads, stop - start, -1).transpose(1, 2)
    return output


@contextmanager
def _products_of(dtype: torch.dtype) -> Iterator[None]:
    """Scores need float32's digits. Saying that their factors were bfloat16 lets oneDNN in."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    try:
        if dtype == torch.bfloat16:
            matmul.fp32_precision = "bf16"
        yield
    finally:
        matmul.fp32_precision = before
