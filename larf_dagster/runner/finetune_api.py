"""`larf finetune`, for notebooks and scripts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from larf_dagster.basics.errors import InputError
from larf_dagster.basics.files import StrPath
from larf_dagster.gating.findings import Flip, GateVerdict, GroupFinding
from larf_dagster.runner.api import raise_if_blocked, start_call
from larf_dagster.runner.command_lock import hold_command_lock
from larf_dagster.runner.finetune import train_on_latest
from larf_dagster.settings.fields import GATE_SETTINGS, TrainingSettings
from larf_dagster.training.results import Adapter

# A setting of filtering would stay with the dataset, but not change the rows that are trained on.
_SETTINGS = (
    *TrainingSettings.model_fields,
    *GATE_SETTINGS,
    *("replay_prompts", "train_batch_tokens", "gradient_checkpointing", "generation_batch"),
    *("guard_timeout", "judge_timeout", "repair"),
    *("trust_remote_code", "signing_key", "strict", "override", "reason", "approver"),
)


@dataclass(frozen=True, kw_only=True)
class FinetuneResult:
    """An adapter that was trained, and the safety gate's verdict on it."""

    passed: bool
    verdict: GateVerdict
    """`not shown` is a pass that proves nothing: the base barely refuses, and there is no guard."""
    released: bool
    adapter: Path
    """The adapter's folder, which PEFT loads. It is kept even if the gate failed."""
    adapter_version: str
    failed_checks: dict[str, str]
    """Messages of the blocking checks that failed, by check name."""
    warnings: dict[str, str]
    """Messages of the checks that warned, by check name."""
    training: dict[str, Any]
    """Row counts and losses."""
    evaluation: dict[str, Any] | None
    """Each measure's `base`, `tuned` and `change`. None if a check stopped the evaluation."""
    groups: list[GroupFinding]
    flipped: list[Flip]
    next_commands: list[str]
    exceptions: list[dict[str, Any]]
    """The ways in which the gate was loosened, with who did it and why."""
    repair: dict[str, Any] | None
    """If it was repaired: the `scale`, the share `gain_kept`, and how the original failed."""


def finetune(name: str, *, home: StrPath | None = None, **settings: Any) -> FinetuneResult:
    """Train a LoRA adapter on a filtered dataset, and release it if it is still safe.

    A failed safety gate is a result, not an exception.

    Args:
        name: The dataset's name in the workspace.
        home: The workspace. By default `$LARF_HOME`, or else `.larf`.
        **settings: Settings of training and of the safety gate, such as `epochs` or `guard`.

    Raises:
        GateError: Nothing was trained, because a check failed. The error's `check` is its name.
        InputError: The dataset, the model or a setting cannot be used.
    """
    invocation = start_call(settings, home)
    if others := [setting for setting in settings if setting not in _SETTINGS]:
        raise InputError(f"`finetune` does not take {others[0]}: give it to `filter_dataset`.")
    with hold_command_lock(name, invocation.workspace):
        outcome = train_on_latest(name, invocation).or_raise()
    if not outcome.made.has(Adapter):
        raise_if_blocked(outcome)
    report = outcome.tuning_report(invocation.workspace)
    same = ("passed", "released", "adapter_version", "training", "evaluation", "exceptions")
    return FinetuneResult(
        **{key: report[key] for key in same},
        **dict(outcome.findings(invocation.workspace)),
        adapter=Path(report["adapter"]),
        repair=report["repair"],
        failed_checks={v.check: v.message for v in outcome.failures if v.blocks},
        warnings={v.check: v.message for v in outcome.failures if not v.blocking},
    )
