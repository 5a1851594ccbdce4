"""Decide what can be done with a checkpoint's quantized weights, from its configuration alone."""

from dataclasses import dataclass
from typing import Any

from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING, AutoHfQuantizer

from larf_dagster.basics.errors import InputError
from larf_dagster.model import hardware

# transformers computes in these formats only with kernels from the Hub, whatever `use_kernels`
# says. It can turn the first kind into plain weights as it loads them.
_DEQUANTIZED = ("mxfp4", "fp8", "mxfp8", "metal")
_ONLY_WITH_HUB_KERNELS = ("eetq", "fbgemm_fp8", "nvfp4")


@dataclass(frozen=True)
class Quantization:
    settings: dict[str, Any]
    """The `quantization_config` of config.json."""

    @classmethod
    def of(cls, config: Any) -> "Quantization | None":
        for holder in (config, config.get_text_config()):
            if found := getattr(holder, "quantization_config", None):
                return cls(found if isinstance(found, dict) else found.to_dict())
        return None

    @property
    def method(self) -> str:
        for bits in ("4bit", "8bit"):
            if self.settings.get(f"load_in_{bits}"):
                return f"bitsandbytes_{bits}"
        method = self.settings.get("quant_method", "an unnamed format")
        return str(getattr(method, "value", method))

    @property
    def is_undone(self) -> bool:
        """Whether the weights are dequantized as they load, so that they scale and train."""
        return self.method in _DEQUANTIZED

    def require_loadable(self, name: str) -> None:
        if self.method not in AUTO_QUANTIZER_MAPPING:
            # transformers would only warn, and read the weights without their scales.
            problem = "which transformers cannot read"
        elif self.method in _ONLY_WITH_HUB_KERNELS:
            problem = "which runs only with unrecorded kernels from the Hub"
        else:
            return
        raise InputError(
            f"{name} is quantized with {self.method}, {problem}: give the original model."
        )

    def require_gradients(self, name: str, device: str) -> None:
        if self.is_undone:
            return
        self.require_unpacked(name, device)
        if not AutoHfQuantizer.from_config(dict(self.settings), pre_quantized=True).is_trainable:
            raise InputError(
                f"{name} is quantized with {self.method}, which passes no gradients: give the "
                "original model."
            )

    def require_unpacked(self, name: str, device: str) -> None:
        """Raise if bitsandbytes would repack the weights for a kernel with no backward pass.

        It does that for good, the first time that the model runs without gradients.
        """
        is_on_cpu = self.method == "bitsandbytes_4bit" and device == "cpu"
        if is_on_cpu and hardware.fastest_dtype(device) == "bfloat16":
            raise InputError(
                f"{name} has 4-bit weights, and on a CPU with bfloat16 their gradients are wrong: "
                "use a GPU, or the original model."
            )
