"""Choose the class that a checkpoint is loaded in, and refuse one that cannot answer text.

It is the checkpoint's own class, as in a server, even if that also takes images. An adapter's
weights are named for the modules of one class, and on another they silently do nothing.
"""

import copy
import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMultimodalLM,
    PreTrainedModel,
    initialization,
)

from larf_dagster.basics.errors import InputError
from larf_dagster.model.identity import ModelFiles
from larf_dagster.model.quantization import Quantization

# By default transformers fetches and runs kernels from the Hub, which nothing would record.
HUB_KERNELS = False
# config.json can ask for others than these, and transformers then fetches them in any case.
_LOCAL_KERNELS = {
    "_attn_implementation": (None, "eager", "sdpa", "flex_attention"),
    "_experts_implementation": (None, "eager", "auto", "batched_mm", "grouped_mm"),
}
_LOADERS: tuple[Any, ...] = (AutoModelForCausalLM, AutoModelForMultimodalLM)


@dataclass(frozen=True)
class Architecture:
    files: ModelFiles
    trust_remote_code: bool

    @cached_property
    def config(self) -> Any:
        config = AutoConfig.from_pretrained(
            self.files.folder, trust_remote_code=self.trust_remote_code
        )
        if config.is_encoder_decoder:
            raise InputError(f"{self.files.name} is an encoder-decoder, not a decoder-only model.")
        if getattr(config.get_text_config(), "cross_attention_layers", None):
            raise InputError(
                f"Some blocks of {self.files.name} run only on images, so text cannot be read at "
                "them: give the text model that it was built on."
            )
        _keep_to_local_kernels(config)
        return config

    @cached_property
    def quantization(self) -> Quantization | None:
        return Quantization.of(self.config)

    @property
    def is_quantized(self) -> bool:
        """Whether the weights are still quantized once they are loaded."""
        return self.quantization is not None and not self.quantization.is_undone

    def require_supported(self) -> None:
        if self.quantization:
            self.quantization.require_loadable(self.files.name)
        _ = self._loader

    def load(self, **options: Any) -> Any:
        """Call `from_pretrained`, with these options."""
        config = copy.deepcopy(self.config)
        if self.quantization and self.quantization.is_undone:
            config.quantization_config = self.quantization.settings | {"dequantize": True}
        return self._loader.from_pretrained(
            self.files.folder,
            config=config,
            trust_remote_code=self.trust_remote_code,
            use_kernels=HUB_KERNELS,
            **options,
        )

    def skeleton(self) -> PreTrainedModel:
        """Build the network's modules without weights, which takes no memory."""
        return self._skeleton(self._loader)

    def text_skeleton(self) -> PreTrainedModel | None:
        """Build what `AutoModelForCausalLM` loads, or return None if that is no other class."""
        causal = AutoModelForCausalLM
        is_other = self._loader is not causal and type(self.config) in causal._model_mapping
        return self._skeleton(causal) if is_other else None

    def _skeleton(self, loader: Any) -> PreTrainedModel:
        with torch.device("meta"), initialization.meta_device_safe_creation_ops():
            network: PreTrainedModel = loader.from_config(
                copy.deepcopy(self.config), trust_remote_code=self.trust_remote_code
            )
        return network

    @cached_property
    def _loader(self) -> Any:
        """The auto class that gives the class that config.json names, or else any that fits."""
        config = self.config
        own_code = getattr(config, "auto_map", None) or {}
        if self.trust_remote_code and AutoModelForCausalLM.__name__ in own_code:
            return AutoModelForCausalLM
        classes = {a: a._model_mapping.get(type(config), None) for a in _LOADERS}
        fitting = [loader for loader, kind in classes.items() if kind and _continues_text(kind)]
        named = [a for a in fitting if classes[a].__name__ in (config.architectures or ())]
        if named or fitting:
            return (named or fitting)[0]
        if AutoModelForCausalLM.__name__ in own_code:
            return AutoModelForCausalLM  # it asks for permission to run that code
        raise InputError(
            f"{self.files.name} is of the type {config.model_type}, for which transformers has no "
            "class that continues text."
        )


def _continues_text(kind: type[PreTrainedModel]) -> bool:
    return "input_ids" in inspect.signature(kind.forward).parameters


def _keep_to_local_kernels(config: Any) -> None:
    for name, local in _LOCAL_KERNELS.items():
        if getattr(config, name) not in local:
            setattr(config, name, None)
    for part in filter(None, (getattr(config, name, None) for name in config.sub_configs)):
        _keep_to_local_kernels(part)
