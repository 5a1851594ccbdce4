"""Faster kernels for inference on x86 processors. On any other hardware nothing changes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import PreTrainedModel

from larf_dagster.model.attention import plain_attention

_MOST_PACKED_BYTES = 2 << 30
_USUAL_ROWS = 64


class Kernels(TorchFunctionMode):
    """Sends every projection to oneDNN. torch gives float32 to MKL: half as fast on AMD's."""

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__()
        self._network = network
        self._packed: dict[tuple[int, torch.Size], Tensor] = {}
        self._apply = (
            network.device.type == "cpu"
            and torch.backends.mkl.is_available()
            and hasattr(torch.ops.mkldnn, "_linear_pointwise")
            and (network.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        )

    def with_packed_weights(self, *parts: nn.Module) -> "Kernels":
        """A product spends up to a third of its time laying out the weights: do that once.

        They are known by their address, so a scaled copy that is swapped in is not mistaken.
        """
        room = _MOST_PACKED_BYTES if self._apply else 0
        for module in chain.from_iterable(part.modules() for part in parts):
            if type(module) is nn.Linear and self._takes(weight := module.weight):
                if (room := room - weight.nbytes) < 0:
                    break
                packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _USUAL_ROWS)
                self._packed[weight.data_ptr(), weight.shape] = packed
        return self

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._apply:
                stack.enter_context(self)
                if not torch.cpu.get_capabilities().get("amx_bf16"):  # torch's is written for that
                    stack.enter_context(plain_attention())
            yield

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.linear and len(args) == 3:
            states, weight, bias = args
            if self._takes(weight) and states.dtype == weight.dtype and states.numel():
                weight = self._packed.get((weight.data_ptr(), weight.shape), weight)
                return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
        return func(*args, **(kwargs or {}))

    def _takes(self, weight: Tensor) -> bool:
        is_plain = type(weight) in (Tensor, nn.Parameter) and weight.ndim == 2  # not quantized
        return is_plain and weight.dtype in (self._network.dtype, torch.float32)
