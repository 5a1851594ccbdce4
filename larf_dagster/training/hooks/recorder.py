"""Write a `TrainingRun` to the ledger for each set of weights that a trainer saves."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from platform import python_version
from typing import Any

from transformers import Trainer

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.people import user
from larf_dagster.basics.progress import note
from larf_dagster.filtering.trainable import Trainable
from larf_dagster.model.identity import hash_weights, weight_files
from larf_dagster.settings.approvals import GateException
from larf_dagster.training.hooks.data_origin import why_unobserved
from larf_dagster.training.hooks.replayer import Replayer
from larf_dagster.training.observed import KnownBy, TrainingRun, record_training, trainings_of

# Only these are recorded. Other arguments can hold a token for the Hub, or text.
_ARGUMENTS = (
    *("num_train_epochs", "max_steps", "per_device_train_batch_size", "world_size"),
    *("gradient_accumulation_steps", "learning_rate", "lr_scheduler_type", "warmup_steps"),
    *("optim", "adam_beta1", "adam_beta2", "adam_epsilon", "weight_decay", "max_grad_norm"),
    *("bf16", "fp16", "seed", "data_seed", "label_smoothing_factor", "neftune_noise_alpha"),
    *("max_length", "packing", "assistant_only_loss", "completion_only_loss", "loss_type"),
)
_ADAPTER_SETTINGS = (
    *("peft_type", "r", "lora_alpha", "lora_dropout", "target_modules", "modules_to_save"),
    *("bias", "use_dora", "use_rslora", "init_lora_weights"),
)
_PACKAGES = (
    *("larf-dagster", "torch", "transformers", "tokenizers", "peft", "datasets", "accelerate"),
    *("trl", "axolotl", "unsloth"),
)


class Recorder:
    def __init__(
        self, trainer: Trainer, data: Trainable, exceptions: tuple[GateException, ...]
    ) -> None:
        self._trainer, self._data, self._exceptions = trainer, data, exceptions
        self._data_is: KnownBy = "declared"
        self._recorded: set[str] = set()

    def observe(self, checkpoint: Path | None) -> None:
        """Look at the rows that are about to be trained on, and at those of any earlier steps."""
        doubt = why_unobserved(self._trainer.train_dataset, self._data)
        if checkpoint and not self._was_observed(checkpoint):
            doubt = doubt or f"{checkpoint} was not seen being trained on that version"
        elif not checkpoint and self._trainer.state.global_step and self._data_is == "declared":
            doubt = doubt or "the trainer's earlier steps were not seen to use that version"
        elif not (checkpoint or self._trainer.state.global_step) and _has_trained_lora(
            self._trainer
        ):
            doubt = doubt or "the adapter had been trained before, on rows that were not seen"
        self._data_is = "declared" if doubt else "observed"
        if doubt:
            note(
                f"The run is recorded as declared to use version {self._data.version[:12]} of "
                f"{self._data.dataset.name!r}, and not as observed: {doubt}."
            )

    def record(self, folder: Path, replayer: Replayer | None) -> None:
        """Record the weights in a folder, unless this run has recorded the same ones before."""
        if not weight_files(folder):
            raise InputError(f"{folder} holds no model or adapter, so the run cannot be recorded.")
        if (weights := self._hash(folder)) in self._recorded:
            return
        trainer = self._trainer
        run = TrainingRun(
            dataset=self._data.dataset.name,
            data_version=self._data.version,
            data_is=self._data_is,
            trainer=f"{type(trainer).__module__}.{type(trainer).__qualname__}",
            settings=_settings_of(trainer) | {"replay": replayer.applied if replayer else 0},
            steps=trainer.state.global_step,
            replayed=replayer.refusals_used if replayer else 0,
            replay_sha256=replayer.sha256 if replayer else None,
            by=user(),
            at=datetime.now(UTC),
            packages=_installed_packages(),
            approver=self._data.workspace.approver,
            exceptions=self._exceptions,
        )
        record_training(weights, run, self._data.workspace.ledger)
        self._recorded.add(weights)

    def _was_observed(self, checkpoint: Path) -> bool:
        runs = trainings_of(self._hash(checkpoint), self._data.workspace.ledger)
        return any((r.data_version, r.data_is) == (self._data.version, "observed") for r in runs)

    def _hash(self, folder: Path) -> str:
        return hash_weights(folder, self._data.workspace.file_hashes.hash_of)


def _has_trained_lora(trainer: Trainer) -> bool:
    """Tell whether LoRA matrices that start at zero have left it."""
    assert trainer.model is not None
    configs = getattr(trainer.model, "peft_config", {}).values()
    if any(getattr(c, "init_lora_weights", None) not in (True, "gaussian") for c in configs):
        return False
    weights = trainer.model.named_parameters()
    return any(weight.any() for name, weight in weights if ".lora_B." in name)


def _settings_of(trainer: Trainer) -> dict[str, Any]:
    def among(names: tuple[str, ...], holder: object) -> dict[str, Any]:
        return {name: getattr(holder, name) for name in names if hasattr(holder, name)}

    settings = {"model": getattr(trainer.model, "name_or_path", None)}
    settings |= among(("use_kernels",), trainer.model)
    settings |= among(_ARGUMENTS, trainer.args)
    if adapter := next(iter(getattr(trainer.model, "peft_config", {}).values()), None):
        settings |= among(_ADAPTER_SETTINGS, adapter)
    text = json.dumps(settings, default=lambda v: sorted(v) if isinstance(v, set) else str(v))
    return dict(json.loads(text, parse_constant=str))  # the ledger's JSON has no infinity


def _installed_packages() -> dict[str, str]:
    found = {"python": python_version()}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found
