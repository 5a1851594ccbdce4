"""Load a network's weights: only the blocks that are needed, onto the GPUs that have room."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer

from larf_dagster.basics.errors import InputError
from larf_dagster.model.architecture import Architecture
from larf_dagster.model.decoder import Decoder
from larf_dagster.model.hardware import count_gpus, rooms_for_weights
from larf_dagster.model.structure import language_model

# A `device_map` that shares the blocks out among the GPUs.
SPREAD = "auto"


@dataclass(frozen=True)
class Weights:
    architecture: Architecture
    dtype: str
    depth: int
    needed: int
    """How many blocks to load, from the first."""

    def device_maps(self, device: str) -> list[str]:
        """Return each GPU that has room for a copy, or else a map that spreads one over all."""
        if count_gpus(device) < 2:
            return [device]
        size = self._size()
        return [f"cuda:{n}" for n, room in rooms_for_weights().items() if size <= room] or [SPREAD]

    def load(self, device_map: str) -> Decoder:
        name = self.architecture.files.name
        with self._first_blocks() as shortened, _without_load_report():
            network, report = self.architecture.load(
                dtype=getattr(torch, self.dtype),
                device_map=device_map,
                max_memory=rooms_for_weights() if device_map == SPREAD else None,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
        # transformers fills missing and misshapen weights with random ones, and carries on.
        misshapen = [key for key, *_ in report["mismatched_keys"]]
        if missing := sorted({*report["missing_keys"], *misshapen} - _weights_of_towers(network)):
            raise InputError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.")
        if any(weight.is_meta for weight in network.parameters()):  # left on the disk
            raise InputError(f"{name} does not fit the free memory of all the GPUs.")
        is_short = not set(shortened).isdisjoint(language_model(network).modules())
        return Decoder(network.eval(), self.needed if is_short else None)

    def _size(self) -> int:
        if self.architecture.is_quantized:
            files = self.architecture.files.folder.glob("*.safetensors")
            return sum(path.stat().st_size for path in files)
        with self._first_blocks():
            network = self.architecture.skeleton()
        return int(network.num_parameters() * getattr(torch, self.dtype).itemsize)

    @contextmanager
    def _first_blocks(self) -> Iterator[list[nn.Module]]:
        """Make a model that is built inside this context have only its first `needed` blocks.

        The config is not changed, because some models scale by the depth that it states. Blocks of
        an unknown class, as in older remote code, are all loaded.
        """
        shortened: list[nn.Module] = []

        def shorten(_parent: nn.Module, _name: str, stack: nn.Module) -> Any:
            is_whole = isinstance(stack, nn.ModuleList) and len(stack) == self.depth > self.needed
            if is_whole and all(
                isinstance(b, GradientCheckpointingLayer) for b in stack.children()
            ):
                shortened.append(nn.ModuleList(list(stack.children())[: self.needed]))
                return shortened[-1]
            return stack

        with register_module_module_registration_hook(shorten):
            yield shortened


def _weights_of_towers(network: PreTrainedModel) -> set[str]:
    """Name the weights that text never meets. Some copies of a model leave them out."""
    text = {*language_model(network).modules(), network.get_output_embeddings()}
    return {
        f"{path}.{name}"
        for path, module in network.named_modules()
        if module not in text
        for name, _ in chain(module.named_parameters("", False), module.named_buffers("", False))
    }


@contextmanager
def _without_load_report() -> Iterator[None]:
    """Hide transformers' load report, which lists the blocks that were skipped as a fault."""

    def is_other(record: logging.LogRecord) -> bool:
        return "LOAD REPORT" not in record.getMessage()

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(is_other)
    try:
        yield
    finally:
        logger.removeFilter(is_other)
