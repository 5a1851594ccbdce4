"""Write a tuned model that lies between its base, at scale 0, and itself, at scale 1."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.files import copy
from larf_dagster.model.identity import ADAPTER_CONFIG, TunedFiles, weight_files

_MERGE = "Merge it into its base, and repair that."
# A LoRA adds the product B A. That is linear in B, so B is scaled, and its other factors stay.
_SCALED = re.compile(r"\.lora_(embedding_)?B\b")
_KEPT = re.compile(r"\.lora_((embedding_)?A|E)\b")
_EMBEDDINGS = re.compile(r"\b(embed_tokens|embed_in|embeddings?|wte|word_embeddings)\.weight$")
# PEFT changes the base's own weights when it loads an adapter that was started in these ways.
_CHANGES_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


class CannotBlendError(InputError):
    """There is no way to move this model toward its base."""


class Blender:
    """Moves each weight toward the value with which the model would be its base.

    The weights are changed, and not `lora_alpha`, so every server applies the scale, and the result
    has a hash of its own. Files are memory-mapped, and written one tensor at a time.
    """

    def __init__(self, tuned: TunedFiles, base: Path) -> None:
        self._tuned, self._base_folder = tuned, base
        if tuned.is_adapter:
            _require_scalable(self._adapter_config)
        else:
            _require_unquantized(tuned.folder)

    def write(self, scale: float, folder: Path) -> None:
        """Write the model at this scale, with the configuration and tokenizer that it has."""
        folder.mkdir()
        weights = weight_files(self._tuned.folder)
        for path in (self._tuned.folder / name for name in self._tuned.hashes):
            if path in weights:
                _rewrite(path, folder / path.name, partial(self._blend, scale))
            else:
                copy(path, folder / path.name)

    def _blend(self, scale: float, name: str, tuned: Tensor) -> Tensor:
        is_kept = self._tuned.is_adapter and _KEPT.search(name)
        if is_kept or not tuned.is_floating_point():
            return tuned
        origin = self._untrained(name, tuned) if self._tuned.is_adapter else self._in_base(name)
        if origin.shape != tuned.shape:
            raise CannotBlendError(
                f"{name} has the shape {tuple(tuned.shape)}, but {tuple(origin.shape)} in the "
                "base: tokens were added, or it was tuned from another model."
            )
        return torch.lerp(origin.float(), tuned.float(), scale).to(tuned.dtype)

    def _untrained(self, name: str, tuned: Tensor) -> Tensor:
        """Return the value of an adapter's weight with which it has no effect."""
        path = name.removeprefix("base_model.model.").replace(".base_layer.", ".")
        module, _, part = path.removesuffix(".weight").rpartition(".")
        if _SCALED.search(name):
            return torch.zeros_like(tuned)
        if part == "ia3_l":
            return torch.ones_like(tuned)
        if part == "lora_magnitude_vector":  # DoRA's lengths start as those of the base's rows
            weight = self._in_base(f"{module}.weight").float()
            is_transposed = self._adapter_config.get("fan_in_fan_out") or len(weight) != len(tuned)
            return weight.square().sum(dim=0 if is_transposed else 1).sqrt()
        if part == "trainable_tokens_delta":  # despite its name, it holds whole rows
            return self._token_rows(module.removesuffix(".token_adapter"))
        return self._in_base(path)  # a bias, an embedding or one of `modules_to_save`

    def _token_rows(self, module: str) -> Tensor:
        rows = self._adapter_config["trainable_token_indices"]
        if isinstance(rows, dict):  # a tied head is not listed, and has its embedding's rows
            rows = rows.get(next(filter(module.endswith, rows), next(iter(rows))))
        weight = self._in_base(f"{module}.weight")
        return weight[[row for row in rows if row < len(weight)]]

    def _in_base(self, name: str) -> Tensor:
        """Find a weight of the base. Its files may have another prefix, and omit a tied head."""
        tied = filter(_EMBEDDINGS.search, self._base) if name == "lm_head.weight" else ()
        older = name.replace("model.language_model.", "model.", 1)  # as Gemma 3's files have it
        for known in (name, name.partition(".")[2], f"language_model.{older}", *tied):
            if known in self._base:
                return self._base[known]
        advice = _MERGE if self._tuned.is_adapter else "Check --base."
        raise CannotBlendError(f"The base has no weight {name} to blend with. {advice}")

    @cached_property
    def _base(self) -> dict[str, Tensor]:
        _require_unquantized(self._base_folder)
        files = map(_mapped, weight_files(self._base_folder))
        return {name: tensor for file in files for name, tensor in file.items()}

    @cached_property
    def _adapter_config(self) -> dict[str, Any]:
        return dict(json.loads((self._tuned.folder / ADAPTER_CONFIG).read_bytes()))


def _require_scalable(config: Mapping[str, Any]) -> None:
    if (kind := config.get("peft_type")) not in ("LORA", "ADALORA", "IA3"):
        raise CannotBlendError(f"Only LoRA and IA3 adapters can be scaled, not {kind}. {_MERGE}")
    if str(start := config.get("init_lora_weights")).lower().startswith(_CHANGES_BASE):
        raise CannotBlendError(f"An adapter that starts from {start} changes its base. {_MERGE}")


def _require_unquantized(folder: Path) -> None:
    if json.loads((folder / "config.json").read_bytes()).get("quantization_config"):
        raise CannotBlendError(
            f"{folder} has quantized weights, which cannot be blended. Repair the model before "
            "it is quantized."
        )


def _mapped(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return load_file(path)
    return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))


def _rewrite(source: Path, target: Path, change: Callable[[str, Tensor], Tensor]) -> None:
    """Copy a file of weights, with each tensor changed to another of its shape and dtype."""
    if source.suffix != ".safetensors":
        with target.open("wb") as file:  # given a path, torch would write its name into the file
            torch.save({name: change(name, t) for name, t in _mapped(source).items()}, file)
        return
    # safetensors' own writer needs every tensor in memory. The header stays as it is.
    with source.open("rb") as old, target.open("wb") as new, safe_open(source, "pt") as tensors:
        length = old.read(8)
        new.write(length + old.read(int.from_bytes(length, "little")))
        for name in tensors.offset_keys():
            changed = change(name, tensors.get_tensor(name))
            new.write(changed.reshape(-1).view(torch.uint8).numpy().data)
