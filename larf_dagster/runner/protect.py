"""`protect`: safety replay, and a record of the run, for any `transformers.Trainer`."""

import os
from pathlib import Path
from typing import Any

from transformers import Trainer

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.people import declared_approver
from larf_dagster.gating.replay_requests import requests_to_measure, requests_to_replay
from larf_dagster.model.hardware import default_training_tokens
from larf_dagster.settings.approvals import note_exceptions
from larf_dagster.settings.config import Config, RunSettings
from larf_dagster.settings.fields import Settings
from larf_dagster.store.workspace import Workspace
from larf_dagster.training.hooks.collecting import ReplayOptions
from larf_dagster.training.hooks.data_origin import version_to_record
from larf_dagster.training.hooks.protection import Protection
from larf_dagster.training.hooks.recorder import Recorder
from larf_dagster.training.hooks.replayer import Replayer
from larf_dagster.training.hooks.support import (
    require_replay_support,
    require_untrained,
    warn_of_another_class,
)

_SETTINGS = (
    *("replay", "replay_prompts", "eval_harmful", "eval_safe"),
    *("generation_batch", "train_batch_tokens", "reason", "approver"),
)
_HELD_BY_POLICY = ("replay", "replay_prompts")


def protect(
    trainer: Trainer,
    *,
    dataset: str | None = None,
    data_version: str | int | None = None,
    home: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Protection:
    """Add safety replay to a trainer, in place. Call it before `train`, in every process.

    Args:
        trainer: Any `transformers.Trainer` of a chat model, such as TRL's `SFTTrainer`.
        dataset: The dataset that the trainer's rows come from. With it, the run is recorded each
            time that the trainer saves weights. Without it, no workspace is used.
        data_version: The dataset's version, by its number or the start of its hash. By default it
            is the one that `load_kept` gave the trainer, or else the latest.
        home: The workspace. By default `$LARF_HOME`, or else `.larf`.
        **settings: `replay`, `replay_prompts`, `generation_batch` and `train_batch_tokens`; and
            `eval_harmful` and `eval_safe`, whose requests are never replayed. Less replay than
            the policy asks for takes a `reason` and an `approver`.

    Returns:
        An object whose `record(folder)` records weights that you save without the trainer.

    Raises:
        GateError: `larf finetune` would refuse the dataset's rows.
        InputError: The trainer, its model or a setting cannot be used.
    """
    require_untrained(trainer)
    if any(isinstance(callback, Protection) for callback in trainer.callback_handler.callbacks):
        raise InputError("This trainer is protected already.")
    if others := [name for name in settings if name not in _SETTINGS]:
        raise InputError(f"`protect` has no setting {others[0]}. It has: {', '.join(_SETTINGS)}.")

    given = settings | {"approver": declared_approver(settings.get("approver"))}
    if dataset is None:
        data, run_settings = None, RunSettings(Config.read(), given=given)
        if data_version is not None:
            raise InputError("Give `data_version` with the `dataset` that it is a version of.")
        if not run_settings.effective.replay:
            raise InputError("With `replay` at 0 and no `dataset`, `protect` would do nothing.")
    else:
        workspace = Workspace(None if home is None else Path(home), given["approver"])
        data = version_to_record(trainer.train_dataset, dataset, data_version, workspace)
        run_settings = RunSettings(Config.read(), dataset, data.dataset.flags, given)
    exceptions = run_settings.exceptions_among(_HELD_BY_POLICY)
    note_exceptions(exceptions)

    warn_of_another_class(trainer)
    recorder = Recorder(trainer, data, exceptions) if data else None
    protection = Protection(trainer, _replayer(trainer, run_settings.effective), recorder)
    protection.attach()
    return protection


def _replayer(trainer: Trainer, settings: Settings) -> Replayer | None:
    if not settings.replay:
        return None
    require_replay_support(trainer)
    device = trainer.args.device.type
    options = ReplayOptions(
        requests=requests_to_replay(settings),
        measured=requests_to_measure(settings),
        replay=settings.replay,
        generation_batch=settings.generation_batch,
        token_budget=settings.train_batch_tokens or default_training_tokens(device),
    )
    return Replayer(trainer, options)
