"""Choose the device, the number type and the batch sizes that suit this machine."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from larf_dagster.errors import InputError


def choose_device(wanted: str | None = None) -> str:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if wanted and not available[wanted]:
        raise InputError(f"Device {wanted} is not available to this build of torch.")
    return wanted or next(device for device, present in available.items() if present)


def fastest_dtype(device: str) -> str:
    """bfloat16 where it is native; emulated, it is many times slower than float32.

    Never float16: the residual stream of several model families overflows it.
    """
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device == "mps":
        native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        features = torch.cpu.get_capabilities()
        native = torch.backends.mkldnn.is_available() and any(
            features.get(feature) for feature in ("amx_bf16", "avx512_bf16", "bf16")
        )
    return "bfloat16" if native else "float32"


def default_batch_tokens(device: str) -> int:
    """A processor is fastest while a batch fits its cache; an accelerator needs much more work."""
    return {"cpu": 768, "mps": 4096, "cuda": 16384}[device]


def default_training_tokens(device: str) -> int:
    """Fewer on an accelerator than for scoring: the backward pass keeps every block's states."""
    return {"cpu": 768, "mps": 1024, "cuda": 2048}[device]


def free_memory() -> None:
    gc.collect()
    if torch.accelerator.is_available():
        torch.accelerator.empty_cache()


class _OneDnnLinear(TorchFunctionMode):
    MOST_ROWS = 256

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3:
            states, weight, bias = args
            if states.dtype == torch.float32 and 0 < states.shape[:-1].numel() <= self.MOST_ROWS:
                return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
        return func(*args, **(kwargs or {}))


@contextmanager
def narrow_matrix_kernels(device: torch.device) -> Iterator[None]:
    """Send float32 products of few rows, as in generation, to oneDNN.

    torch gives them to MKL, which takes up to twice as long over them on AMD processors.
    """
    helps = (
        device.type == "cpu"
        and torch.backends.mkl.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )
    with _OneDnnLinear() if helps else nullcontext():
        yield
