"""Put a LoRA adapter on a loaded model for a while, and leave the model as it was."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor
from transformers import PreTrainedModel

from larf_dagster.basics.errors import InputError, gist
from larf_dagster.model.adapters import LoadedAdapter, sample_logits
from larf_dagster.model.loading import ChatModel, loading
from larf_dagster.model.lora_targets import excluding_pattern
from larf_dagster.training.options import TrainingOptions


def require_adaptable(model: ChatModel, options: TrainingOptions) -> None:
    """Raise what `new_adapter` would, without loading any weights."""
    model.require_gradients()
    with loading(model.files.name):
        skeleton = model.architecture.skeleton()
    with torch.device("meta"):
        _with_lora(skeleton, model, options)


@contextmanager
def new_adapter(model: ChatModel, options: TrainingOptions) -> Iterator[PeftModel]:
    model.require_gradients()
    network = model.decoder.network
    torch.manual_seed(options.seed)
    with _removing(adapted := _with_lora(network, model, options)):
        yield adapted


def _with_lora(network: PreTrainedModel, model: ChatModel, options: TrainingOptions) -> PeftModel:
    names = [name.strip() for name in (options.lora_targets or "").split(",") if name.strip()]
    unfit = excluding_pattern(network)
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=options.lora_rank,
        lora_alpha=options.lora_alpha or 2 * options.lora_rank,
        lora_dropout=options.lora_dropout,
        target_modules=names or "all-linear",
        exclude_modules=unfit,
    )
    fit = (name for name, _ in network.named_modules() if not (unfit and re.fullmatch(unfit, name)))
    ends = {name.rpartition(".")[2] for name in fit}
    if unknown := [name for name in names if name.rpartition(".")[2] not in ends]:
        raise InputError(f"{model.files.name} has no projection called {unknown[0]}.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT corrects this setting itself
            adapted = get_peft_model(network, config, revision=model.files.revision)
    except ValueError as error:
        raise InputError(
            f"Cannot put LoRA on {model.files.name}: {gist(error)}. Name the projections to "
            "train with --lora-targets."
        ) from error
    assert isinstance(adapted, PeftModel)
    return adapted


@contextmanager
def saved_adapter(model: ChatModel, folder: Path) -> Iterator[LoadedAdapter]:
    """Load a saved adapter onto the model. It is not merged, as that cannot be undone exactly."""
    loaded = LoadedAdapter.of(model, folder, "that was trained")
    with _removing(loaded.peft):
        loaded.require_whole()
        loaded.require_serves(sample_logits(model), "in the gate")
        yield loaded


def require_reloads(model: ChatModel, folder: Path, trained: Tensor) -> None:
    """Raise unless the saved adapter gives the `sample_logits` that it gave before it was saved."""
    with saved_adapter(model, folder) as loaded:
        loaded.require_serves(trained, "at the end of its training")
        if not torch.equal(trained, loaded.base_logits):
            loaded.require_effect()  # in bfloat16, a whole effect can pass for rounding


def save_adapter(adapted: PeftModel, model: ChatModel, folder: Path) -> None:
    """Write a standard PEFT folder, whose bytes depend on nothing but the training."""
    config, files = adapted.peft_config["default"], model.files
    assert isinstance(config, LoraConfig)
    config.base_model_name_or_path = files.name if files.revision else str(files.folder)
    adapted_names = [
        f".{name}" for name, module in adapted.named_modules() if isinstance(module, LoraLayer)
    ]
    # PEFT keeps the names of excluded modules here, and it saves a set in any order.
    config.target_modules = sorted(
        target
        for target in config.target_modules or ()
        if any(name.endswith(f".{target}") for name in adapted_names)
    )
    if config.target_parameters is not None:
        config.target_parameters = sorted(config.target_parameters)
    # Left to decide for itself, PEFT asks the Hub whether the vocabulary has changed.
    adapted.save_pretrained(str(folder), save_embedding_layers=False)
    (folder / "README.md").unlink()  # PEFT's blank model card; a release writes a real one


@contextmanager
def _removing(adapted: PeftModel) -> Iterator[None]:
    try:
        yield
    finally:
        adapted.unload().eval()
