"""An Axolotl plugin that calls `protect`. Name it in the config, with any of `LarfArgs`:

plugins: [larf_dagster.axolotl.LarfPlugin]
larf_dataset: support
"""

from typing import Any, Literal

from axolotl.integrations.base import BasePlugin
from pydantic import BaseModel
from transformers import Trainer

from larf_dagster.basics.errors import InputError
from larf_dagster.runner.protect import protect
from larf_dagster.training.hooks.protection import Protection

# Axolotl does these outside the trainer, where `protect` cannot see them.
_UNSUPPORTED = {"context_parallel_size": 1, "expert_parallel_size": 1, "relora": False}


class LarfArgs(BaseModel):
    """The plugin's keys. Each is the argument of `protect` whose name follows `larf_`."""

    larf_dataset: str | None = None
    larf_data_version: str | int | None = None
    larf_home: str | None = None
    larf_replay: float | Literal["auto"] | None = None
    larf_replay_prompts: str | None = None
    larf_reason: str | None = None
    larf_approver: str | None = None


class LarfPlugin(BasePlugin):  # type: ignore[misc]
    _protection: Protection | None = None

    def get_input_args(self) -> str:
        return f"{__name__}.{LarfArgs.__name__}"

    def post_trainer_create(self, cfg: Any, trainer: Trainer) -> None:
        for key, most in _UNSUPPORTED.items():
            if (cfg.get(key) or 0) > most and cfg.get("larf_replay") != 0:
                raise InputError(f"Replay cannot be added to a training with `{key}`.")
        given = {key: cfg[key] for key in LarfArgs.model_fields if cfg.get(key) is not None}
        self._protection = protect(trainer, **{k.removeprefix("larf_"): given[k] for k in given})

    def post_train_unload(self, cfg: Any) -> None:
        """Record the final weights, which Axolotl saves without the trainer.

        `post_train` is no use for this: it is also called before they are saved.
        """
        if self._protection:
            self._protection.record(cfg["output_dir"])
        self._protection = None
