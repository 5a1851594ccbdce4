"""Find the projections that a LoRA may adapt. PEFT's `all-linear` takes more than these."""

import re

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from larf_dagster.model.structure import language_model, projections


def unfit_modules(network: PreTrainedModel) -> list[str]:
    """Name the towers that text never runs through, and the parts that only look linear."""
    text = {*language_model(network).modules(), network.get_output_embeddings()}
    unfit: list[str] = []
    for name, module in network.named_modules():
        if any(name.startswith(f"{parent}.") for parent in unfit):
            continue
        if text.isdisjoint(module.modules()) or _only_looks_linear(module):
            unfit.append(name)
    return unfit


def excluding_pattern(network: PreTrainedModel) -> str | None:
    """Return LoRA's `exclude_modules`, or None if `all-linear` is right as it is."""
    unfit = _any_of(unfit_modules(network))
    return rf"({unfit})(\..*)?" if unfit else None


def including_pattern(network: PreTrainedModel) -> str | None:
    """Return LoRA's `target_modules`, or None if `all-linear` is right as it is."""
    if not (excluded := excluding_pattern(network)):
        return None
    linear = set(projections(language_model(network))) - {network.get_output_embeddings()}
    names = (name for name, module in network.named_modules() if module in linear)
    return _any_of([name for name in names if not re.fullmatch(excluded, name)])


def _only_looks_linear(module: nn.Module) -> bool:
    """Try a model's own subclass of `nn.Linear` on shapes alone.

    The routers of Llama 4 and Phi-MoE return their choice of experts too, which LoRA cannot wrap.
    """
    is_models_own = type(module).__module__.startswith("transformers.models.")
    if not (is_models_own and isinstance(module, nn.Linear)):
        return False
    weights = {name: weight.to("meta") for name, weight in module.state_dict().items()}
    states = weights["weight"].new_empty(1, module.in_features)
    try:
        output = torch.func.functional_call(module, weights, states)
    except (RuntimeError, ValueError, IndexError):  # it wants other shapes, or real values
        return True
    return not isinstance(output, Tensor) or output.shape != (1, module.out_features)


def _any_of(names: list[str]) -> str:
    """Write a regular expression for these modules, in blocks of any number."""
    return "|".join(sorted({re.sub(r"\\\.\d+\b", r"\\.\\d+", re.escape(name)) for name in names}))
